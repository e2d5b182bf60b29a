//! Types of `nvml.h`.

handles! {
    /// `nvmlDevice_t`.
    Card,
}

/// Stands for an amount that the driver does not know.
pub const VALUE_NOT_AVAILABLE: u64 = u64::MAX;

open_enum! {
    /// `nvmlReturn_t`.
    #[must_use]
    Status {
        SUCCESS = 0,
        UNINITIALIZED = 1,
        INVALID_ARGUMENT = 2,
        NOT_SUPPORTED = 3,
        NO_PERMISSION = 4,
        NOT_FOUND = 6,
        INSUFFICIENT_SIZE = 7,
        DRIVER_NOT_LOADED = 9,
        TIMEOUT = 10,
        FUNCTION_NOT_FOUND = 13,
        GPU_IS_LOST = 15,
        MEMORY = 20,
        ARGUMENT_VERSION_MISMATCH = 25,
        UNKNOWN = 999,
    }
}

impl Status {
    pub fn is_ok(self) -> bool {
        self == Self::SUCCESS
    }
}

/// `nvmlMemory_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub total: u64,
    pub free: u64,
    pub used: u64,
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryV2 {
    pub version: u32,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

impl MemoryV2 {
    pub const VERSION: u32 = size_of::<Self>() as u32 | 2 << 24;
}

/// `nvmlProcessInfo_v1_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessInfoV1 {
    pub pid: u32,
    pub used_bytes: u64,
}

/// `nvmlProcessInfo_v2_t`, which the `_v2` and `_v3` lists hold.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessInfo {
    pub pid: u32,
    pub used_bytes: u64,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

/// `nvmlProcessDetail_v1_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessDetail {
    pub pid: u32,
    pub used_bytes: u64,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    pub protected_bytes: u64,
}

/// `nvmlProcessDetailList_v1_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessDetailList {
    pub version: u32,
    pub mode: u32,
    pub count: u32,
    pub entries: *mut ProcessDetail,
}

/// `nvmlProcessUtilizationSample_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessSample {
    pub pid: u32,
    pub time: u64,
    pub utilization: [u32; 4],
}

/// `nvmlProcessUtilizationInfo_v1_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUtilization {
    pub time: u64,
    pub pid: u32,
    pub utilization: [u32; 6],
}

/// `nvmlProcessesUtilizationInfo_v1_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUtilizationList {
    pub version: u32,
    pub count: u32,
    pub last_seen: u64,
    pub entries: *mut ProcessUtilization,
}
