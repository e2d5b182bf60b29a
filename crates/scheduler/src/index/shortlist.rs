//! Narrows kube-scheduler's candidates to the best node of each kind.

use std::collections::hash_map::Entry;

use aliquot_placement::{Cost, Demand, fits, place};
use foldhash::HashMap;

use super::Index;
use super::traits::Concerns;

/// Scoring takes most of a filter's time, and the best of this many nodes is hardly worse than the best of
/// all. Past them, a node is only asked whether the pod fits, and only if no node of its kind has room.
pub(super) const MOST_SCORED: usize = 1000;
/// The cost of such a node.
pub(super) const UNSCORED: Cost = Cost::MAX;

impl Index {
    /// Empty if no node has room.
    pub(super) fn shortlist<'a>(
        &mut self,
        demand: &Demand,
        concerns: &Concerns,
        nodes: &[&'a str],
    ) -> Vec<(Cost, &'a str)> {
        let (mut best_of_kind, costs) = (Vec::new(), self.quotes.of(demand, self.scorer.edition()));
        // The time goes to cache misses, which overlap only in short loops.
        let entries: Vec<_> = nodes.iter().map(|name| self.books.node(name)).collect();
        let kind_of: Vec<_> =
            entries.iter().map(|node| node.map_or(0, |node| node.traits.kind(concerns))).collect();
        let (mut kinds, mut scored) = (HashMap::default(), 0);
        let start = self.next_start.checked_rem(nodes.len()).unwrap_or(0);
        for at in (start..nodes.len()).chain(0..start) {
            let (name, Some(node)) = (nodes[at], entries[at]) else { continue };
            let kind = kinds.entry(kind_of[at]);
            if scored == MOST_SCORED {
                if let Entry::Vacant(kind) = kind
                    && fits(&node.state, demand)
                {
                    kind.insert(best_of_kind.len());
                    best_of_kind.push((UNSCORED, name));
                }
                continue;
            }
            let score = || place(&node.state, demand, &mut *self.scorer).map(|found| found.cost);
            let Some(cost) = *costs.entry(node.state.stamp()).or_insert_with(score) else { continue };
            (scored, self.next_start) = (scored + 1, at + 1);
            // The name breaks ties, since kube-scheduler lists the nodes in no fixed order.
            let rank = (cost, name);
            let position = *kind.or_insert(best_of_kind.len());
            match best_of_kind.get_mut(position) {
                Some(of_kind) => *of_kind = rank.min(*of_kind),
                None => best_of_kind.push(rank),
            }
        }
        best_of_kind
    }
}
