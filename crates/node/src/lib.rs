//! The node agent: a device plugin, and a watch on the cards from outside the containers.
//!
//! ```text
//! driver ──────▶ ┌───────┐ ─▶ the node's annotations (cluster::publish)
//! ledgers ─────▶ │ watch │ ─▶ metrics, /report, events and evictions
//! pods, labels ▶ └───────┘ ─▶ slots ─▶ kubelet ─▶ Allocate ─▶ store
//! ```
//!
//! Serving kubelet needs only the driver and the node's disk, so pods start and restart whether or
//! not the agent can reach the API server.

mod agent;
mod cluster;
mod driver;
mod kubelet;
mod metrics;
mod once;
mod options;
pub mod report;
pub mod retire;
mod settings;
mod store;
mod sweep;
mod watch;

pub use once::survey;
pub use options::Options;

/// Runs the agent until a signal stops it, or prints the one report that `--report` asks for.
pub async fn run(options: Options) -> anyhow::Result<()> {
    match options.report {
        Some(format) => once::print(format).await,
        None => agent::run(options).await,
    }
}
