//! The little that the library needs from the system, and from the standard library that it lacks.

#[macro_use]
pub mod report;

mod once;
mod os;
mod page;
mod pointers;
#[cfg(panic = "abort")]
mod runtime;
mod sanitizers;
pub mod signals;
pub mod table;
mod text;

pub use aliquot_vmm::sync::{Guard, Mutex, Signal, coarse_now, now, sleep};
pub use once::Once;
pub use os::*;
pub use page::SharedPage;
pub use pointers::{In, Out};
pub use text::Text;
