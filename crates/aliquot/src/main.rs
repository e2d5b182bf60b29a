//! GPU sharing for Kubernetes: the three services, and the tools around them.

mod run;

use std::num::NonZero;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Each worker thread costs memory, and GPU nodes have hundreds of cores.
const MOST_WORKERS: usize = 4;

#[derive(Parser)]
#[command(name = "aliquot", version, about = "GPU sharing for Kubernetes")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one for the whole process")]
enum Command {
    /// Serve a node's cards to kubelet, and watch how they are used
    Node(aliquot_node::Options),
    /// Prepare GPU pods at admission, and guard their grants
    Webhook(aliquot_webhook::Options),
    /// Choose cards for pods, as an extender of kube-scheduler
    Scheduler(aliquot_scheduler::Options),
    /// Say which cards a pod got, or why each node has no room for it
    Explain(aliquot_scheduler::explain::Options),
    /// Run a program within a slice of the GPU, without Kubernetes
    Run(run::Options),
    /// Delete the node agents' DaemonSet, and wait for them to clean up. `helm uninstall` does this
    #[command(hide = true)]
    Retire(aliquot_node::retire::Options),
}

fn main() -> ExitCode {
    match dispatch(Cli::parse().command) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("aliquot: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Node(options) => block_on(aliquot_node::run(options))?,
        Command::Webhook(options) => block_on(aliquot_webhook::run(options))?,
        Command::Scheduler(options) => block_on(aliquot_scheduler::run(options))?,
        Command::Explain(options) => block_on(aliquot_scheduler::explain::run(options))?,
        Command::Run(options) => return Ok(run::run(&options)),
        Command::Retire(options) => block_on(aliquot_node::retire::run(options))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let workers = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_WORKERS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A call that is stuck in the driver must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
