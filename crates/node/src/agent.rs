//! Wires the agent's tasks together, and stops them in the right order.

use std::sync::Arc;
use std::time::Duration;

use aliquot_service::Service;
use anyhow::Context;
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::{mpsc, oneshot, watch};

use crate::cluster::publish::{Publication, Publisher};
use crate::driver::Driver;
use crate::kubelet::Registration;
use crate::kubelet::checkpoint::CheckpointFile;
use crate::report::{Report, Violation};
use crate::store::Store;
use crate::sweep::Sweeper;
use crate::watch::{Config, Health, Inputs, Outputs, Watch};
use crate::{Options, cluster, metrics, retire};

/// After the node closes, pods that were already bound to it get this long to be admitted.
const LAST_ALLOCATIONS: Duration = Duration::from_secs(2);
const EVICTION_QUEUE: usize = 256;

pub async fn run(options: Options) -> anyhow::Result<()> {
    let node_name = options.node_name.context("--node-name is missing")?;
    let mut service = Service::start("aliquot-node", &options.service).await?;
    let store = Arc::new(Store::new(&options.device_plugin_dir, &options.run_dir, &options.library)?);
    let checkpoint = Arc::new(CheckpointFile::new(&options.device_plugin_dir, &options.resource_name));
    let client = kube::Client::try_default().await.context("cannot find the cluster's credentials")?;
    let events = service.events(client.clone());

    let (node_sender, node) = watch::channel(None);
    let (pods_sender, pods) = watch::channel(None);
    service.spawn("node", cluster::follow_node(client.clone(), node_name.clone(), node_sender.clone()));
    service.spawn("pods", cluster::follow_pods(client.clone(), node_name.clone(), pods_sender));

    let (report_sender, report) = watch::channel(Report::default());
    let counters = metrics::register(service.registry(), &node_name, report.clone());
    service.status_routes(Router::new().route("/report", get(async move || Json(report.borrow().clone()))));

    let (evictions, queue) = mpsc::channel(EVICTION_QUEUE);
    service
        .spawn("evictions", cluster::evict::run(client.clone(), events.clone(), counters.evictions, queue));

    let (slots_sender, slots) = watch::channel(Default::default());
    let (link_sender, link) = watch::channel(Default::default());
    let (publication, wanted) = watch::channel(None);
    let evict_for = [
        options.evict_over_grant.then_some(Violation::OverGrant),
        options.evict_without_library.then_some(Violation::WithoutLibrary),
    ];
    let config = Config {
        node_name: node_name.clone(),
        resource: options.resource_name.clone(),
        settings: options.settings,
        evict_for: evict_for.into_iter().flatten().collect(),
    };
    let inputs =
        Inputs { driver: Driver::start()?, checkpoint: checkpoint.clone(), node, pods: pods.clone(), link };
    let outputs = Outputs {
        slots: slots_sender,
        publication,
        report: report_sender,
        evictions,
        events,
        xids: counters.xids,
        ready: service.readiness("registration with kubelet"),
    };
    let health = Health::new(options.ignored_xids, Duration::from_secs(options.xid_recovery_seconds.into()));
    // The tasks that drain read the watch's outputs, so those must outlive it.
    let keep_open = (outputs.slots.clone(), outputs.publication.clone());
    service.spawn("watch", Watch::new(config, inputs, outputs, health).run());

    let registration = Registration {
        dir: options.device_plugin_dir,
        resource: options.resource_name,
        store: store.clone(),
        checkpoint: checkpoint.clone(),
        slots,
        link: link_sender,
        allocations: counters.allocations,
    };
    let publisher =
        Publisher { client: client.clone(), node_name: node_name.clone(), node: node_sender, wanted };
    let sweeper = Sweeper { store, checkpoint, client, node_name, pods };
    let stop = service.shutdown().requested();
    service
        .spawn_draining("device plugin", serve(registration, publisher, sweeper, options.daemon_set, stop));
    let outcome = service.run().await;
    drop(keep_open);
    outcome
}

/// On the way out the node closes to the scheduler first, and to kubelet after, so that no pod is
/// bound to a node that cannot admit it.
async fn serve(
    registration: Registration,
    mut publisher: Publisher,
    sweeper: Sweeper,
    daemon_set: Option<String>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (closed, on_close) = oneshot::channel();
    let publishing = async {
        tokio::select! {
            failed = publisher.run() => failed?,
            failed = sweeper.run() => failed?,
            () = stop => {}
        }
        let uninstalled = match &daemon_set {
            Some(name) => retire::is_uninstalled(&publisher.client, name).await,
            None => false,
        };
        let last = publisher.wanted.borrow().clone().filter(|last| !last.inventory.cards.is_empty());
        if let Some(last) = last {
            publisher.write(&if uninstalled { Publication::default() } else { last.closed() }).await;
            tokio::time::sleep(LAST_ALLOCATIONS).await;
        }
        let _ = closed.send(());
        anyhow::Ok(uninstalled)
    };
    let (uninstalled, ()) = tokio::try_join!(publishing, registration.run(async { _ = on_close.await }))?;
    if uninstalled {
        sweeper.retire().await;
    }
    Ok(())
}
