//! The pods that hold grants. `--watch` follows them, and does not list the cluster at each refresh.

use std::collections::BTreeMap;
use std::time::Duration;

use aliquot_model::{ContainerKind, Grant, PodView, grants, shrinking};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};

use crate::cluster;

const BOUND_AND_ALIVE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub struct GrantedPod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub node: String,
    /// In the order in which they start.
    pub containers: Vec<GrantedContainer>,
}

pub struct GrantedContainer {
    pub name: String,
    pub kind: ContainerKind,
    pub grant: Grant,
    /// What stays booked while it shrinks, or 0.
    pub booked_mib: u32,
}

impl GrantedPod {
    pub fn of(pod: &Pod) -> Option<Self> {
        let annotation = |prefix, name| pod.annotations().get(&format!("{prefix}{name}"));
        let containers = PodView::from(pod).containers.into_iter().filter_map(|container| {
            Some(GrantedContainer {
                name: container.name.into(),
                kind: container.kind,
                grant: annotation(grants::GRANT, container.name)?.parse().ok()?,
                booked_mib: annotation(shrinking::BOOKED, container.name)
                    .and_then(|mib| mib.parse().ok())
                    .unwrap_or(0),
            })
        });
        let containers = Some(containers.collect::<Vec<_>>()).filter(|containers| !containers.is_empty())?;
        let node = pod.spec.as_ref()?.node_name.clone()?;
        Some(Self { uid: pod.uid()?, namespace: pod.namespace()?, name: pod.name_any(), node, containers })
    }
}

type ByName = BTreeMap<(Option<String>, String), GrantedPod>;

pub struct GrantedPods {
    events: BoxStream<'static, watcher::Result<Event<Pod>>>,
    known: ByName,
    listing: ByName,
}

impl GrantedPods {
    pub async fn list(client: &Client) -> anyhow::Result<Self> {
        let config = watcher::Config::default().fields(BOUND_AND_ALIVE);
        let events = watcher(Api::all(client.clone()), config).default_backoff().boxed();
        let mut pods = Self { events, known: ByName::new(), listing: ByName::new() };
        while let Some(event) = pods.events.next().await {
            let event = event.map_err(|error| anyhow::anyhow!(describe(&error)))?;
            let done = matches!(event, Event::InitDone);
            pods.apply(event);
            if done {
                break;
            }
        }
        Ok(pods)
    }

    pub async fn follow_for(&mut self, time: Duration) {
        let follow = async {
            while let Some(event) = self.events.next().await {
                match event {
                    Ok(event) => self.apply(event),
                    Err(error) => eprintln!("aliquot: cannot watch the pods: {}", describe(&error)),
                }
            }
        };
        let _ = tokio::time::timeout(time, follow).await;
    }

    pub fn iter(&self) -> impl Iterator<Item = &GrantedPod> {
        self.known.values()
    }

    fn apply(&mut self, event: Event<Pod>) {
        let key = |pod: &Pod| (pod.namespace(), pod.name_any());
        let entry = |pod: &Pod| Some((key(pod), GrantedPod::of(pod)?));
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(pod) => self.listing.extend(entry(&pod)),
            Event::InitDone => self.known = std::mem::take(&mut self.listing),
            Event::Apply(pod) => self.known.extend(entry(&pod)),
            Event::Delete(pod) => drop(self.known.remove(&key(&pod))),
        }
    }
}

fn describe(error: &watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => {
            cluster::describe(error)
        }
        error => error.to_string(),
    }
}
