//! The bind verb: book first, then write. Room is given back only when the write surely had no effect.

use std::sync::Arc;
use std::time::Instant;

use aliquot_model::{Annotations, Grant, PodRequest, grants};
use aliquot_placement::{Demand, UnschedulableReason};

use super::cache::{Booking, NodeEntry, PodEntry};
use super::reservations::Step;
use super::{AgentAnswer, AgentCheck, Basis, BindError, Index, PodRef, Written};
use crate::PlacementPolicy;
use crate::objects::Pod;

#[derive(Debug, PartialEq, Eq)]
pub enum Bind {
    /// The call is a repeat, and the pod is bound already.
    Done,
    /// The binds of some others in the pod's gang have yet to arrive. The call must be repeated.
    AwaitGang,
    Write(Write),
}

/// One binding to send.
#[derive(Debug, PartialEq, Eq)]
pub struct Write {
    pub annotations: Annotations,
    /// It has no containers for a pod with no GPU.
    pub request: Arc<PodRequest>,
    /// The pod's cards, by index.
    pub cards: Vec<CardLeft>,
    pub basis: Basis,
    /// The operator's, which the pod's own policies override.
    pub policy: PlacementPolicy,
}

/// What a card has free with the pod on it.
#[derive(Debug, PartialEq, Eq)]
pub struct CardLeft {
    pub index: u32,
    pub free_mib: u32,
    pub free_share: u32,
    pub is_exclusive: bool,
    /// The containers of other pods on it.
    pub neighbours: u32,
}

impl Index {
    /// Every [`Bind::Write`] must be followed by [`Index::end_bind`].
    pub fn begin_bind(&mut self, pod: &PodRef, node: &str, now: Instant) -> Result<Bind, BindError> {
        let uid = &*pod.uid;
        if self.cache.pod_ref(uid).as_ref() != Some(pod) {
            return Err(BindError::UnknownPod(pod.clone()));
        }
        self.reservations.mark_decided(uid);
        if let Some(committed) = self.reservations.committed_node(uid, &self.cache)
            && **committed != *node
        {
            return Err(BindError::BindingSent { pod: pod.clone(), node: committed.clone() });
        }
        if !self.pass_barrier(uid, node, now)? {
            return Ok(Bind::AwaitGang);
        }
        let is_booked_here = self.cache.booking(uid).is_some_and(|booking| *booking.node == *node);
        let grants = match self.reservations.step(uid) {
            None => return Ok(Bind::Done),
            Some(Step::Binding { progress, .. }) if progress.written == Written::Yes => {
                return Ok(Bind::Done);
            }
            Some(Step::Binding { grants, .. }) => grants.clone(),
            Some(Step::Reserved { grants, .. }) if is_booked_here => grants.clone(),
            Some(_) => {
                let holds = self.holds_against(uid, now);
                self.around(&holds, |index| index.book_on(uid, node))?
            }
        };
        self.end_hold_if_booked(uid);
        let write = self.write_for(uid, &grants);
        self.reservations.begin_write(uid, grants, now);
        Ok(Bind::Write(write))
    }

    pub fn end_bind(&mut self, uid: &str, written: Written, now: Instant) {
        let kept = match (self.reservations.step(uid), self.cache.booking(uid)) {
            (Some(Step::Binding { grants, .. }), Some(booking)) if self.gangs.has(uid) => {
                Some((booking.clone(), grants.clone()))
            }
            _ => None,
        };
        self.reservations.end_write(uid, written, &mut self.cache, now);
        // The rest of its gang may be bound already, so a member keeps its room for the next try.
        if let Some((booking, grants)) = kept.filter(|_| self.cache.booking(uid).is_none()) {
            self.reservations.reserve(uid, booking, grants, &mut self.cache, now);
        }
    }

    /// Settles a binding that is in doubt. `found` is what the API server had under the pod's name, when
    /// asked at the time `asked`.
    pub fn looked_up(&mut self, uid: &str, found: Option<&Pod>, asked: Instant) {
        let Some(Step::Binding { progress, .. }) = self.reservations.step(uid) else { return };
        match found.filter(|pod| pod.uid() == uid) {
            None => self.forget(uid),
            // It is bound. That is left to the watch, which shows the pod's versions in order.
            Some(pod) if pod.spec.node_name.is_some() => {}
            Some(_) if progress.is_quiet_since(asked) => {
                // It is marked first, so that the room that it releases requeues it.
                self.mark_refused(uid);
                self.cache.release(uid);
            }
            Some(_) => {}
        }
    }

    /// Forgets an unbound pod that a write found to be gone.
    pub fn vanished(&mut self, uid: &str) {
        if self.reservations.get(uid).is_some() {
            self.forget(uid);
        }
    }

    /// The agent to ask before a GPU pod is bound to the node.
    pub fn agent_check(&self, node: &str) -> Option<AgentCheck> {
        self.agents.check_before_binding(self.cache.node(node)?)
    }

    pub fn agent_answered(&mut self, uid: &str, answer: AgentAnswer, now: Instant) {
        self.agents.answered(uid, answer, &mut self.cache.nodes, now);
    }

    pub fn is_agent_down(&self, node: &str) -> bool {
        self.cache.node(node).is_some_and(|node| node.is_agent_down)
    }

    /// Finds and books cards on the node that kube-scheduler chose.
    fn book_on(&mut self, uid: &str, name: &str) -> Result<Vec<Grant>, BindError> {
        let (Some(waiting), Some(entry)) = (self.reservations.get(uid), self.cache.pod(uid)) else {
            return Err(BindError::NotWaiting);
        };
        let (request, host) = (waiting.request.clone(), entry.host);
        if request.containers.is_empty() {
            self.cache.book(uid, Booking::new(self.cache.nodes.name(name), Box::default(), host));
            return Ok(Vec::new());
        }
        if self.cache.node(name).is_none() {
            return Err(BindError::UnknownNode(name.into()));
        }
        self.reservations.cancel(uid, &mut self.cache);
        let demand = Demand { request: &request, host, allowance: self.allowance(uid) };
        // A deleted node goes from the cache with its last booking, which may have been this pod's.
        let node = self.cache.node(name).ok_or_else(|| BindError::UnknownNode(name.into()))?;
        let Some(placement) = self.ranker.place(node, &demand) else {
            let cause = UnschedulableReason::of(&node.state, &demand);
            let account = self.cache.pod(uid).map(PodEntry::account);
            return Err(BindError::Node(self.node_reason(account, node, &request, cause)));
        };
        let grants = self.settings.grants(self.cache.pod(uid), node, &demand, &placement);
        self.cache.book(uid, Booking::of(node, &demand, &placement));
        self.reservations.note_basis(uid, Basis::Preferences);
        Ok(grants)
    }

    fn write_for(&self, uid: &str, granted: &[Grant]) -> Write {
        let request = self.reservations.get(uid).map(|waiting| waiting.request.clone()).unwrap_or_default();
        let booking = self.cache.booking(uid);
        let node = booking.and_then(|booking| self.cache.node(&booking.node));
        let delivery = node.map(|node| node.delivery).unwrap_or_default();
        let containers = request.containers.iter().zip(granted);
        let annotations = containers
            .flat_map(|(container, grant)| grants::annotations(&container.name, grant, delivery))
            .collect();
        let cards = booking.zip(node).map(|(booking, node)| cards_left(booking, node)).unwrap_or_default();
        let basis = self.reservations.get(uid).map_or(Basis::Preferences, |waiting| waiting.basis);
        Write { annotations, request, cards, basis, policy: self.settings.policy }
    }
}

fn cards_left(booking: &Booking, node: &NodeEntry) -> Vec<CardLeft> {
    let mut cards = Vec::new();
    for (at, load) in booking.on(&node.state).loads {
        let card = &node.state.cards()[at];
        cards.push(CardLeft {
            index: card.card.index,
            free_mib: card.free_mib(),
            free_share: card.free_share(),
            is_exclusive: card.booked.exclusive > 0,
            neighbours: card.booked.containers - load.containers,
        });
    }
    cards.sort_unstable_by_key(|card| card.index);
    cards
}
