"""The host time of single calls with a memory limit, and with a share too, as multiples of native."""

import os
import statistics
import subprocess
from collections import defaultdict

from harness import check, compile_cuda, limits, new_folder

ROUNDS = 7
MOST = {"start": 1.05, "launch": 1.02}
MOST_FOR_ALLOCATION = 1.10
MOST_FOR_PACED_LAUNCH = 1.05


def main(_parts: list[str]) -> None:
    program = compile_cuda("calls.cu", "calls")
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        apart = {"ALIQUOT_CARDS_DIR": new_folder()}
        for kind, variables in {"native": {}, "memory": limits(4096) | apart, "share": limits(4096, 99)}.items():
            for line in subprocess.check_output([program], env=os.environ | variables, text=True).splitlines():
                name, value = line.split()
                times[name][kind].append(float(value))
    for name, by_kind in times.items():
        native, memory, share = (statistics.median(by_kind[kind]) for kind in ("native", "memory", "share"))
        passed = memory / native <= MOST.get(name, MOST_FOR_ALLOCATION)
        passed &= name != "launch" or share / native <= MOST_FOR_PACED_LAUNCH
        spread = f"{min(by_kind['native']) / native:.2f} to {max(by_kind['native']) / native:.2f}"
        detail = f"{memory / native:.3f}x, with a share {share / native:.3f}x; native {native:.2f} us, ranging {spread}"
        check(name, passed, detail)
