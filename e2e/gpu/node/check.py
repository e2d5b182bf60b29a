#!/usr/bin/env python3
"""Compares `aliquot node --report` with two PyTorch processes on a real GPU.

Usage: python3 e2e/gpu/node/check.py [DIST]

The agent itself runs meanwhile, with no kubelet and no API server, to show what NVML adds to its memory.
One process runs plainly and one under `aliquot run`. The report must find the card that PyTorch sees,
give each process its own memory, and follow one as it grows while the other stays put.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def agent(aliquot: str) -> Iterator[subprocess.Popen[str]]:
    """`aliquot node` in a folder of its own. Its API server is a port that never answers."""
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as silent:
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}}],
        }
        Path(folder, "kubeconfig").write_text(json.dumps(kubeconfig))
        flags = ["--node-name=gpu", "--status-address=127.0.0.1:0", f"--device-plugin-dir={folder}"]
        flags += [f"--run-dir={folder}", f"--library={Path(aliquot).with_name('libaliquot.so')}"]
        env = {key: value for key, value in os.environ.items() if not re.match("KUBERNETES_|.*_PROXY", key, re.I)}
        env["KUBECONFIG"] = f"{folder}/kubeconfig"
        with subprocess.Popen([aliquot, "node", *flags], env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()


def inspect_agent(process: subprocess.Popen[str]) -> tuple[dict[str, Any], str]:
    """Its report, and its resident memory by kind."""
    assert process.stderr
    first_line = process.stderr.readline()
    address = re.search(r"status=(\S+)", first_line) or sys.exit(f"FAILED: the agent did not start: {first_line}")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address[1]}/report") as page:
        report = json.load(page)
    sizes = re.findall(r"^(VmRSS|RssAnon|RssFile):\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text(), re.M)
    return report, ", ".join(f"{kind} {int(kib) / 1024:.1f} MiB" for kind, kib in sizes)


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
    with agent(aliquot) as process:
        plain, limited = plain_tenant.allocate(3072), limited_tenant.allocate(1024)
        served, resident = inspect_agent(process)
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
        (f"the agent serves the card; {resident}", any(seen["uuid"] == plain["uuid"] for seen in served["cards"])),
        (f"owners by cgroup: {owners}", "unknown" not in owners),
    ]
    for text, passed in checks:
        print("ok    " if passed else "FAILED", text)
    return 0 if all(passed for _, passed in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
