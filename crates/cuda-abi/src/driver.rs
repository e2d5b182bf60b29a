//! The CUDA functions that Aliquot calls, for the runtime and the preload library alike.
//!
//! Whoever loads the driver names the [source](set_source) of their addresses. Callers pass live handles, and
//! buffers of the sizes that they state.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::cuda::*;
use crate::symbols::{Cached, Generation};

/// Finds a function of the driver's by name.
pub type Source = fn(&CStr) -> Option<usize>;

static SOURCE: AtomicPtr<Source> = AtomicPtr::new(core::ptr::null_mut());
/// Advancing this makes each function be looked up again.
pub static GENERATION: Generation = Generation::new();

pub fn set_source(source: &'static Source) {
    SOURCE.store(core::ptr::from_ref(source).cast_mut(), Release);
    GENERATION.advance();
}

#[cold]
fn look_up(cached: &Cached, name: &CStr) -> Option<usize> {
    // SAFETY: the pointer is null or came from a static reference.
    cached.refresh(&GENERATION, || unsafe { SOURCE.load(Acquire).as_ref() }?(name))
}

/// Declares driver functions in a module `raw`. One that the driver lacks answers `NOT_FOUND`.
macro_rules! calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub mod raw {
            use super::*;

            $(#[inline]
            pub fn $name($($argument: $type),*) -> Status {
                let found = $name::ADDRESS.get(&GENERATION).unwrap_or_else(|| look_up(&$name::ADDRESS, crate::name!($name)));
                let Some(address) = found else { return Status::NOT_FOUND };
                // SAFETY: a test checks the signature against the header, and references stand for pointers.
                let function = unsafe { core::mem::transmute::<usize, extern "C" fn($($type),*) -> Status>(address) };
                function($($argument),*)
            }

            mod $name {
                pub static ADDRESS: super::Cached = super::Cached::new();
            })*

            /// Looks every function up now, for a source that may wait for the loader.
            pub fn look_up_all() {
                $(look_up(&$name::ADDRESS, crate::name!($name));)*
            }

            /// Each function with the sizes of its arguments, for checks against the header.
            pub const SIGNATURES: &[(&str, &[usize])] = &[$((stringify!($name), &[$(size_of::<$type>()),*])),*];
        }
    };
}

calls! {
    fn cuArrayDestroy(array: Array);
    fn cuCtxDestroy_v2(context: Context);
    fn cuCtxGetCurrent(context: &mut Context);
    fn cuCtxGetDevice(device: &mut Device);
    fn cuCtxGetLimit(value: &mut usize, limit: Limit);
    fn cuCtxPopCurrent_v2(context: &mut Context);
    fn cuCtxPushCurrent_v2(context: Context);
    fn cuCtxSetLimit(limit: Limit, value: usize);
    fn cuCtxSynchronize();
    fn cuDeviceGet(device: &mut Device, ordinal: i32);
    fn cuDeviceGetAttribute(value: &mut i32, attribute: DeviceAttribute, device: Device);
    fn cuDeviceGetGraphMemAttribute(device: Device, attribute: GraphMemAttribute, value: &mut u64);
    fn cuDeviceGetMemPool(pool: &mut MemPool, device: Device);
    fn cuDeviceGetUuid(uuid: &mut [u8; 16], device: Device);
    fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: Device);
    fn cuDeviceGraphMemTrim(device: Device);
    fn cuDevicePrimaryCtxGetState(device: Device, flags: &mut u32, active: &mut i32);
    fn cuDevicePrimaryCtxRelease_v2(device: Device);
    fn cuDevicePrimaryCtxRetain(context: *mut Context, device: Device);
    fn cuDeviceTotalMem_v2(bytes: &mut usize, device: Device);
    fn cuEventCreate(event: &mut Event, flags: u32);
    fn cuEventDestroy_v2(event: Event);
    fn cuEventQuery(event: Event);
    fn cuEventRecord(event: Event, stream: Stream);
    fn cuEventSynchronize(event: Event);
    fn cuFuncGetAttribute(value: &mut i32, attribute: FunctionAttribute, function: Function);
    fn cuGraphChildGraphNodeGetGraph(node: GraphNode, graph: &mut Graph);
    fn cuGraphExecDestroy(graph: GraphExec);
    fn cuGraphGetNodes(graph: Graph, nodes: *mut GraphNode, count: &mut usize);
    fn cuGraphKernelNodeGetParams(node: GraphNode, params: &mut KernelNodeParams);
    fn cuGraphKernelNodeGetParams_v2(node: GraphNode, params: &mut KernelNodeParams);
    fn cuGraphMemAllocNodeGetParams(node: GraphNode, params: &mut AllocNodeParams);
    fn cuGraphNodeGetType(node: GraphNode, kind: &mut NodeType);
    fn cuGraphRetainUserObject(graph: Graph, object: usize, count: u32, flags: u32);
    fn cuGraphUpload(graph: GraphExec, stream: Stream);
    fn cuGreenCtxDestroy(context: GreenContext);
    fn cuInit(flags: u32);
    fn cuKernelGetAttribute(value: &mut i32, attribute: FunctionAttribute, kernel: Function, device: Device);
    fn cuLibraryUnload(library: Library);
    fn cuMemAddressFree(address: DevicePtr, bytes: usize);
    fn cuMemAddressReserve(address: &mut DevicePtr, bytes: usize, alignment: usize, at: DevicePtr, flags: u64);
    fn cuMemCreate(handle: &mut MemHandle, bytes: usize, properties: &AllocationProp, flags: u64);
    fn cuMemFree(address: u32);
    fn cuMemFreeAsync(address: DevicePtr, stream: Stream);
    fn cuMemFreeHost(address: DevicePtr);
    fn cuMemFree_v2(address: DevicePtr);
    fn cuMemGetAllocationGranularity(bytes: &mut usize, properties: &AllocationProp, option: u32);
    fn cuMemHostGetDevicePointer_v2(on_card: &mut DevicePtr, address: DevicePtr, flags: u32);
    fn cuMemHostRegister_v2(address: DevicePtr, bytes: usize, flags: u32);
    fn cuMemHostUnregister(address: DevicePtr);
    fn cuMemMap(address: DevicePtr, bytes: usize, offset: usize, handle: MemHandle, flags: u64);
    fn cuMemPoolGetAttribute(pool: MemPool, attribute: PoolAttribute, value: &mut u64);
    fn cuMemPoolTrimTo(pool: MemPool, keep: usize);
    fn cuMemRelease(handle: MemHandle);
    fn cuMemSetAccess(address: DevicePtr, bytes: usize, users: *const AccessDesc, count: usize);
    fn cuMemUnmap(address: DevicePtr, bytes: usize);
    fn cuMemcpyDtoHAsync_v2(to: DevicePtr, from: DevicePtr, bytes: usize, stream: Stream);
    fn cuMemcpyDtoH_v2(to: *mut u8, from: DevicePtr, bytes: usize);
    fn cuMemcpyHtoDAsync_v2(to: DevicePtr, from: DevicePtr, bytes: usize, stream: Stream);
    fn cuMemcpyHtoD_v2(to: DevicePtr, from: *const u8, bytes: usize);
    fn cuMipmappedArrayDestroy(array: MipmappedArray);
    fn cuModuleGetLoadingMode(mode: &mut u32);
    fn cuModuleUnload(module: Module);
    fn cuPointerGetAttributes(count: u32, attributes: &PointerAttribute, values: &mut &mut MemoryType, address: DevicePtr);
    fn cuStreamDestroy_v2(stream: Stream);
    fn cuStreamGetCaptureInfo_v2(stream: Stream, status: &mut CaptureStatus, id: &mut u64, graph: &mut Graph, nodes: usize, count: usize);
    fn cuStreamGetCtx(stream: Stream, context: &mut Context);
    fn cuStreamIsCapturing(stream: Stream, status: &mut CaptureStatus);
    fn cuStreamQuery(stream: Stream);
    fn cuStreamSynchronize(stream: Stream);
    fn cuStreamWaitEvent(stream: Stream, event: Event, flags: u32);
    fn cuStreamWaitValue64_v2(stream: Stream, address: DevicePtr, value: u64, flags: u32);
    fn cuThreadExchangeStreamCaptureMode(mode: &mut CaptureMode);
    fn cuUserObjectCreate(object: &mut usize, data: *const (), destroy: unsafe extern "C" fn(*const ()), count: u32, flags: u32);
    fn cuUserObjectRelease(object: usize, count: u32);
}

/// The value that a call writes, if it succeeds.
#[inline]
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Result<T, Status> {
    let mut value = T::default();
    call(&mut value).result().map(|()| value)
}

/// Runs calls that would otherwise invalidate a stream capture, on this thread or another.
pub fn relaxed<T>(calls: impl FnOnce() -> T) -> T {
    let mut mode = CaptureMode::RELAXED;
    let exchanged = raw::cuThreadExchangeStreamCaptureMode(&mut mode).is_ok();
    let result = calls();
    if exchanged {
        let _ = raw::cuThreadExchangeStreamCaptureMode(&mut mode);
    }
    result
}

/// The null context if there is none.
#[inline]
pub fn current_context() -> Context {
    output(raw::cuCtxGetCurrent).unwrap_or_default()
}

#[inline]
pub fn current_device() -> Result<Device, Status> {
    output(raw::cuCtxGetDevice)
}

#[inline]
pub fn in_context<T>(context: Context, calls: impl FnOnce() -> Result<T, Status>) -> Result<T, Status> {
    if context == current_context() {
        return calls();
    }
    raw::cuCtxPushCurrent_v2(context).result()?;
    let result = calls();
    let _ = output(raw::cuCtxPopCurrent_v2);
    result
}
