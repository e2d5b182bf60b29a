#!/usr/bin/env python3
"""Checks Aliquot on a real GPU, which should be otherwise idle.

    e2e/gpu/run.py                      every section
    e2e/gpu/run.py memory share:lending one section, and one part of another

Needs `make dist`, nvcc, and the packages in requirements.txt.
"""

import importlib
import shutil
import subprocess
import sys

from harness import HERE, LIBRARY, failures

SECTIONS = ["memory", "programs", "overhead", "share", "mps", "elastic"]
SCRIPTS = {"vmm": "vmm/run.py", "node": "node/check.py"}


def main(wanted: list[str]) -> int:
    unknown = [word for word in wanted if word.partition(":")[0] not in [*SECTIONS, *SCRIPTS]]
    if unknown:
        sys.exit(f"{__doc__}\nUnknown: {' '.join(unknown)}. The sections are {' '.join([*SECTIONS, *SCRIPTS])}.")
    if shutil.which("nvidia-smi") is None:
        sys.exit("nothing was checked: nvidia-smi is missing, so this machine has no NVIDIA GPU")
    if not LIBRARY.exists():
        sys.exit(f"{LIBRARY} is missing: run `make dist`")
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=True)
    for word in wanted or [*SECTIONS, *SCRIPTS]:
        section, _, named = word.partition(":")
        parts = named.split(",") if named else []
        print(f"== {section}", flush=True)
        if section in SCRIPTS:
            if subprocess.run([sys.executable, HERE / SCRIPTS[section], *parts]).returncode != 0:
                failures.append(section)
        else:
            importlib.import_module(section).main(parts)
    print(f"FAILED: {', '.join(failures)}" if failures else "all passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
