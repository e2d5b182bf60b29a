//! The node's pods, and the deleted ones whose containers still run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use aliquot_service::watch_backoff;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::MissedTickBehavior;
use tracing::warn;

use super::PodInfo;
use crate::host;
use crate::monitor::owner;
use crate::report::Owner;

/// Keeps the memory that a list takes small.
const PAGE_SIZE: u32 = 20;
const ACKNOWLEDGE_EVERY: Duration = Duration::from_secs(60);
const LOOK_FOR_PROCESSES_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Pods {
    by_uid: BTreeMap<String, Arc<PodInfo>>,
    /// No deletion of a running GPU pod up to this resource version has been missed.
    pub deletions_seen: u64,
    /// The version at which any GPU pod was last deleted.
    last_deletion: u64,
}

impl Pods {
    pub fn get(&self, uid: &str) -> Option<&Arc<PodInfo>> {
        self.by_uid.get(uid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.by_uid.values()
    }

    fn insert(&mut self, pod: PodInfo) {
        self.by_uid.insert(pod.uid.clone(), Arc::new(pod));
    }

    /// A pod that was deleted by force leaves the API before kubelet has stopped it.
    fn delete(&mut self, pod: PodInfo, version: u64) {
        let is_granted = pod.containers.iter().any(|container| container.grant.is_some());
        if is_granted {
            self.last_deletion = self.last_deletion.max(version);
        }
        if pod.ended {
            self.by_uid.remove(&pod.uid);
            return;
        }
        if is_granted {
            self.acknowledge_deletions();
        }
        self.insert(PodInfo { deleted: true, terminating: true, ..pod });
    }

    fn acknowledge_deletions(&mut self) {
        self.deletions_seen = self.deletions_seen.max(self.last_deletion);
    }

    /// `listed` is no older than `version`.
    fn replace_with(&mut self, listed: Self, version: u64) {
        let earlier = std::mem::replace(&mut self.by_uid, listed.by_uid);
        for (uid, pod) in earlier {
            if self.get(&uid).is_none() {
                self.delete(Arc::unwrap_or_clone(pod), version);
            }
        }
        self.deletions_seen = self.deletions_seen.max(version);
    }

    fn forget_deleted_but(&mut self, with_processes: &BTreeSet<String>) {
        self.by_uid.retain(|uid, pod| !pod.deleted || with_processes.contains(uid));
    }
}

impl FromIterator<PodInfo> for Pods {
    fn from_iter<I: IntoIterator<Item = PodInfo>>(all: I) -> Self {
        let mut pods = Self::default();
        all.into_iter().for_each(|pod| pods.insert(pod));
        pods
    }
}

/// The value is `None` until the first full list.
pub async fn follow_pods(
    client: Client,
    node: String,
    pods: watch::Sender<Option<Pods>>,
) -> anyhow::Result<()> {
    tokio::select! {
        () = apply_events(client, &node, &pods) => {}
        () = forget_stopped(&pods) => {}
        () = acknowledge_in_batches(&pods) => {}
    }
    Ok(())
}

async fn apply_events(client: Client, node: &str, pods: &watch::Sender<Option<Pods>>) {
    let api = Api::<Pod>::all(client);
    let config = watcher::Config::default().fields(&on_node(node)).page_size(PAGE_SIZE);
    let mut events = watcher(api.clone(), config).backoff(watch_backoff()).boxed();
    let (mut listed, mut list_version) = (Pods::default(), 0);
    let change = |change: &dyn Fn(&mut Pods)| pods.send_modify(|pods| pods.iter_mut().for_each(change));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => (listed, list_version) = (Pods::default(), present_version(&api, node).await),
            Ok(Event::InitApply(pod)) => listed.insert(PodInfo::from(&pod)),
            Ok(Event::InitDone) => {
                let listed = std::mem::take(&mut listed);
                pods.send_modify(|pods| pods.get_or_insert_default().replace_with(listed, list_version));
            }
            Ok(Event::Apply(pod)) => change(&|pods| pods.insert(PodInfo::from(&pod))),
            Ok(Event::Delete(pod)) => {
                change(&|pods| pods.delete(PodInfo::from(&pod), number(pod.resource_version())));
            }
            Err(error) => warn!(%error, "cannot watch the node's pods"),
        }
    }
}

/// The watcher does not tell the version of its list, which is about to start and will be no older than this.
async fn present_version(api: &Api<Pod>, node: &str) -> u64 {
    loop {
        match api.list_metadata(&ListParams::default().fields(&on_node(node)).limit(1)).await {
            Ok(list) => return number(list.metadata.resource_version),
            Err(error) => warn!(%error, "cannot list the node's pods"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// A scheduler whose watch was broken cannot tell the usual end of a pod from a deletion by force, and waits
/// for the node's word on both. That costs a write, so it is given seldom.
async fn acknowledge_in_batches(pods: &watch::Sender<Option<Pods>>) {
    loop {
        tokio::time::sleep(ACKNOWLEDGE_EVERY).await;
        pods.send_modify(|pods| pods.iter_mut().for_each(Pods::acknowledge_deletions));
    }
}

async fn forget_stopped(pods: &watch::Sender<Option<Pods>>) {
    let mut rounds = tokio::time::interval(LOOK_FOR_PROCESSES_EVERY);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let deleted: BTreeSet<_> = pods
            .borrow()
            .iter()
            .flat_map(Pods::iter)
            .filter(|pod| pod.deleted)
            .map(|pod| pod.uid.clone())
            .collect();
        if deleted.is_empty() {
            continue;
        }
        let pod_of = |pid| match owner::of_process(pid, |uid| deleted.contains(uid)) {
            Owner::Pod { pod_uid, .. } => Some(pod_uid),
            Owner::Host | Owner::Unknown => None,
        };
        let running = block_in_place(|| host::pids().filter_map(pod_of).collect());
        pods.send_modify(|pods| pods.iter_mut().for_each(|pods| pods.forget_deleted_but(&running)));
    }
}

/// Asks the API server now, where acting on a watch that lags would do harm.
pub async fn list_pods(client: &Client, node: &str) -> kube::Result<Pods> {
    let api = Api::<Pod>::all(client.clone());
    let mut params = ListParams::default().fields(&on_node(node)).limit(PAGE_SIZE);
    let mut pods = Pods::default();
    loop {
        let page = api.list(&params).await?;
        page.items.iter().for_each(|pod| pods.insert(pod.into()));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(pods);
        }
    }
}

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

fn number(resource_version: Option<String>) -> u64 {
    resource_version.and_then(|text| text.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::ContainerInfo;

    fn pod(uid: &str, ended: bool) -> PodInfo {
        let containers = vec![ContainerInfo { grant: Some(Box::default()), ..ContainerInfo::default() }];
        PodInfo { uid: uid.into(), ended, containers, ..PodInfo::default() }
    }

    fn uids(pods: &Pods) -> Vec<&str> {
        pods.iter().map(|pod| pod.uid.as_str()).collect()
    }

    #[test]
    fn a_deleted_pod_stays_until_it_has_no_process() {
        let mut pods = Pods::from_iter([pod("done", true), pod("forced", false), pod("missed", false)]);
        pods.delete(pod("done", true), 7);
        assert_eq!(pods.deletions_seen, 0, "the usual end of a pod costs no write of its own");
        pods.acknowledge_deletions();
        assert_eq!(pods.deletions_seen, 7);
        pods.delete(pod("forced", false), 8);
        assert_eq!(pods.deletions_seen, 8);
        pods.replace_with(Pods::from_iter([pod("new", false)]), 20);
        assert_eq!((uids(&pods), pods.deletions_seen), (vec!["forced", "missed", "new"], 20));
        pods.forget_deleted_but(&["missed".into()].into());
        assert_eq!(uids(&pods), ["missed", "new"]);
    }
}
