//! What decisions need to know of the cluster: each namespace's LimitRanges, and the nodes' cards.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::mem;
use std::pin::pin;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use aliquot_model::{Card, Inventory};
use aliquot_placement::{self as placement, Host};
use aliquot_service::{Readiness, watch_backoff};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, Node};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

#[derive(Default)]
pub struct Cache {
    limit_ranges: Listed<Vec<LimitRangeItem>>,
    nodes: Listed<placement::Node>,
}

/// The cache that the watches write and the reviews read.
#[derive(Clone, Default)]
pub struct SharedCache(Arc<RwLock<Cache>>);

/// What is kept of each object of a kind, by namespace and name. A new list takes effect once it is whole.
struct Listed<T> {
    current: BTreeMap<(String, String), T>,
    incoming: BTreeMap<(String, String), T>,
}

impl Cache {
    pub fn on_limit_range(&mut self, event: Event<LimitRange>) {
        self.limit_ranges.on_event(event, |range| Some(range.spec?.limits));
    }

    pub fn on_node(&mut self, event: Event<PartialObjectMeta<Node>>) {
        self.nodes.on_event(event, |node| {
            let cards = Inventory::of_node(node.annotations())?.ok()?.cards;
            let (adopted, leaving) = Default::default();
            let at_its_best = |card| Card { healthy: true, outside_mib: 0, adopted, leaving, ..card };
            (!cards.is_empty())
                .then(|| placement::Node::new(cards.into_iter().map(at_its_best), Host::default()))
        });
    }

    /// The entries of all the LimitRanges of a namespace.
    pub(crate) fn limit_ranges(&self, namespace: &str) -> Vec<&LimitRangeItem> {
        let from_here = self.limit_ranges.current.range((namespace.to_owned(), String::new())..);
        from_here.take_while(|((other, _), _)| other == namespace).flat_map(|(_, items)| items).collect()
    }

    /// The nodes that have cards, as if each card were empty and healthy.
    pub(crate) fn empty_nodes(&self) -> impl Iterator<Item = (&str, &placement::Node)> {
        self.nodes.current.iter().map(|((_, name), node)| (name.as_str(), node))
    }
}

impl SharedCache {
    pub fn read(&self) -> RwLockReadGuard<'_, Cache> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Cache> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Applies every event of one kind. `listed` is met when the first list is whole.
    pub(crate) async fn follow<K>(
        self,
        client: Client,
        listed: Readiness,
        apply: fn(&mut Cache, Event<K>),
    ) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let mut events =
            pin!(watcher(Api::<K>::all(client), watcher::Config::default()).backoff(watch_backoff()));
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let ends_list = matches!(event, Event::InitDone);
                    apply(&mut self.write(), event);
                    if ends_list {
                        listed.set(true);
                    }
                }
                Err(error) => warn!(kind = %K::plural(&()), %error, "cannot watch"),
            }
        }
        anyhow::bail!("the watch of {} has ended", K::plural(&()))
    }
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { current: BTreeMap::new(), incoming: BTreeMap::new() }
    }
}

impl<T> Listed<T> {
    /// `keep` gives `None` for an object that is of no interest.
    fn on_event<K: Resource>(&mut self, event: Event<K>, keep: impl Fn(K) -> Option<T>) {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let (all, key, kept) = match event {
            Event::Init => return self.incoming.clear(),
            Event::InitDone => {
                self.current = mem::take(&mut self.incoming);
                return;
            }
            Event::InitApply(object) => (&mut self.incoming, key(&object), keep(object)),
            Event::Apply(object) => (&mut self.current, key(&object), keep(object)),
            Event::Delete(object) => (&mut self.current, key(&object), None),
        };
        match kept {
            Some(kept) => all.insert(key, kept),
            None => all.remove(&key),
        };
    }
}
