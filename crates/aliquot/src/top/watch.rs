//! The pods that hold or wait for cards. `--watch` follows them, and does not list them at each refresh.

use std::collections::BTreeMap;
use std::time::Duration;

use aliquot_model::ResourceNames;
use aliquot_scheduler::explain;
use aliquot_service::watch_backoff;
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use crate::errors::one_line;
use crate::pods::{self, GrantedPod};

#[derive(Clone, Debug, Serialize)]
pub struct WaitingPod {
    pub namespace: String,
    pub pod: String,
    pub request: String,
    pub since: Timestamp,
    /// What kube-scheduler last said.
    pub reason: Option<String>,
}

enum GpuPod {
    Granted(GrantedPod),
    Waiting(WaitingPod),
}

type ByName = BTreeMap<(Option<String>, String), GpuPod>;

pub struct GpuPods {
    events: BoxStream<'static, watcher::Result<Event<Pod>>>,
    names: ResourceNames,
    known: ByName,
    listing: ByName,
}

impl GpuPods {
    /// Once, which is quicker. There is nothing to follow afterwards.
    pub async fn list(
        client: &Client,
        namespace: Option<&str>,
        names: ResourceNames,
    ) -> anyhow::Result<Self> {
        let mut known = ByName::new();
        let add = |pod: &Pod| {
            known.extend(GpuPod::of(pod, &names).map(|found| (key(pod), found)));
            Ok(())
        };
        pods::list(client, namespace, add).await?;
        Ok(Self { events: futures::stream::pending().boxed(), names, known, listing: ByName::new() })
    }

    pub async fn watch(api: Api<Pod>, names: ResourceNames) -> anyhow::Result<Self> {
        let events = watcher(api, watcher::Config::default().fields(pods::UNFINISHED))
            .backoff(watch_backoff())
            .boxed();
        let mut pods = Self { events, names, known: ByName::new(), listing: ByName::new() };
        while let Some(event) = pods.events.next().await.transpose()? {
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
                    Err(error) => eprintln!("aliquot: cannot watch the pods: {}", one_line(&error)),
                }
            }
        };
        let _ = tokio::time::timeout(time, follow).await;
    }

    pub fn granted(&self) -> impl Iterator<Item = &GrantedPod> {
        self.known.values().filter_map(|pod| if let GpuPod::Granted(pod) = pod { Some(pod) } else { None })
    }

    pub fn waiting(&self) -> impl Iterator<Item = &WaitingPod> {
        self.known.values().filter_map(|pod| if let GpuPod::Waiting(pod) = pod { Some(pod) } else { None })
    }

    fn apply(&mut self, event: Event<Pod>) {
        let entry = |pod: &Pod| Some((key(pod), GpuPod::of(pod, &self.names)?));
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(pod) => self.listing.extend(entry(&pod)),
            Event::InitDone => self.known = std::mem::take(&mut self.listing),
            Event::Apply(pod) => {
                self.known.remove(&key(&pod));
                self.known.extend(entry(&pod));
            }
            Event::Delete(pod) => drop(self.known.remove(&key(&pod))),
        }
    }
}

fn key(pod: &Pod) -> (Option<String>, String) {
    (pod.namespace(), pod.name_any())
}

impl GpuPod {
    fn of(pod: &Pod, names: &ResourceNames) -> Option<Self> {
        if pods::node_of(pod).is_some() {
            return GrantedPod::of(pod).map(Self::Granted);
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return None;
        }
        Some(Self::Waiting(WaitingPod {
            request: explain::request(pod, names).ok()??.to_string(),
            namespace: pod.namespace()?,
            pod: pod.name_any(),
            since: pod.creation_timestamp()?.0,
            reason: explain::last_word(pod).map(without_preemption),
        }))
    }
}

/// kube-scheduler ends its message with what its own ways of making room came to. They free no cards.
fn without_preemption(message: &str) -> String {
    let end =
        [" no new claims to deallocate", " preemption: "].iter().filter_map(|tail| message.find(tail)).min();
    message[..end.unwrap_or(message.len())].into()
}
