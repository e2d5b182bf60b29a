"""A Triton kernel, which has to stand at the top level of a file."""

import triton
import triton.language as tl


@triton.jit
def square(values: tl.tensor) -> None:
    places = values + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(places, tl.load(places) * tl.load(places))
