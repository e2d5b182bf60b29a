//! Calls that can touch device memory without taking the card's time. They matter only to elastic memory.
//!
//! None of them takes more than sixteen arguments, or any that is not an integer or a pointer. So one
//! signature serves for all: the words past a call's own arguments are copied and never used.

use aliquot_cuda_abi::cuda::Status;

use super::{Answer, Hook};
use crate::driver::library::{CUDA, name};
use crate::process;

/// What the caller left on its stack, above the six arguments in registers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rest([core::mem::MaybeUninit<usize>; 10]);

pub type Signature = extern "C" fn(usize, usize, usize, usize, usize, usize, Rest) -> Status;

#[inline(never)]
fn run(address: Option<usize>, &[a, b, c, d, e, f]: &[usize; 6], rest: &Rest) -> Status {
    let Some(address) = address else { return Answer::for_missing_function() };
    // SAFETY: see above; a test checks each function's arguments against the header.
    let real = unsafe { core::mem::transmute::<usize, Signature>(address) };
    let call = || real(a, b, c, d, e, f, *rest);
    process::current().map_or_else(call, |container| container.paging.awake(call))
}

#[inline(never)]
fn forward(hook: &Hook, &[a, b, c, d, e, f]: &[usize; 6], rest: &Rest) -> Status {
    let Some(next) = hook.next() else { return Answer::for_missing_function() };
    // SAFETY: as in `run`.
    unsafe { core::mem::transmute::<usize, Signature>(next)(a, b, c, d, e, f, *rest) }
}

macro_rules! touches {
    ($($name:ident)*) => {
        $(#[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, rest: Rest) -> Status {
            forward(&$name::HOOK, &[a, b, c, d, e, f], &rest)
        }

        mod $name {
            use super::*;

            pub static HOOK: Hook = Hook::new(&CUDA, name!($name), wrappers!(), &[]);

            extern "C" fn wrapper<const COPY: usize>(
                a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, rest: Rest,
            ) -> Status {
                run(HOOK.real(COPY), &[a, b, c, d, e, f], &rest)
            }
        })*

        pub static HOOKS: &[&Hook] = &[$(&$name::HOOK),*];
    };
}

touches! {
    cuGraphAddBatchMemOpNode cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphAddNode cuGraphAddNode_v2
    cuGraphAddNode_v3 cuGraphBatchMemOpNodeSetParams cuGraphExecBatchMemOpNodeSetParams
    cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams cuGraphExecNodeSetParams
    cuGraphMemcpyNodeSetParams cuGraphMemsetNodeSetParams cuGraphNodeSetParams cuGraphNodeSetParams_v2
    cuMemGetAccess cuMemGetLocationInfo cuMemcpyAtoHAsync_v2 cuMemcpyAtoHAsync_v2_ptsz
    cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz
    cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz cuMemcpyHtoA_v2 cuMemcpyHtoA_v2_ptds
    cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds
    cuPointerSetAttribute cuStreamBatchMemOp
    cuStreamBatchMemOp_ptsz cuStreamBatchMemOp_v2 cuStreamBatchMemOp_v2_ptsz cuStreamWaitValue32
    cuStreamWaitValue32_ptsz cuStreamWaitValue32_v2 cuStreamWaitValue32_v2_ptsz cuStreamWaitValue64
    cuStreamWaitValue64_ptsz cuStreamWaitValue64_v2 cuStreamWaitValue64_v2_ptsz cuStreamWriteValue32
    cuStreamWriteValue32_ptsz cuStreamWriteValue32_v2 cuStreamWriteValue32_v2_ptsz cuStreamWriteValue64
    cuStreamWriteValue64_ptsz cuStreamWriteValue64_v2 cuStreamWriteValue64_v2_ptsz cuTensorMapEncodeIm2col
    cuTensorMapEncodeIm2colWide cuTensorMapEncodeTiled cuTensorMapReplaceAddress cuTexObjectCreate
    cuTexRefSetAddress2D_v2 cuTexRefSetAddress2D_v3 cuTexRefSetAddress_v2
}
