//! What the agent knows from the API server, and what it tells it.

pub mod evict;
mod pod;
pub mod publish;

use std::collections::BTreeMap;
use std::sync::Arc;

use aliquot_model::Annotations;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, ObjectReference, Pod};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
pub use pod::{ContainerInfo, PodInfo};
use tokio::sync::watch;
use tracing::warn;

/// Keeps the memory that a list takes small.
const PAGE_SIZE: u32 = 20;

/// The node's pods, by UID.
pub type Pods = BTreeMap<String, Arc<PodInfo>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeInfo {
    pub labels: Annotations,
    /// The annotations that the agent writes, as they stand.
    pub published: Annotations,
}

pub fn node_reference(name: &str) -> ObjectReference {
    // `kubectl describe node` finds events whose UID is the node's name, which is how kubelet posts them.
    let name = Some(name.to_string());
    ObjectReference { kind: Some("Node".into()), uid: name.clone(), name, ..ObjectReference::default() }
}

/// The value is `None` until the first answer.
pub async fn follow_node(
    client: Client,
    name: String,
    node: watch::Sender<Option<NodeInfo>>,
) -> anyhow::Result<()> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut nodes = watcher(Api::<PartialObjectMeta<Node>>::all(client), config)
        .default_backoff()
        .applied_objects()
        .boxed();
    while let Some(next) = nodes.next().await {
        match next {
            Ok(object) => drop(node.send_replace(Some(object.into()))),
            Err(error) => warn!(%error, "cannot watch the node"),
        }
    }
    Ok(())
}

impl From<PartialObjectMeta<Node>> for NodeInfo {
    fn from(node: PartialObjectMeta<Node>) -> Self {
        let mut published = node.metadata.annotations.unwrap_or_default();
        published.retain(|key, _| publish::KEYS.contains(&key.as_str()));
        Self { labels: node.metadata.labels.unwrap_or_default(), published }
    }
}

/// The value is `None` until the first full list.
pub async fn follow_pods(
    client: Client,
    node: String,
    pods: watch::Sender<Option<Pods>>,
) -> anyhow::Result<()> {
    let config = watcher::Config::default().fields(&on_node(&node)).page_size(PAGE_SIZE);
    let mut events = watcher(Api::<Pod>::all(client), config).default_backoff().boxed();
    let mut listed = Pods::new();
    let change = |change: &dyn Fn(&mut Pods)| pods.send_modify(|pods| pods.iter_mut().for_each(change));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => listed.extend([entry(&pod)]),
            Ok(Event::InitDone) => drop(pods.send_replace(Some(std::mem::take(&mut listed)))),
            Ok(Event::Apply(pod)) => change(&|pods| pods.extend([entry(&pod)])),
            Ok(Event::Delete(pod)) => change(&|pods| drop(pods.remove(&entry(&pod).0))),
            Err(error) => warn!(%error, "cannot watch the node's pods"),
        }
    }
    Ok(())
}

/// Asks the API server now, where acting on a watch that lags would do harm.
pub async fn list_pods(client: &Client, node: &str) -> kube::Result<Pods> {
    let api = Api::<Pod>::all(client.clone());
    let mut params = kube::api::ListParams::default().fields(&on_node(node)).limit(PAGE_SIZE);
    let mut pods = Pods::new();
    loop {
        let page = api.list(&params).await?;
        pods.extend(page.items.iter().map(entry));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(pods);
        }
    }
}

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

fn entry(pod: &Pod) -> (String, Arc<PodInfo>) {
    let info = PodInfo::from(pod);
    (info.uid.clone(), Arc::new(info))
}
