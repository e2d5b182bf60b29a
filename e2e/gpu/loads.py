"""Programs that load the card. Each runs between the times that it is sent, and says when its steps ended."""

import fcntl
import json
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from harness import MIB, answer

Step = Callable[[], Any]


def products(side: int = 4096, count: int = 8) -> Step:
    # Zeroes in float32 draw little power, so the card runs no faster for being rested.
    factor, result = torch.zeros(2, side, side, device="cuda")
    return lambda: [torch.mm(factor, factor, out=result) for _ in range(count)]


def replay() -> Step:
    step, graph = products(), torch.cuda.CUDAGraph()
    step()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)


def resnet() -> Any:
    from torchvision.models import resnet50

    return resnet50().cuda()


def training() -> Step:
    network, images = resnet(), torch.randn(128, 3, 224, 224, device="cuda")
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-4)
    return lambda: (optimizer.zero_grad(), network(images).abs().mean().backward(), optimizer.step())


def inference() -> Step:
    network, image = resnet().eval().requires_grad_(False), torch.randn(1, 3, 224, 224, device="cuda")
    return lambda: network(image)


def replayed(model: str) -> Step:
    """One image through a model of torchvision's, as a graph, so that the card sets the pace and not the host."""
    from torchvision.models import get_model

    with torch.device("cuda"):
        network, image = get_model(model).eval().requires_grad_(False), torch.randn(1, 3, 224, 224)
    network(image)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        network(image)
    return lambda: (graph.replay(), network, image)


def on_streams(count: int, products_each: int) -> Step:
    steps = [(torch.cuda.Stream(), products(count=products_each)) for _ in range(count)]

    def step() -> None:
        for stream, work in steps:
            with torch.cuda.stream(stream):
                work()
        for stream, _ in steps:
            torch.cuda.current_stream().wait_stream(stream)

    return step


def must(status: Any) -> None:
    if int(status) != 0:
        raise RuntimeError(status.name)


def transfers(way: str) -> Step:
    """Eight copies or fills of a GiB, by the driver's own calls, so that PyTorch cannot use a kernel instead."""
    from cuda.bindings import driver as cuda

    size = 1024 * MIB
    buffers = torch.zeros(2, size, dtype=torch.uint8, device="cuda")
    to, source = (buffer.data_ptr() for buffer in buffers)
    rows = cuda.CUDA_MEMCPY2D()
    rows.srcMemoryType = rows.dstMemoryType = cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
    rows.srcDevice, rows.dstDevice = source, to
    rows.srcPitch, rows.dstPitch, rows.WidthInBytes, rows.Height = MIB, MIB, MIB // 2, size // MIB
    call = {
        "copy": lambda: cuda.cuMemcpyDtoDAsync(to, source, size, 0),
        "unified_copy": lambda: cuda.cuMemcpy(to, source, size),
        "copy_2d": lambda: cuda.cuMemcpy2DAsync(rows, 0),
        "fill": lambda: cuda.cuMemsetD8Async(to, 0, size, 0),
    }[way]

    def step() -> Any:
        for _ in range(8):
            must(*call())
        return buffers

    return step


def upload() -> Step:
    """By the call that takes any address, so that the library has to see that one is the host's."""
    from cuda.bindings import driver as cuda

    host = torch.zeros(256 * MIB, dtype=torch.uint8).pin_memory()
    card = torch.zeros_like(host, device="cuda")
    return lambda: must(*cuda.cuMemcpyAsync(card.data_ptr(), host.data_ptr(), host.numel(), 0))


LOADS: dict[str, Callable[[], Step]] = {
    "products": products,
    "replay": replay,
    "long": lambda: products(10240, 1),
    "very_long": lambda: products(18432, 1),
    "short": lambda: products(768, 200),
    "training": training,
    "inference": inference,
    "transformer": lambda: replayed("vit_l_16"),
    "one_image": lambda: replayed("resnet50"),
    "two_streams": lambda: on_streams(2, 4),
    "many_streams": lambda: on_streams(24, 1),
    "copy": lambda: transfers("copy"),
    "unified_copy": lambda: transfers("unified_copy"),
    "copy_2d": lambda: transfers("copy_2d"),
    "fill": lambda: transfers("fill"),
    "upload": upload,
}


def run_in_step(step: Step, until: float, pause: float) -> list[tuple[float, float]]:
    spans = []
    while (began := time.monotonic()) < until:
        step()
        torch.cuda.synchronize()
        spans.append((began, time.monotonic()))
        # Even pauses would fall into line with the driver's time slices. After a sleep, the host's times vary
        # by more than the card's do.
        resumes = time.monotonic() + pause * random.uniform(0.75, 1.25)
        while time.monotonic() < resumes:
            pass
    return spans


def run_ahead(step: Step, until: float) -> list[tuple[float, float]]:
    """Never waits for the card, and reads the times from events afterwards."""
    events = [torch.cuda.Event(enable_timing=True)]
    events[0].record()
    began = time.monotonic()
    while time.monotonic() < until:
        step()
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()
    torch.cuda.synchronize()
    ends = [began + events[0].elapsed_time(event) / 1000 for event in events]
    return list(zip(ends, ends[1:]))


def main() -> None:
    step = LOADS[sys.argv[1]]()
    # Many loads wait on the card at once, so each holds its working memory only while it runs.
    with open(__file__) as one_at_a_time:
        if sys.argv[1] == "training":
            fcntl.flock(one_at_a_time, fcntl.LOCK_EX)
        for _ in range(30 if sys.argv[1] == "inference" else 2):
            step()
            torch.cuda.synchronize()
        torch.cuda.empty_cache()
    answer("ready")
    for order in map(json.loads, sys.stdin):
        time.sleep(max(0, order["from"] - time.monotonic()))
        until = order["until"]
        spans = run_ahead(step, until) if order["ahead"] else run_in_step(step, until, order["pause"])
        if sys.argv[1] == "training":
            torch.cuda.empty_cache()
        answer(spans)


if __name__ == "__main__":
    main()
