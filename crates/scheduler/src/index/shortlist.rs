//! Narrows kube-scheduler's candidates to the best node of each kind.

use std::collections::hash_map::Entry;

use aliquot_placement::{Cost, Demand, Placement, fits, place};
use foldhash::HashMap;

use super::Index;
use super::traits::Concerns;

/// Scoring takes most of a filter's time, and the best of this many nodes is hardly worse than the best of
/// all. Past them, a node is only asked whether the pod fits, and only if no node of its kind has room.
pub(super) const MOST_SCORED: usize = 1000;
/// The cost of such a node.
pub(super) const UNSCORED: Cost = Cost::MAX;

pub(super) struct Shortlist<'a> {
    /// `None` if no node has room.
    pub best: Option<(&'a str, Placement)>,
    pub best_of_kind: Vec<(Cost, &'a str)>,
}

impl Index {
    pub(super) fn shortlist<'a>(
        &mut self,
        demand: &Demand,
        concerns: &Concerns,
        nodes: &[&'a str],
    ) -> Shortlist<'a> {
        let mut list = Shortlist { best: None, best_of_kind: Vec::new() };
        let (mut kinds, mut scored) = (HashMap::default(), 0);
        let start = self.next_start.checked_rem(nodes.len()).unwrap_or(0);
        for at in (start..nodes.len()).chain(0..start) {
            let name = nodes[at];
            let Some(node) = self.books.node(name) else { continue };
            let kind = kinds.entry(node.traits.kind(concerns));
            if scored == MOST_SCORED {
                if let Entry::Vacant(kind) = kind
                    && fits(&node.state, demand)
                {
                    kind.insert(list.best_of_kind.len());
                    list.best_of_kind.push((UNSCORED, name));
                }
                continue;
            }
            let Some(found) = place(&node.state, demand, &mut *self.scorer) else { continue };
            (scored, self.next_start) = (scored + 1, at + 1);
            // The name breaks ties, since kube-scheduler lists the nodes in no fixed order.
            let rank = (found.cost, name);
            let position = *kind.or_insert(list.best_of_kind.len());
            match list.best_of_kind.get_mut(position) {
                Some(of_kind) => *of_kind = rank.min(*of_kind),
                None => list.best_of_kind.push(rank),
            }
            if list.best.as_ref().is_none_or(|(leader, lead)| rank < (lead.cost, *leader)) {
                list.best = Some((name, found));
            }
        }
        list
    }
}
