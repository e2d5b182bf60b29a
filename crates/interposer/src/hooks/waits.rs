//! Calls that wait for the card, and so end a concurrent process's request.

use aliquot_cuda_abi::cuda::*;

use super::Opaque;
use crate::compute::concurrent::wait_for_card;

hooks! {
    CUDA;

    cuCtxSynchronize() = |container, entry| wait_for_card(container, entry.later());
    cuCtxSynchronize_v2(context: Context) = |container, entry| wait_for_card(container, entry.later());
    cuEventSynchronize(event: Event) = |container, entry| wait_for_card(container, entry.later());
    cuStreamSynchronize | cuStreamSynchronize_ptsz(stream: Stream) =
        |container, entry| wait_for_card(container, entry.later());
    cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds(to: Opaque, from: DevicePtr, bytes: u64) =
        |container, entry| wait_for_card(container, || container.paging.awake(entry.later()));
}
