//! What the node agent, the scheduler and the webhook share.
//!
//! A [`Service`] owns every task of its process. It ends when one of them ends or a signal arrives, so
//! no task can die unnoticed. Set it up, then call [`Service::run`]:
//!
//! 1. [`Service::start`] sets up the logs and takes the status port.
//! 2. [`Service::registry`], [`Service::readiness`] and [`Service::events`] hand out what tasks report to.
//! 3. [`Service::spawn`], [`Service::spawn_draining`] and [`Service::spawn_supporting`] start the tasks.

mod backoff;
mod deletion;
mod events;
mod logs;
mod outlines;
mod reader;
mod service;
mod shutdown;
mod status;

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;

pub use backoff::watch_backoff;
pub use deletion::delete_and_wait;
pub use events::Events;
pub use logs::LogFormat;
pub use outlines::list_pod_outlines;
pub use reader::{READER_HEADER, ReaderToken};
pub use service::{Service, listen};
pub use shutdown::Shutdown;
pub use status::Readiness;

/// Where each service serves its probes and pages, unless its flag says otherwise.
pub const STATUS_PORT: u16 = 9394;

/// The flags that every service has.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Service")]
pub struct ServiceOptions {
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, value_name = "ADDRESS", default_value_t = (Ipv6Addr::UNSPECIFIED, STATUS_PORT).into())]
    pub status_address: SocketAddr,
    /// Holds the token that a reader must present to see tenants' pods and use
    #[arg(long, value_name = "FILE", default_value = "/etc/aliquot-reader/token")]
    pub reader_token_file: PathBuf,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace, or a filter such as info,kube=debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: String,
}
