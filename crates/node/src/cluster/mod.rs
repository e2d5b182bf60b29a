//! What the agent knows from the API server, and what it tells it.

pub mod evict;
mod pod;
mod pods;
pub mod publish;
pub mod settings;

use aliquot_model::Annotations;
use aliquot_service::watch_backoff;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client};
pub use pod::{ContainerInfo, PodInfo};
pub use pods::{Pods, follow_pods, list_pods};
use tokio::sync::watch;
use tracing::warn;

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
        .backoff(watch_backoff())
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
