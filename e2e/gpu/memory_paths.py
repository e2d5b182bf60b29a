"""Each function takes a little more of the card's memory in its own way. One is repeated until it fails."""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cuda
from harness import MIB, answer

STEP = 96 * MIB
# Far more than the limit, and far less than any card that could run these checks has free.
MOST_BYTES = 8192 * MIB
PINNED = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
FILE_DESCRIPTOR = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

PATHS: dict[str, tuple[Callable[[Any], None], int]] = {}


class CudaError(Exception):
    pass


def path(step: int = STEP) -> Callable[[Callable[[Any], None]], Callable[[Any], None]]:
    """Registers a function that takes about `step` bytes each time."""

    def register(function: Callable[[Any], None]) -> Callable[[Any], None]:
        PATHS[function.__name__] = (function, MOST_BYTES // step)
        return function

    return register


def call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(cuda, name)(*arguments)
    if int(status) != 0:
        raise CudaError(status.name)
    return results[0] if results else None


def on_card(properties: Any) -> Any:
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return properties


def image(name: str) -> bytes:
    return Path(sys.argv[2], f"{name}.cubin").read_bytes()


def launch(function: Any, stream: Any) -> None:
    call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, stream, ((0, 0), (ctypes.c_void_p, ctypes.c_int)), 0)
    call("cuStreamSynchronize", stream)


def kernel_of(name: str) -> Any:
    return call("cuModuleGetFunction", call("cuModuleLoadData", image(name)), b"kernel")


def physical(exportable: bool = False) -> Any:
    properties = on_card(cuda.CUmemAllocationProp())
    properties.type = PINNED
    if exportable:
        properties.requestedHandleTypes = FILE_DESCRIPTOR
    return call("cuMemCreate", STEP, properties, 0)


def expect_refusal(action: Callable[[], Any]) -> None:
    try:
        action()
    except CudaError as error:
        if str(error) == "CUDA_ERROR_OUT_OF_MEMORY":
            return
        raise
    raise CudaError("an oversized request was let through")


@path()
def plain(_stream: Any) -> None:
    call("cuMemAlloc", STEP)


@path(300_000)
def small_blocks(_stream: Any) -> None:
    call("cuMemAlloc", 300_000)


@path(2 * MIB)
def rounded_blocks(_stream: Any) -> None:
    call("cuMemAlloc", MIB + 1)


@path()
def mostly_empty_pages(stream: Any) -> None:
    """One small block keeps each page."""
    blocks = [call("cuMemAlloc", MIB // 4) for _ in range(8 * 1024)]
    for index, block in enumerate(blocks):
        if index % 8:
            call("cuMemFree", block)
    fill(stream)


@path()
def free_and_refill(stream: Any) -> None:
    call("cuMemFree", call("cuMemAlloc", 2 * STEP))
    plain(stream)


@path()
def pitched(_stream: Any) -> None:
    call("cuMemAllocPitch", 520, STEP // 1024, 4)


@path(2 * MIB)
def managed(_stream: Any) -> None:
    call("cuMemsetD8", call("cuMemAllocManaged", MIB + 1, 1), 1, MIB + 1)
    call("cuCtxSynchronize")


@path()
def thin_arrays(_stream: Any) -> None:
    """Padding makes these larger than their elements."""
    shape = cuda.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth, shape.NumChannels = 3, 1024, 1024, 4
    shape.Format = cuda.CUarray_format.CU_AD_FORMAT_FLOAT
    call("cuArray3DCreate", shape)


@path(MIB)
def default_pool(stream: Any) -> None:
    call("cuMemAllocAsync", MIB, stream)


@path(32 * MIB)
def many_pools(stream: Any) -> None:
    properties = on_card(cuda.CUmemPoolProps())
    properties.allocType = PINNED
    call("cuMemAllocFromPoolAsync", 1, call("cuMemPoolCreate", properties), stream)


@path()
def hoarding_pool(stream: Any) -> None:
    """What the pool caches must go back before a plain allocation is refused."""
    threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", call("cuDeviceGetMemPool", 0), threshold, cuda.cuuint64_t(1 << 60))
    call("cuMemFreeAsync", call("cuMemAllocAsync", STEP, stream), stream)
    call("cuStreamSynchronize", stream)
    plain(stream)


@path()
def captured_allocations(stream: Any) -> None:
    call("cuStreamBeginCapture", stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    call("cuMemAllocAsync", STEP, stream)
    call("cuGraphLaunch", call("cuGraphInstantiate", call("cuStreamEndCapture", stream), 0), stream)
    call("cuStreamSynchronize", stream)


@path()
def mapped_and_released(_stream: Any) -> None:
    handle = physical()
    call("cuMemMap", call("cuMemAddressReserve", STEP, 0, 0, 0), STEP, 0, handle, 0)
    call("cuMemRelease", handle)


@path()
def exported_and_released(_stream: Any) -> None:
    handle = physical(exportable=True)
    call("cuMemExportToShareableHandle", handle, FILE_DESCRIPTOR, 0)
    call("cuMemRelease", handle)


@path(MIB // 2)
def streams(_stream: Any) -> None:
    call("cuStreamCreate", 1)


@path(MIB)
def green_contexts(stream: Any) -> None:
    resource = call("cuDeviceGetDevResource", 0, cuda.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    for is_kept in (False, True):
        green = call("cuGreenCtxCreate", call("cuDevResourceGenerateDesc", [resource], 1), 0, 1)
        if not is_kept:
            call("cuGreenCtxDestroy", green)
    fill(stream)


@path()
def modules(_stream: Any) -> None:
    call("cuModuleLoadData", image("variable"))


@path()
def lazy_libraries(stream: Any) -> None:
    library = call("cuLibraryLoadData", image("variable"), None, None, 0, None, None, 0)
    launch(call("cuKernelGetFunction", call("cuLibraryGetKernel", library, b"kernel")), stream)


@path()
def stack_limit(_stream: Any) -> None:
    stack = cuda.CUlimit.CU_LIMIT_STACK_SIZE
    call("cuCtxSetLimit", stack, call("cuCtxGetLimit", stack) + 512)


def fill(stream: Any) -> None:
    for _ in range(MOST_BYTES // STEP):
        plain(stream)
    raise CudaError("never refused")


@path()
def local_memory(stream: Any) -> None:
    expect_refusal(lambda: launch(kernel_of("stack_32k"), stream))
    launch(kernel_of("stack_4k"), stream)
    fill(stream)


@path()
def device_heap(stream: Any) -> None:
    heap = cuda.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
    expect_refusal(lambda: call("cuCtxSetLimit", heap, MOST_BYTES))
    call("cuCtxSetLimit", heap, 1024 * MIB)
    launch(kernel_of("heap"), stream)
    fill(stream)


@path()
def late_device_heap(stream: Any) -> None:
    """The driver makes the heap only at the launch, when the rest has been filled."""
    call("cuCtxSetLimit", cuda.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, 1024 * MIB)
    kernel = kernel_of("heap")
    expect_refusal(lambda: fill(stream))
    launch(kernel, stream)
    fill(stream)


def main() -> None:
    function, most_steps = PATHS[sys.argv[1]]
    try:
        call("cuInit", 0)
        call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", 0))
        stream = call("cuStreamCreate", 1)
        for _ in range(most_steps):
            function(stream)
        answer("never refused")
    except CudaError as error:
        answer(str(error))
    sys.stdin.read()


if __name__ == "__main__":
    main()
