"""What the pods run: python tenant.py fill|burn|keep|serve|serve_on. Each prints lines of JSON until it is deleted."""

import json
import signal
import sys
import time
from typing import Any

import torch

MIB = 1 << 20
# Just short of the grace period in sharing.py.
IGNORES_FOR_SECONDS = 4.3


def say(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def fill() -> None:
    """Takes all the memory that it may, and more whenever it may."""
    held = []
    while True:
        try:
            held.append(torch.ones(64 * MIB, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            say(cards=torch.cuda.device_count(), total_mib=torch.cuda.mem_get_info()[1] // MIB, held_mib=64 * len(held))
            time.sleep(1)


def burn() -> None:
    """Keeps the card busy, and counts its steps."""
    left, right = (torch.randn(4096, 4096, device="cuda") for _ in range(2))
    product = torch.empty_like(left)
    steps, last_said = 0, 0.0
    while True:
        for _ in range(10):
            torch.mm(left, right, out=product)
        torch.cuda.synchronize()
        steps += 1
        if time.time() - last_said > 0.25:
            last_said = time.time()
            say(time=last_said, steps=steps)


def keep() -> None:
    """Holds 5 GiB of random numbers, and checks them again and again."""
    data = [torch.randint(1 << 30, (32 * MIB,), dtype=torch.int64, device="cuda") for _ in range(20)]
    sums = [int(part.sum()) for part in data]
    while True:
        time.sleep(1)
        say(intact=[int(part.sum()) for part in data] == sums)


def serve_until_stopped(ignores_for: float) -> None:
    """Takes all the memory that it may, then keeps the card busy and checks its results.

    After SIGTERM it goes on for `ignores_for` seconds. It never waits for SIGKILL, which would be a fault under MPS.
    """
    stops_at = [float("inf")]
    signal.signal(signal.SIGTERM, lambda *_: stops_at.append(time.time() + ignores_for))
    left, right = (torch.randn(4096, 4096, device="cuda") for _ in range(2))
    product = left @ right
    expected = product[0].cpu()
    held = []
    try:
        while True:
            held.append(torch.empty(64 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        held_mib = torch.cuda.memory_reserved() // MIB
    try:
        while time.time() < min(stops_at):
            for _ in range(10):
                torch.mm(left, right, out=product)
            say(held_mib=held_mib, intact=torch.equal(product[0].cpu(), expected))
    except RuntimeError as error:
        say(terminated=len(stops_at) > 1, intact=False, error=str(error))


def serve() -> None:
    serve_until_stopped(0)


def serve_on() -> None:
    serve_until_stopped(IGNORES_FOR_SECONDS)


if __name__ == "__main__":
    {"fill": fill, "burn": burn, "keep": keep, "serve": serve, "serve_on": serve_on}[sys.argv[1]]()
