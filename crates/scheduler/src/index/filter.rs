//! The filter and prioritize verbs.
//!
//! kube-scheduler is offered the best node of each equivalence class: the nodes that the pod's preferences
//! cannot tell apart.
//!
//! It filters the next pod before the last one's bind arrives. For most pods there is one class, so the
//! choice is made and the room is booked at once. For the rest, the caller holds the next filter while
//! [`Index::is_undecided`].

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use aliquot_model::PodRequest;
use aliquot_placement::{Demand, Placement, UnschedulableReason};

use super::cache::{Booking, PodEntry};
use super::ranker::{Shortlist, scores};
use super::reservations::Step;
use super::{Basis, Eviction, FilterReason, Index, Uid};
use crate::objects::Pod;

#[derive(Debug, PartialEq, Eq)]
pub enum FilterResult<'a> {
    Fits(Vec<&'a str>),
    Refused(Refusal),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Empty if the pod was refused before its request was read.
    pub request: Arc<PodRequest>,
    pub reason: FilterReason,
    /// The reason differs from the last one that the pod was given.
    pub is_news: bool,
    /// The pods that must now be evicted for it.
    pub evictions: Vec<Eviction>,
}

impl FilterResult<'_> {
    fn refused(reason: FilterReason) -> Self {
        Self::Refused(Refusal { request: Arc::default(), reason, is_news: true, evictions: Vec::new() })
    }
}

impl Index {
    /// Whether kube-scheduler has chosen a node for a pod other than this one, and not yet said which.
    pub fn is_undecided(&self, pod: &Pod) -> bool {
        self.reservations.undecided.as_deref().is_some_and(|uid| uid != pod.uid())
    }

    pub fn filter<'a>(&mut self, pod: &Pod, nodes: &[&'a str], now: Instant) -> FilterResult<'a> {
        self.reservations.undecided = None;
        if let Some(node) = self.reservations.committed_node(pod.uid(), &self.cache) {
            return match nodes.iter().find(|&&name| *name == **node) {
                Some(&name) => FilterResult::Fits(vec![name]),
                None => FilterResult::refused(FilterReason::BindingSent { node: node.clone() }),
            };
        }
        let (uid, request) = match self.admit(pod) {
            Ok(admitted) => admitted,
            Err(reason) => return FilterResult::refused(reason),
        };
        match self.admit_member(pod, &request, now) {
            Ok(true) => return self.filter_for_gang(&uid, request, nodes, now),
            Ok(false) => {}
            Err(error) => return FilterResult::refused(FilterReason::BadRequest(error)),
        }
        self.moves.claim(pod, &uid, nodes, &self.cache);
        let holds = self.holds_against(&uid, now);
        let had = self.cache.booking(&uid).cloned();
        self.cache.release(&uid);
        let demand = Demand { request: &request, host: pod.host(), allowance: self.allowance(&uid) };
        if let Some(node) = self.reserve_kept_room(&uid, &demand, nodes, now) {
            return FilterResult::Fits(vec![node]);
        }
        let outcome = self.around(&holds, |index| {
            let open = index.clear_of_held_hosts(&holds, &demand, nodes);
            match index.offer(pod, &uid, &demand, &open, now) {
                Some(offered) => Ok(offered),
                // A pod with no GPU is steered away from the CPU and memory that cards need, but never refused.
                None if request.containers.is_empty() => {
                    index.reservations.set_step(&uid, Step::Queued);
                    Ok(nodes.to_vec())
                }
                None => Err(index.wait_or_preempt(pod, &demand, &open, had, now)),
            }
        });
        self.end_hold_if_booked(&uid);
        let evictions = match outcome {
            Ok(offered) => return FilterResult::Fits(offered),
            Err(evictions) => evictions,
        };
        let reason = self.reason_for(&uid, &request, &demand, nodes, &holds);
        let is_news = self.reservations.note_reason(&uid, &reason);
        FilterResult::Refused(Refusal { request, reason, is_news, evictions })
    }

    fn filter_for_gang<'a>(
        &mut self,
        uid: &Uid,
        request: Arc<PodRequest>,
        nodes: &[&'a str],
        now: Instant,
    ) -> FilterResult<'a> {
        let reason = match self.filter_member(uid, nodes, now) {
            Ok(node) => return FilterResult::Fits(vec![node]),
            Err(reason) => FilterReason::Gang(reason),
        };
        // A pod that was placed alone may have come to be a member since.
        self.cache.release(uid);
        self.mark_refused(uid);
        let is_news = self.reservations.note_reason(uid, &reason);
        FilterResult::Refused(Refusal { request, reason, is_news, evictions: Vec::new() })
    }

    /// The nodes for kube-scheduler to choose from. If there is only one, the room is booked.
    fn offer<'a>(
        &mut self,
        pod: &Pod,
        uid: &Uid,
        demand: &Demand,
        nodes: &[&'a str],
        now: Instant,
    ) -> Option<Vec<&'a str>> {
        let Shortlist { best_of_class, scored } =
            self.ranker.shortlist(demand, &self.cache.topology_keys(pod), nodes, &self.cache.nodes);
        if best_of_class.len() > 1 {
            self.ranker.remember_offer(&best_of_class);
            self.reservations.set_step(uid, Step::Queued);
            self.reservations.undecided = Some(uid.clone());
            return Some(best_of_class.into_iter().map(|(_, name)| name).collect());
        }
        let &(_, name) = best_of_class.first()?;
        let placement = self.ranker.place(self.cache.node(name)?, demand)?;
        self.reserve(uid, name, demand, &placement, Basis::BestOf { nodes: scored }, now);
        Some(vec![name])
    }

    /// Books a placement on a known node until the pod's bind arrives.
    pub(super) fn reserve(
        &mut self,
        uid: &str,
        node: &str,
        demand: &Demand,
        placement: &Placement,
        basis: Basis,
        now: Instant,
    ) {
        let Some(node) = self.cache.node(node) else { return };
        let grants = self.settings.grants(self.cache.pod(uid), node, demand, placement);
        let booking = Booking::of(node, demand, placement);
        self.reservations.reserve(uid, booking, grants, &mut self.cache, now);
        self.reservations.note_basis(uid, basis);
    }

    /// Scores the nodes from 1 to 10. Those that are left out have 0.
    pub fn prioritize<'a>(&mut self, pod: &Pod, nodes: &[&'a str]) -> Vec<(&'a str, u32)> {
        if self.reservations.undecided.as_deref() == Some(pod.uid())
            && let Some(costs) = self.ranker.offered_costs(nodes)
        {
            return scores(costs);
        }
        let Ok(request) = pod.request(&self.settings.names).map(Option::unwrap_or_default) else {
            return Vec::new();
        };
        let demand = Demand { request: &request, host: pod.host(), allowance: self.allowance(pod.uid()) };
        let cost = |&name: &&'a str| Some((self.ranker.place(self.cache.node(name)?, &demand)?.cost, name));
        scores(nodes.iter().filter_map(cost).collect())
    }

    /// Records an unbound pod that kube-scheduler asks about.
    pub(super) fn admit(&mut self, pod: &Pod) -> Result<(Uid, Arc<PodRequest>), FilterReason> {
        if self.reservations.is_deleted(pod.uid()) {
            return Err(FilterReason::Deleted);
        }
        let request = pod.request(&self.settings.names).map_err(FilterReason::BadRequest)?;
        let request = Arc::new(request.unwrap_or_default());
        let uid = self.cache.upsert_pod(pod);
        let is_new = self.reservations.upsert(&uid, request.clone());
        if is_new {
            self.ranker.observe(&Demand::new(&request, pod.host()));
        }
        Ok((uid, request))
    }

    /// Handles a pod that fits nowhere. If it still waits for victims, it gets back the room that it `had`.
    /// Otherwise it preempts if it may.
    fn wait_or_preempt(
        &mut self,
        pod: &Pod,
        demand: &Demand,
        nodes: &[&str],
        had: Option<Booking>,
        now: Instant,
    ) -> Vec<Eviction> {
        let uid = pod.uid();
        if self.reservations.victims_left(uid, &self.cache) > 0 {
            if let Some(booking) = had {
                self.cache.book(uid, booking);
            }
            return Vec::new();
        }
        let outranks_some = self.settings.preemption
            && pod.may_preempt()
            && self.cache.nodes.has_tenant_below(pod.spec.priority);
        let generation = self.cache.nodes.generation();
        self.reservations
            .set_step(uid, Step::Refused { generation, allowance: demand.allowance, outranks_some });
        if outranks_some { self.preempt(pod, demand, nodes, now) } else { Vec::new() }
    }

    /// Why the pod gets no node now: its victims, a hold, or else what is short on the node that comes closest.
    fn reason_for(
        &self,
        uid: &str,
        request: &Arc<PodRequest>,
        demand: &Demand,
        nodes: &[&str],
        holds: &[Booking],
    ) -> FilterReason {
        if let Some(booking) = self.cache.booking(uid) {
            let victims = self.reservations.victims_left(uid, &self.cache);
            return FilterReason::AwaitingVictims {
                request: request.clone(),
                node: booking.node.clone(),
                victims,
            };
        }
        if let Some(node) = self.held_node(holds, demand, nodes) {
            return FilterReason::Held { request: request.clone(), node };
        }
        let known = nodes.iter().filter_map(|name| self.cache.node(name));
        let causes = known.map(|node| (UnschedulableReason::of(&node.state, demand), node));
        match causes.max_by_key(|&(cause, node)| (cause, Reverse(&node.name))) {
            Some((cause, node)) => FilterReason::Closest(self.node_reason(
                self.cache.pod(uid).map(PodEntry::account),
                node,
                request,
                cause,
            )),
            None => FilterReason::NoKnownNode,
        }
    }
}
