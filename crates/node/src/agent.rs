//! Wires the agent's tasks together, and stops them in the right order.

use std::sync::{Arc, Mutex};

use aliquot_service::Service;
use anyhow::Context;
use tokio::sync::{mpsc, oneshot, watch};

use crate::cluster::publish::{Publication, Publisher};
use crate::cluster::settings::SettingsFollower;
use crate::delivery::{Provisioner, Survey};
use crate::driver::Driver;
use crate::host::{self, Host};
use crate::kubelet::Registration;
use crate::kubelet::checkpoint::CheckpointFile;
use crate::monitor::{Config, EvictionPolicy, Health, Inputs, Monitor, Outputs};
use crate::report::Report;
use crate::store::Store;
use crate::sweep::Sweeper;
use crate::{Options, cluster, concurrent, metrics, pages, uninstall};

const EVICTION_QUEUE: usize = 256;

pub async fn run(options: Options) -> anyhow::Result<()> {
    let node_name = options.node_name.context("--node-name is missing")?;
    let mut service = Service::start("aliquot-node", &options.service).await?;
    let (report_sender, report) = watch::channel(Report::default());
    let counters = metrics::register(service.registry(), &node_name, report.clone());
    metrics::register_containers(service.tenant_registry(), &node_name, report.clone());
    service.status_routes(pages::routes(report));

    let (host, plugin_dir) = (Host::at(options.host_root), options.device_plugin_dir);
    let store = Store::new(host.clone(), &plugin_dir, &options.run_dir, &options.library, counters.repairs)?;
    let checkpoint = Arc::new(CheckpointFile::new(host.clone(), &plugin_dir, &options.resource_name));
    let client = kube::Client::try_default().await.context("cannot find the cluster's credentials")?;
    let events = service.events(client.clone());

    let (node_sender, node) = watch::channel(None);
    let (pods_sender, pods) = watch::channel(None);
    service.spawn("node", cluster::follow_node(client.clone(), node_name.clone(), node_sender.clone()));
    // The last pods to be admitted need their grants.
    service.spawn_supporting("pods", cluster::follow_pods(client.clone(), node_name.clone(), pods_sender));

    let (settings_sender, settings) = watch::channel(None);
    let follower = SettingsFollower {
        client: client.clone(),
        config_map: options.config_map.context("--config-map is missing")?,
        node_name: node_name.clone(),
        events: events.clone(),
    };
    service.spawn("settings", follower.run(settings_sender));

    let (evictions, queue) = mpsc::channel(EVICTION_QUEUE);
    service
        .spawn("evictions", cluster::evict::run(client.clone(), events.clone(), counters.evictions, queue));

    let outputs = Outputs {
        slots: watch::Sender::default(),
        pre_start: watch::Sender::new(true),
        installation: watch::Sender::default(),
        plan: watch::Sender::default(),
        publication: watch::Sender::default(),
        report: report_sender,
        evictions,
        events,
        xids: counters.xids,
    };
    let (survey_sender, survey) = watch::channel(None);
    let has_runtime_class = options.pod_runtime_class.is_some();
    let installation = outputs.installation.subscribe();
    service.spawn("survey", Survey::repeat(host.clone(), has_runtime_class, installation, survey_sender));

    let provisioner = Arc::new(Provisioner {
        host: host.clone(),
        store: Arc::new(store),
        checkpoint: checkpoint.clone(),
        pods: pods.clone(),
        plan: outputs.plan.subscribe(),
        turn: Mutex::default(),
    });
    let (problem_sender, store_problem) = watch::channel(None);
    let repairer = provisioner.clone();
    service.spawn("repairs", async move { repairer.keep_repaired(problem_sender).await });
    service.spawn("MPS", concurrent::serve(provisioner.clone(), outputs.events.clone()));

    let (link_sender, link) = watch::channel(Default::default());
    let registration = Registration {
        dir: plugin_dir,
        resource: options.resource_name.clone(),
        provisioner: provisioner.clone(),
        slots: outputs.slots.subscribe(),
        pre_start: outputs.pre_start.subscribe(),
        ready: service.readiness("registration with kubelet"),
        link: link_sender,
        allocations: counters.allocations,
    };
    let publisher = Publisher {
        client: client.clone(),
        node_name: node_name.clone(),
        node: node_sender,
        wanted: outputs.publication.subscribe(),
        ready: service.readiness("the first inventory"),
    };
    let sweeper = Sweeper { files: provisioner, client, node_name: node_name.clone() };
    let stop = service.shutdown().requested();
    service
        .spawn_draining("device plugin", serve(registration, publisher, sweeper, options.daemon_set, stop));

    let config = Config {
        node_name,
        pod_uid: options.pod_uid,
        resource: options.resource_name,
        eviction: EvictionPolicy {
            crowding_out: options.evict_crowding_out,
            over_grant: options.evict_over_grant,
            without_library: options.evict_without_library,
        },
    };
    let driver = Driver::start(host.clone(), options.driver_root)?;
    let inputs = Inputs { host, driver, checkpoint, settings, node, pods, link, survey, store_problem };
    let health = Health::new(options.ignored_xids, options.xid_recovery_seconds.into(), host::boot_id());
    // The tasks that drain read the monitor's outputs, so those must outlive it.
    let keep_open = (outputs.slots.clone(), outputs.publication.clone());
    service.spawn("monitor", Monitor::new(config, inputs, outputs, health).run());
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
            Some(name) => uninstall::is_uninstalled(&publisher.client, name).await,
            None => false,
        };
        let last = publisher.wanted.borrow().clone().filter(|last| !last.inventory.cards.is_empty());
        if let Some(last) = last {
            publisher.write(&if uninstalled { Publication::default() } else { last.closed() }).await;
            sweeper.files.await_admissions().await;
        }
        let _ = closed.send(());
        anyhow::Ok(uninstalled)
    };
    let (uninstalled, ()) = tokio::try_join!(publishing, registration.run(async { _ = on_close.await }))?;
    if uninstalled {
        sweeper.remove_everything().await;
    } else if !sweeper.files.plan.borrow().minors.is_empty() {
        // The containers that were just admitted must not depend on the next agent's release.
        tokio::task::block_in_place(|| sweeper.files.repair())?;
    }
    Ok(())
}
