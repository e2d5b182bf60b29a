"""Starts programs as tenants of the card, and keeps the score."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
LIBRARY = HERE.parent.parent / "dist" / "libaliquot.so"
MIB = 1 << 20
ANSWER = "answer: "
# PyTorch's allocators, by what turns each on.
ALLOCATORS: dict[str, dict[str, str]] = {
    "native": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}

scratch = tempfile.TemporaryDirectory(prefix="aliquot-gpu-")
# Tenants find each other in memory, on a node as well as by default.
cards = tempfile.TemporaryDirectory(prefix="aliquot-gpu-", dir="/dev/shm")
failures: list[str] = []


def new_folder() -> str:
    return tempfile.mkdtemp(dir=scratch.name)


def new_cards_folder() -> str:
    return tempfile.mkdtemp(dir=cards.name)


def limits(mib: int = 0, share: int = 0, policy: str = "force", **more: str) -> dict[str, str]:
    """The variables of one container, with a ledger of its own."""
    return {
        "LD_PRELOAD": str(LIBRARY),
        "CUDA_DEVICE_MEMORY_LIMIT": f"{mib}m",
        "CUDA_DEVICE_SM_LIMIT": str(share),
        "GPU_CORE_UTILIZATION_POLICY": policy,
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{new_folder()}/ledger",
        **more,
    }


def check(name: str, passed: bool, detail: str) -> None:
    print(f"  {'ok    ' if passed else 'FAILED'} {name:34} {detail}", flush=True)
    if not passed:
        failures.append(name)


def card_bytes() -> tuple[int, int]:
    """What is really used and free on the card. This process never has the library."""
    import pynvml

    pynvml.nvmlInit()
    memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0))
    return memory.used, memory.free


def compile_cuda(source: str, output: str, *flags: str) -> str:
    path = f"{scratch.name}/{output}"
    subprocess.run(["nvcc", "-O2", "-arch=native", *flags, HERE / source, "-o", path], check=True)
    return path


def answer(value: Any) -> None:
    """Called in a tenant, to send a value to the harness."""
    print(ANSWER + json.dumps(value), flush=True)


class Tenant:
    """A function of one of the scripts here, in a process of its own."""

    def __init__(self, script: str, arguments: list[str], variables: dict[str, str]) -> None:
        self.errors = Path(new_folder()) / "stderr"
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, HERE / script, *arguments],
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.answers: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self.process.stdout or []:
            if line.startswith(ANSWER):
                self.answers.put(json.loads(line.removeprefix(ANSWER)))
        self.answers.put(None)

    def send(self, value: Any) -> None:
        print(json.dumps(value), file=self.process.stdin, flush=True)

    def receive(self, seconds: float = 60) -> Any:
        """None if the tenant ends or hangs instead."""
        try:
            return self.answers.get(timeout=seconds)
        except queue.Empty:
            return None

    def last_words(self) -> str:
        return " | ".join(self.errors.read_text().strip().splitlines()[-3:])[-1000:]

    def ask_to_end(self) -> None:
        """A tenant that reads orders exits at the end of its input."""
        if self.process.stdin:
            self.process.stdin.close()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
