//! Types of `cuda.h`.

use core::ffi::c_void;

/// `CUdevice`: an ordinal among the cards that the process sees.
pub type Device = i32;
/// `CUdeviceptr`.
pub type DevicePtr = u64;
/// `CUmemGenericAllocationHandle`.
pub type MemHandle = u64;

handles! {
    Array, Context, Event, Function, Graph, GraphExec, GraphNode, GreenContext, Library, MemPool,
    MipmappedArray, Module, Stream,
}

impl Stream {
    /// The default stream, whose meaning depends on whether the entry point is a `_ptsz` one.
    pub const DEFAULT: Self = Self(0);
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);
}

pub const STREAM_NON_BLOCKING: u32 = 1;
pub const EVENT_BLOCKING_SYNC: u32 = 1;
pub const EVENT_DISABLE_TIMING: u32 = 2;
pub const HOST_REGISTER_DEVICE_MAP: u32 = 2;
/// A stream waits until the word has any of the value's bits.
pub const WAIT_VALUE_AND: u32 = 2;
pub const GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM: u64 = 2;
pub const ARRAY3D_SPARSE: u32 = 0x40;
pub const ARRAY3D_DEFERRED_MAPPING: u32 = 0x80;

open_enum! {
    /// `CUresult`.
    #[must_use]
    Status {
        SUCCESS = 0,
        INVALID_VALUE = 1,
        OUT_OF_MEMORY = 2,
        NOT_INITIALIZED = 3,
        DEINITIALIZED = 4,
        NO_DEVICE = 100,
        INVALID_DEVICE = 101,
        INVALID_CONTEXT = 201,
        OPERATING_SYSTEM = 304,
        INVALID_HANDLE = 400,
        ILLEGAL_STATE = 401,
        NOT_FOUND = 500,
        NOT_READY = 600,
        ILLEGAL_ADDRESS = 700,
        CONTEXT_IS_DESTROYED = 709,
        NOT_PERMITTED = 800,
        NOT_SUPPORTED = 801,
        MPS_CONNECTION_FAILED = 805,
        MPS_RPC_FAILURE = 806,
        MPS_SERVER_NOT_READY = 807,
        MPS_MAX_CLIENTS_REACHED = 808,
        MPS_CLIENT_TERMINATED = 810,
        STREAM_CAPTURE_UNSUPPORTED = 900,
        STREAM_CAPTURE_INVALIDATED = 901,
        STREAM_CAPTURE_IMPLICIT = 906,
        CAPTURED_EVENT = 907,
        UNKNOWN = 999,
    }
}

impl Status {
    pub fn is_ok(self) -> bool {
        self == Self::SUCCESS
    }

    pub fn result(self) -> Result<(), Self> {
        if self.is_ok() { Ok(()) } else { Err(self) }
    }
}

open_enum! {
    /// `CUmemLocationType`.
    LocationType { INVALID = 0, DEVICE = 1, HOST = 2, HOST_NUMA = 3, HOST_NUMA_CURRENT = 4, DEVICE_LOCALITY_DOMAIN = 6 }
}

open_enum! {
    /// `CUmemAllocationType`.
    AllocationType { INVALID = 0, PINNED = 1, MANAGED = 2 }
}

open_enum! {
    /// `CUmemAllocationHandleType`.
    HandleType { NONE = 0, POSIX_FILE_DESCRIPTOR = 1, FABRIC = 8 }
}

open_enum! {
    /// `CUmemAccess_flags`.
    Access { PROT_NONE = 0, PROT_READ = 1, PROT_READWRITE = 3 }
}

open_enum! {
    /// `CUmemPool_attribute`.
    PoolAttribute {
        RELEASE_THRESHOLD = 4,
        RESERVED_MEM_CURRENT = 5,
        RESERVED_MEM_HIGH = 6,
        USED_MEM_CURRENT = 7,
        USED_MEM_HIGH = 8,
    }
}

open_enum! {
    /// `CUgraphMem_attribute`.
    GraphMemAttribute { USED_MEM_CURRENT = 0, USED_MEM_HIGH = 1, RESERVED_MEM_CURRENT = 2, RESERVED_MEM_HIGH = 3 }
}

open_enum! {
    /// `CUgraphNodeType`.
    NodeType { KERNEL = 0, MEMCPY = 1, MEMSET = 2, HOST = 3, GRAPH = 4, EMPTY = 5, MEM_ALLOC = 10, MEM_FREE = 11 }
}

open_enum! {
    /// `CUlimit`.
    Limit { STACK_SIZE = 0, PRINTF_FIFO_SIZE = 1, MALLOC_HEAP_SIZE = 2 }
}

open_enum! {
    /// `CUdevice_attribute`.
    DeviceAttribute { MULTIPROCESSOR_COUNT = 16, MAX_THREADS_PER_MULTIPROCESSOR = 39, MPS_ENABLED = 133, HOST_NUMA_ID = 134 }
}

open_enum! {
    /// `CUfunction_attribute`.
    FunctionAttribute { LOCAL_SIZE_BYTES = 3 }
}

open_enum! {
    /// `CUstreamCaptureMode`.
    CaptureMode { GLOBAL = 0, THREAD_LOCAL = 1, RELAXED = 2 }
}

open_enum! {
    /// `CUstreamCaptureStatus`.
    CaptureStatus { NONE = 0, ACTIVE = 1, INVALIDATED = 2 }
}

open_enum! {
    /// `CUarray_format`.
    ArrayFormat {
        UNSIGNED_INT8 = 0x01,
        UNSIGNED_INT16 = 0x02,
        UNSIGNED_INT32 = 0x03,
        SIGNED_INT8 = 0x08,
        SIGNED_INT16 = 0x09,
        SIGNED_INT32 = 0x0a,
        HALF = 0x10,
        FLOAT = 0x20,
    }
}

impl ArrayFormat {
    /// Bytes in one channel of one element, for the formats that are not packed or compressed.
    pub fn channel_bytes(self) -> Option<u64> {
        match self {
            Self::UNSIGNED_INT8 | Self::SIGNED_INT8 => Some(1),
            Self::UNSIGNED_INT16 | Self::SIGNED_INT16 | Self::HALF => Some(2),
            Self::UNSIGNED_INT32 | Self::SIGNED_INT32 | Self::FLOAT => Some(4),
            _ => None,
        }
    }
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub kind: LocationType,
    pub id: i32,
}

impl Location {
    pub fn of_device(device: Device) -> Self {
        Self { kind: LocationType::DEVICE, id: device }
    }

    /// The card that holds memory at this location, if a card does.
    pub fn device(self) -> Option<Device> {
        match self.kind {
            LocationType::DEVICE => Some(self.id),
            LocationType::DEVICE_LOCALITY_DOMAIN => Some(self.id & 0xff),
            _ => None,
        }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocationProp {
    pub kind: AllocationType,
    pub handle_types: HandleType,
    pub location: Location,
    pub win32_metadata: usize,
    pub flags: [u8; 8],
}

impl AllocationProp {
    /// Whether `allocFlags.usage` names a special use.
    pub fn has_usage(&self) -> bool {
        self.flags[2..4] != [0, 0]
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AccessDesc {
    pub location: Location,
    pub flags: Access,
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolProps {
    pub kind: AllocationType,
    pub handle_types: HandleType,
    pub location: Location,
    pub win32_attributes: usize,
    pub max_size: usize,
    pub reserved: [u64; 7],
}

impl PoolProps {
    /// Whether the pool is like a card's default one: not to be exported, with no largest size or special use.
    pub fn is_plain(&self) -> bool {
        self.handle_types == HandleType::NONE && self.max_size == 0 && self.reserved == [0; 7]
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocNodeParams {
    pub pool_props: PoolProps,
    pub access: *const AccessDesc,
    pub access_count: usize,
    pub bytes: usize,
    pub address: DevicePtr,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ArrayDescriptor {
    pub width: usize,
    pub height: usize,
    pub format: ArrayFormat,
    pub channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Array3dDescriptor {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub format: ArrayFormat,
    pub channels: u32,
    pub flags: u32,
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Stream,
    pub attributes: *mut c_void,
    pub attribute_count: u32,
}

/// `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchParams {
    pub function: Function,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Stream,
    pub arguments: *mut *mut c_void,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelNodeParams {
    pub function: Function,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: *mut *mut c_void,
    pub extra: *mut *mut c_void,
    pub kernel: Function,
    pub context: Context,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct InstantiateParams {
    pub flags: u64,
    pub upload_stream: Stream,
    pub error_node: GraphNode,
    pub result: u32,
}

open_enum! {
    /// `CUmemorytype`.
    MemoryType { HOST = 1, DEVICE = 2, ARRAY = 3, UNIFIED = 4 }
}

open_enum! {
    /// `CUpointer_attribute`.
    PointerAttribute { MEMORY_TYPE = 2, RANGE_START_ADDR = 11, RANGE_SIZE = 12 }
}

open_enum! {
    /// `CUmemcpy3DOperandType`.
    OperandType { POINTER = 1, ARRAY = 2 }
}

/// The fields that name the memory at one end of a 2D or 3D copy.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyMemory {
    pub kind: MemoryType,
    pub host: u64,
    pub address: DevicePtr,
    pub array: Array,
}

/// The fields of `CUDA_MEMCPY2D` that start with `src`, or with `dst`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyEnd2d {
    pub x_bytes: u64,
    pub y: u64,
    pub memory: CopyMemory,
    pub pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Copy2d {
    pub from: CopyEnd2d,
    pub to: CopyEnd2d,
    pub width_bytes: u64,
    pub height: u64,
}

/// The fields of `CUDA_MEMCPY3D` that start with `src`, or with `dst`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyEnd3d {
    pub x_bytes: u64,
    pub y: u64,
    pub z: u64,
    pub level: u64,
    pub memory: CopyMemory,
    /// Only in `CUDA_MEMCPY3D_PEER`.
    pub context: Context,
    pub pitch: u64,
    pub height: u64,
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Copy3d {
    pub from: CopyEnd3d,
    pub to: CopyEnd3d,
    pub width_bytes: u64,
    pub height: u64,
    pub depth: u64,
}

/// `CUmemcpy3DOperand`, with the fields that it has for a pointer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyOperand {
    pub kind: OperandType,
    pub address: DevicePtr,
    pub row_length: u64,
    pub layer_height: u64,
    pub hint: Location,
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchCopy3d {
    pub from: CopyOperand,
    pub to: CopyOperand,
    pub extent: [u64; 3],
    pub access_order: u32,
    pub flags: u32,
}
