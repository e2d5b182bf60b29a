"""Runs real programs with and without the library, all at once, and compares their results."""

import subprocess

from frameworks import PROGRAMS
from harness import Tenant, check, limits, new_folder

# Left alone, JAX takes three quarters of the card from the programs beside it.
COMMON = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}


def main(parts: list[str], **more: str) -> None:
    common = COMMON | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": new_folder()}
    pairs = {
        name: [Tenant("frameworks.py", [name], common | variables) for variables in ({}, limits(6144, 9) | more)]
        for name in parts or PROGRAMS
    }
    for name, (native, limited) in pairs.items():
        expected, got = native.receive(120), limited.receive(120)
        try:
            status = limited.process.wait(20)
        except subprocess.TimeoutExpired:
            status = None
        is_silent = "aliquot:" not in limited.errors.read_text()
        passed = expected is not None and got == expected and status == 0 and is_silent
        trouble = f"; native gave {expected}; exit {status}; {limited.last_words()}; {native.last_words()}"
        check(name, passed, f"{got}{'' if passed else trouble}")
        native.end()
        limited.end()
