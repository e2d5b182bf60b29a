"""Programs that hold some GiB and answer each request with a number that depends on all of it."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

from harness import answer

Serve = Callable[[int], Any]


def weights_of(gib: int) -> tuple[Any, list[Any]]:
    import torch

    torch.manual_seed(int(sys.argv[3]))
    return torch, [torch.randn(8192, 8192, device="cuda") / 90 for _ in range(4 * gib)]


def forward(layers: list[Any], values: Any) -> Any:
    for layer in layers:
        values = (values @ layer).sin() + values / 2
    return values.double().square().sum()


def eager(gib: int) -> Serve:
    torch, layers = weights_of(gib)
    return lambda request: forward(layers, torch.full((1, 8192), request / 7, device="cuda")).item()


def graph(gib: int) -> Serve:
    torch, layers = weights_of(gib)
    values, captured = torch.zeros(1, 8192, device="cuda"), torch.cuda.CUDAGraph()
    forward(layers, values)
    with torch.cuda.graph(captured):
        result = forward(layers, values)
    return lambda request: (values.fill_(request / 7), captured.replay(), result.item())[-1]


def cupy_sums(gib: int) -> Serve:
    import cupy

    arrays = [cupy.arange(index, index + (1 << 27), dtype=cupy.int64) for index in range(gib)]

    def serve(request: int) -> int:
        return sum(int(cupy.bitwise_xor(array, request).sum()) * place for place, array in enumerate(arrays, 1))

    return serve


def block(gib: int) -> Serve:
    """A request reads one byte, so that its time is that of the waking."""
    import torch

    held = torch.ones(gib << 30, dtype=torch.uint8, device="cuda")
    return lambda request: held[-request].item()


def pinned_copy(gib: int) -> Serve:
    import torch

    source = torch.empty(gib << 30, dtype=torch.uint8, pin_memory=True)
    target = torch.empty_like(source, device="cuda")
    return lambda _request: target.copy_(source)[0].item()


def visitor(_gib: int) -> Serve:
    """Takes as many MiB as the request says, and gives them back."""
    import torch

    torch.ones(1, device="cuda")

    def serve(request: int) -> int:
        torch.empty(request << 20, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        return request

    return serve


def main() -> None:
    serve = globals()[sys.argv[1]](int(sys.argv[2]))
    serve(2)
    answer("ready")
    for request in map(json.loads, sys.stdin):
        began = time.monotonic()
        answer([serve(request), time.monotonic() - began])


if __name__ == "__main__":
    main()
