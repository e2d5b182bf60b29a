//! The admission webhook: it prepares GPU pods for their grants, and keeps tenants from writing grants.
//!
//! `admit` makes every decision as a pure function of one review and the `cache`. `server` carries reviews
//! to it, and `certificate` keeps the serving certificate valid. Answering a review needs no call to the
//! API server.

mod admit;
mod authorship;
mod cache;
mod certificate;
mod metrics;
mod patch;
mod per_container;
mod review;
mod server;

use std::net::SocketAddr;
use std::path::PathBuf;

use aliquot_model::{Policy, ResourceNames, keys};
use aliquot_service::{Service, ServiceOptions};
use anyhow::Context;

pub use admit::{OtherSchedulers, Rules};
pub use cache::{Cache, SharedCache};
pub use metrics::Metrics;
pub use per_container::PerContainer;
pub use server::routes;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where admission reviews are served, over TLS
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:10250")]
    pub address: SocketAddr,
    /// The scheduler that GPU pods are routed to
    #[arg(long, value_name = "NAME", default_value = keys::SCHEDULER_NAME)]
    pub scheduler_name: String,
    #[command(flatten)]
    pub other_schedulers: OtherSchedulers,
    /// Other names for the resources, such as gpu=example.com/gpu,memory=example.com/gpumem
    #[arg(long, value_name = "ROLE=NAME,...")]
    pub resource_names: Option<ResourceNames>,
    /// A user who may write grants: the scheduler's service account. Can be repeated
    #[arg(long, value_name = "USER", required = true)]
    pub grant_writer: Vec<String>,
    /// The compute policies that pods may choose for themselves: force, burst or disable
    #[arg(long, value_name = "POLICY,...", value_delimiter = ',')]
    pub pod_compute_policies: Vec<Policy>,
    /// Defaults and caps for GPU containers: the chart's perContainer, such as {"max":{"memory":"40Gi"}}
    #[arg(long, value_name = "JSON")]
    pub per_container: Option<PerContainer>,
    /// The RuntimeClass for GPU pods that name none
    #[arg(long, value_name = "NAME")]
    pub pod_runtime_class: Option<String>,
    /// The name of the webhook's Service, of its two configurations, and of the Secret for its certificate
    #[arg(long, value_name = "NAME", default_value = "aliquot-webhook")]
    pub name: String,
    /// Serve tls.crt and tls.key from this folder, following their changes, instead of issuing a certificate
    #[arg(long, value_name = "FOLDER")]
    pub tls_dir: Option<PathBuf>,
    /// Watch no LimitRanges and no nodes, and so check no pod against them. For a run outside a cluster
    #[arg(long, requires = "tls_dir")]
    pub no_cluster: bool,
    #[command(flatten)]
    pub service: ServiceOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut service = Service::start("aliquot-webhook", &options.service).await?;
    let metrics = Metrics::registered(service.registry());
    let serving = certificate::Serving::new(service.readiness("a certificate"), metrics.clone());
    match options.tls_dir {
        Some(folder) => service.spawn("certificate", certificate::follow_folder(folder, serving.clone())),
        None => {
            let client = client().await?;
            service.spawn(
                "certificate",
                certificate::rotate(client, options.name, serving.clone(), metrics.clone()),
            );
        }
    }
    let cache = SharedCache::default();
    if !options.no_cluster {
        let client = client().await?;
        let listed = service.readiness("the list of LimitRanges");
        service.spawn_supporting(
            "LimitRanges",
            cache.clone().follow(client.clone(), listed, Cache::on_limit_range),
        );
        let listed = service.readiness("the list of nodes");
        service.spawn_supporting("nodes", cache.clone().follow(client, listed, Cache::on_node));
    }
    let rules = Rules {
        names: options.resource_names.unwrap_or_default(),
        scheduler_name: options.scheduler_name,
        other_schedulers: options.other_schedulers,
        grant_writers: options.grant_writer,
        compute_policies: options.pod_compute_policies,
        per_container: options.per_container.unwrap_or_default(),
        runtime_class: options.pod_runtime_class,
    };
    let shutdown = service.shutdown();
    service.spawn_draining(
        "admission",
        server::serve(options.address, serving, routes(rules, cache, metrics), shutdown),
    );
    service.run().await
}

async fn client() -> anyhow::Result<kube::Client> {
    kube::Client::try_default().await.context("cannot find the API server")
}
