//! Finds the refused pods that kube-scheduler should try again.
//!
//! kube-scheduler does so itself when a pod or node changes. But it may do so before the index has seen
//! the change, and some room comes with no such change.

use std::cmp::Reverse;
use std::collections::HashMap;

use aliquot_placement::{Allowance, Demand, Node, fits};

use super::cache::Cache;
use super::reservations::{Reservations, Step};
use super::{NodeName, Uid};

/// The most pods that are requeued in one round. Each is an API write, and the first few usually take the room.
const MOST_REQUEUED: usize = 32;

#[derive(Default)]
pub(super) struct Requeuer {
    /// The nodes to look at in the next round, and the generation in which each gained room.
    freed: HashMap<NodeName, u64>,
}

impl Requeuer {
    /// The nodes that gained room lately.
    pub fn freed_nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.freed.keys()
    }

    /// The pods to requeue in this round. Room that is `newly_freed` counts only from the next one, since
    /// kube-scheduler nearly always finds it by then.
    pub fn round(
        &mut self,
        newly_freed: HashMap<NodeName, u64>,
        retry_preemptors: bool,
        cache: &Cache,
        reservations: &Reservations,
        allowance_of: impl Fn(&str) -> Allowance,
    ) -> Vec<Uid> {
        let mut pods = self.refused_that_fit(retry_preemptors, cache, reservations, allowance_of);
        if pods.len() <= MOST_REQUEUED {
            self.freed = newly_freed;
            return pods;
        }
        pods.sort_by_cached_key(|uid| Reverse(cache.pod(uid).map(|entry| entry.priority)));
        pods.truncate(MOST_REQUEUED);
        // This round's nodes are kept for the pods that were left out.
        self.freed.extend(newly_freed);
        pods
    }

    fn refused_that_fit(
        &self,
        retry_preemptors: bool,
        cache: &Cache,
        reservations: &Reservations,
        allowance_of: impl Fn(&str) -> Allowance,
    ) -> Vec<Uid> {
        let freed: Vec<_> = self
            .freed
            .iter()
            .filter_map(|(name, &freed_in)| Some((&cache.node(name)?.state, freed_in)))
            .collect();
        let mut pods = Vec::new();
        for (uid, waiting) in reservations.iter() {
            let Step::Refused { generation, allowance: before, outranks_some } = waiting.step else {
                continue;
            };
            let Some(entry) = cache.pod(uid) else { continue };
            let allowance = allowance_of(uid);
            let demand = Demand { request: &waiting.request, host: entry.host, allowance };
            let has_room = |&(node, freed_in): &(&Node, u64)| {
                freed_in > generation && node.host_free().holds(entry.host) && fits(node, &demand)
            };
            if (outranks_some && retry_preemptors)
                || (waiting.short_of_quota && allowance.has_grown_since(&before))
                || freed.iter().any(has_room)
            {
                pods.push(uid.clone());
            }
        }
        pods
    }
}
