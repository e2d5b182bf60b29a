#!/usr/bin/env python3
"""Compares `aliquot node --report` with two PyTorch processes on a real GPU.

Usage: python3 e2e/gpu/node/check.py [DIST]

One process runs plainly and one under `aliquot run`. The report must find the card that PyTorch sees,
give each process its own memory, and follow one as it grows while the other stays put.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

MIB = 1 << 20
# A CUDA context and its loaded kernels, which PyTorch's own figure leaves out.
CONTEXT_MIB = range(100, 1500)
SLACK_MIB = 8
SKIPPED = 77

TENANT = """
import json, os, sys, torch
held = []
for line in sys.stdin:
    held.append(torch.empty(int(line) << 20, dtype=torch.uint8, device="cuda"))
    torch.cuda.synchronize()
    card = torch.cuda.get_device_properties(0)
    facts = {"pid": os.getpid(), "reserved": torch.cuda.memory_reserved(), "total": torch.cuda.mem_get_info()[1]}
    print(json.dumps(facts | {"uuid": f"GPU-{card.uuid}", "model": card.name}), flush=True)
"""


class Tenant:
    """A PyTorch process that allocates when told to."""

    def __init__(self, *prefix: str) -> None:
        command = [*prefix, sys.executable, "-c", TENANT]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def allocate(self, mib: int) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(mib, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit("PyTorch ended early"))

    def end(self) -> None:
        self.process.communicate(timeout=10)


def take_report(aliquot: str) -> dict[str, Any]:
    return json.loads(subprocess.check_output([aliquot, "node", "--report", "json"]))


def process_in(report: dict[str, Any], tenant: dict[str, Any]) -> dict[str, Any]:
    for process in report["processes"]:
        if (process["pid"], process["card"]) == (tenant["pid"], tenant["uuid"]):
            return process
    sys.exit(f"FAILED: the report has no process {tenant['pid']}: {report['processes']}")


def main() -> int:
    if not shutil.which("nvidia-smi"):
        print("skipped: this needs an NVIDIA GPU")
        return SKIPPED
    aliquot = str(Path(sys.argv[1] if len(sys.argv) > 1 else "dist").resolve() / "aliquot")
    plain_tenant, limited_tenant = Tenant(), Tenant(aliquot, "run", "--gpumem", "4Gi", "--")
    plain, limited = plain_tenant.allocate(3072), limited_tenant.allocate(1024)
    before = take_report(aliquot)
    plain_tenant.allocate(2048)
    after = take_report(aliquot)
    subprocess.run([aliquot, "node", "--report"], check=True)
    plain_tenant.end()
    limited_tenant.end()

    def used_mib(report: dict[str, Any], tenant: dict[str, Any]) -> int:
        return process_in(report, tenant)["usedBytes"] // MIB

    card = next(card for card in before["cards"] if card["uuid"] == plain["uuid"])
    sizes = [card["memoryBytes"] // MIB, plain["total"] // MIB]
    contexts = [used_mib(before, tenant) - tenant["reserved"] // MIB for tenant in (plain, limited)]
    growth = [used_mib(after, tenant) - used_mib(before, tenant) for tenant in (plain, limited)]
    libraries = [process_in(before, tenant)["library"] for tenant in (plain, limited)]
    owners = [process_in(before, tenant)["owner"]["kind"] for tenant in (plain, limited)]
    checks = [
        (f"the card is {card['model']}, healthy", card["model"] == plain["model"] and card["fault"] is None),
        (f"MiB offered, and MiB that CUDA sees: {sizes}", abs(sizes[0] - sizes[1]) <= SLACK_MIB),
        (f"MiB above PyTorch's own figures: {contexts}", all(mib in CONTEXT_MIB for mib in contexts)),
        (f"MiB gained as one took 2048 more: {growth}", abs(growth[0] - 2048) <= SLACK_MIB and growth[1] == 0),
        (f"under the library: {libraries}", libraries == [False, True]),
        (f"owners by cgroup: {owners}", "unknown" not in owners),
    ]
    for text, passed in checks:
        print("ok    " if passed else "FAILED", text)
    return 0 if all(passed for _, passed in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
