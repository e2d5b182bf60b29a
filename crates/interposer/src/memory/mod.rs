//! Holds a container to its memory limit.
//!
//! Each call that may take memory is [admitted](admit) with a cost: the least and the most that it can
//! take. Far from the limit the most is simply added to the ledger, and frees subtract nothing. Near it,
//! the ledger is first [brought down](reconcile) to the driver's own figure, and the call is measured
//! afterwards and undone if it took too much. So memory is charged for as long as the driver holds it,
//! whatever the path, without a model of the driver's allocator.

mod admit;
pub mod allocations;
pub mod code;
pub mod contexts;
pub mod cost;
pub mod exports;
pub mod graphs;
mod holdings;
mod identify;
mod measure;
mod patience;
pub mod pools;
pub mod sizes;

use core::sync::atomic::AtomicU64;

pub use admit::admit;
use aliquot_cuda_abi::cuda::Device;
pub use cost::Cost;
pub use holdings::Holdings;
pub use measure::reconcile;

use crate::sys::Mutex;
use crate::table::{Sieve, Table};

/// What the process has made, on all cards.
pub struct Records {
    by_address: Mutex<Table<allocations::Allocation>>,
    by_handle: Mutex<Table<allocations::Allocation>>,
    /// The keys of those two. Most blocks are in neither, and are freed without a lock.
    listed: Sieve,
    pools: Mutex<Table<pools::Pool>>,
    graphs: Mutex<Table<graphs::Needs>>,
    exports: Mutex<exports::Exports>,
    green_contexts: Mutex<Table<Device>>,
    loaded: code::Loaded,
    refusal_reported_at: AtomicU64,
}

impl Records {
    pub fn new() -> Option<Self> {
        Some(Self {
            by_address: Mutex::default(),
            by_handle: Mutex::default(),
            listed: Sieve::default(),
            pools: Mutex::default(),
            graphs: Mutex::default(),
            exports: Mutex::default(),
            green_contexts: Mutex::default(),
            loaded: code::Loaded::new()?,
            refusal_reported_at: AtomicU64::new(0),
        })
    }
}
