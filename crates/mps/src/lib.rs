//! Runs and asks NVIDIA's MPS daemon, under which the kernels of several processes run side by side.
//!
//! Each daemon has a folder, and a supervisor: a process of its own, which outlives whoever started it.
//!
//! ```text
//! <folder>/
//!   pipes/        the daemon's sockets and, on a node, the clients' board
//!   log           what the daemon and its server print, emptied when it grows large
//!   libraries/    on a node, links to the driver's libraries
//!   lease         locked, shared, by all who want the daemon to stay although it has no client
//!   supervisor    locked by the supervisor
//! ```

mod daemon;
mod escape;
mod log;
mod supervisor;

pub use daemon::{Daemon, Server};
pub use escape::CGROUP;
pub use log::{Log, LoggedFault};
pub use supervisor::{Options, supervise};

/// The program that is both the daemon and its command line.
pub const CONTROL: &str = "nvidia-cuda-mps-control";
/// The program that the daemon looks for on `PATH`.
pub const SERVER: &str = "nvidia-cuda-mps-server";
