//! The pods that are not known to be bound, and the [`Step`] that each has reached.
//!
//! Room that is booked for such a pod is a reservation. It ends when the watch shows the pod bound, when it
//! expires, or when a binding is known to have had no effect.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aliquot_model::{Grant, PodRequest};
use aliquot_placement::Allowance;

use super::cache::{Booking, Cache, NodeEntry, PodEntry};
use super::reasons::{Basis, FilterReason, LastReason};
use super::{NodeName, Uid};

/// How long room waits for its bind. One that comes later, as after a volume was made, looks for room again.
const RESERVATION: Duration = Duration::from_secs(120);
/// How long room is held for a preemptor once none of its victims is on its way out.
const NOMINATION: Duration = Duration::from_secs(30);
/// After this, a write that got no answer can no longer take effect, and the pod is looked up.
const DOUBT: Duration = Duration::from_secs(15);
/// How long a deleted pod is remembered. It is far longer than kube-scheduler's watch lags behind ours.
const DELETED_MEMORY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Reservations {
    waiting: HashMap<Uid, Waiting>,
    /// Unbound pods that were deleted lately. kube-scheduler may not know yet.
    deleted: HashMap<Uid, Instant>,
    /// The last pod, if kube-scheduler was given a choice of nodes for it and has not said which.
    pub undecided: Option<Uid>,
}

pub(super) struct Waiting {
    pub request: Arc<PodRequest>,
    pub step: Step,
    /// Whether the last reason was its quota.
    pub short_of_quota: bool,
    /// Why it has the room that it has.
    pub basis: Basis,
    last_reason: LastReason,
}

pub(super) enum Step {
    /// kube-scheduler has it, and nothing is booked.
    Queued,
    /// Nothing fitted in this generation of the node cache, with this much quota left.
    Refused { generation: u64, allowance: Allowance, outranks_some: bool },
    /// Room is booked on the one node that kube-scheduler was offered.
    Reserved { grants: Vec<Grant>, until: Instant },
    /// Room is booked that its victims still occupy.
    Nominated { victims: Vec<Uid>, until: Instant, requeued: bool },
    /// The binding has been sent, so the grants may be on the pod and must not change.
    Binding { grants: Vec<Grant>, progress: Progress },
}

/// Whether the write of a binding took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Yes,
    No,
    Perhaps,
}

/// The writes of one pod's binding.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    in_flight: u32,
    /// The best that is known of the writes that have ended.
    pub written: Written,
    ended: Instant,
}

/// The pods that [`Reservations::expire`] wants something done for.
#[derive(Default)]
pub(super) struct Due {
    /// Preemptors whose victims have gone, or whose nomination has expired.
    pub requeue: Vec<Uid>,
    /// Pods whose binding the watch should have shown by now.
    pub look_up: Vec<Uid>,
    /// Pods whose room is to be released.
    pub expired: Vec<Uid>,
}

impl Progress {
    /// Whether no write has begun or ended after `time`.
    pub fn is_quiet_since(&self, time: Instant) -> bool {
        self.in_flight == 0 && self.ended <= time
    }
}

impl Reservations {
    pub fn get(&self, uid: &str) -> Option<&Waiting> {
        self.waiting.get(uid)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Uid, &Waiting)> {
        self.waiting.iter()
    }

    pub fn step(&self, uid: &str) -> Option<&Step> {
        self.get(uid).map(|waiting| &waiting.step)
    }

    pub fn set_step(&mut self, uid: &str, step: Step) {
        if let Some(waiting) = self.waiting.get_mut(uid) {
            waiting.step = step;
        }
    }

    /// Records a new pod, or updates the request of a known one. Returns whether it is new.
    pub fn upsert(&mut self, uid: &Uid, request: Arc<PodRequest>) -> bool {
        if let Some(waiting) = self.waiting.get_mut(uid) {
            waiting.request = request;
            return false;
        }
        let new = Waiting {
            request,
            step: Step::Queued,
            short_of_quota: false,
            basis: Basis::Preferences,
            last_reason: LastReason::default(),
        };
        self.waiting.insert(uid.clone(), new);
        true
    }

    pub fn forget(&mut self, uid: &str) {
        self.waiting.remove(uid);
        self.mark_decided(uid);
    }

    pub fn mark_decided(&mut self, uid: &str) {
        if self.undecided.as_deref() == Some(uid) {
            self.undecided = None;
        }
    }

    pub fn note_deleted(&mut self, uid: &str, now: Instant) {
        self.deleted.insert(uid.into(), now);
    }

    pub fn is_deleted(&self, uid: &str) -> bool {
        self.deleted.contains_key(uid)
    }

    pub fn note_basis(&mut self, uid: &str, basis: Basis) {
        if let Some(waiting) = self.waiting.get_mut(uid) {
            waiting.basis = basis;
        }
    }

    /// Stores why the pod was refused. Returns whether the reason is a new one.
    pub fn note_reason(&mut self, uid: &str, reason: &FilterReason) -> bool {
        let Some(waiting) = self.waiting.get_mut(uid) else { return true };
        waiting.short_of_quota = reason.is_quota();
        waiting.last_reason.update(reason)
    }

    /// The node of a pod that is bound, or may be.
    pub fn committed_node<'a>(&self, uid: &str, cache: &'a Cache) -> Option<&'a NodeName> {
        match self.step(uid) {
            None | Some(Step::Binding { .. }) => cache.booking(uid).map(|booking| &booking.node),
            Some(_) => None,
        }
    }

    pub fn is_nominated(&self, uid: &str) -> bool {
        matches!(self.step(uid), Some(Step::Nominated { .. }))
    }

    /// The preemptors that wait for this pod to leave.
    pub fn awaiting(&self, victim: &str) -> impl Iterator<Item = &Uid> {
        self.waiting.iter().filter_map(move |(uid, waiting)| match &waiting.step {
            Step::Nominated { victims, .. } if victims.iter().any(|one| **one == *victim) => Some(uid),
            _ => None,
        })
    }

    /// How many of a preemptor's victims still hold their room.
    pub fn victims_left(&self, uid: &str, cache: &Cache) -> usize {
        match self.step(uid) {
            Some(Step::Nominated { victims, .. }) => {
                victims.iter().filter(|uid| cache.booking(uid).is_some()).count()
            }
            _ => 0,
        }
    }

    /// Books free room until the pod's bind arrives.
    pub fn reserve(
        &mut self,
        uid: &str,
        booking: Booking,
        grants: Vec<Grant>,
        cache: &mut Cache,
        now: Instant,
    ) {
        cache.book(uid, booking);
        self.set_step(uid, Step::Reserved { grants, until: now + RESERVATION });
    }

    /// Books room that `victims` still occupy.
    pub fn nominate(
        &mut self,
        uid: &str,
        booking: Booking,
        victims: Vec<Uid>,
        cache: &mut Cache,
        now: Instant,
    ) {
        cache.book(uid, booking);
        self.set_step(uid, Step::Nominated { victims, until: now + NOMINATION, requeued: false });
    }

    /// Releases the pod's room, and leaves the pod to kube-scheduler.
    pub fn cancel(&mut self, uid: &str, cache: &mut Cache) {
        cache.release(uid);
        self.set_step(uid, Step::Queued);
    }

    /// Marks the pod as refused, so that only room or quota that is freed from now on requeues it.
    pub fn mark_refused(&mut self, uid: &str, cache: &Cache, allowance: Allowance) {
        let outranks_some = cache.pod(uid).is_some_and(|entry| cache.nodes.has_tenant_below(entry.priority));
        let generation = cache.nodes.generation();
        self.set_step(uid, Step::Refused { generation, allowance, outranks_some });
    }

    /// Counts a write of the pod's binding as under way.
    pub fn begin_write(&mut self, uid: &str, grants: Vec<Grant>, now: Instant) {
        let mut progress = match self.step(uid) {
            Some(Step::Binding { progress, .. }) => *progress,
            _ => Progress { in_flight: 0, written: Written::No, ended: now },
        };
        progress.in_flight += 1;
        self.set_step(uid, Step::Binding { grants, progress });
    }

    /// Records how a write ended. The room is released only if every write surely had no effect.
    pub fn end_write(&mut self, uid: &str, written: Written, cache: &mut Cache, now: Instant) {
        let Some(Waiting { step: Step::Binding { progress, .. }, .. }) = self.waiting.get_mut(uid) else {
            return;
        };
        progress.in_flight = progress.in_flight.saturating_sub(1);
        if written != Written::No && progress.written != Written::Yes {
            progress.written = written;
            progress.ended = now;
        }
        if progress.in_flight == 0 && progress.written == Written::No {
            self.cancel(uid, cache);
        }
    }

    /// Finds the reservations that have waited too long.
    pub fn expire(&mut self, cache: &Cache, now: Instant) -> Due {
        self.deleted.retain(|_, &mut when| now < when + DELETED_MEMORY);
        let mut due = Due::default();
        for (uid, waiting) in &mut self.waiting {
            match &mut waiting.step {
                Step::Queued | Step::Refused { .. } => {}
                Step::Binding { progress, .. } => {
                    if progress.in_flight == 0 && now >= progress.ended + DOUBT {
                        progress.ended = now;
                        due.look_up.push(uid.clone());
                    }
                }
                Step::Reserved { until, .. } => {
                    if *until <= now {
                        due.expired.push(uid.clone());
                    }
                }
                Step::Nominated { victims, until, requeued } => {
                    let mut left = victims.iter().filter_map(|victim| cache.pod(victim)).peekable();
                    let node = cache.booking(uid).and_then(|booking| cache.node(&booking.node));
                    let is_lost = node.is_none_or(NodeEntry::is_lost);
                    if left.peek().is_none() && !*requeued {
                        *requeued = true;
                        due.requeue.push(uid.clone());
                    } else if !is_lost && left.any(PodEntry::is_going) {
                        *until = now + NOMINATION;
                    } else if *until <= now {
                        due.expired.push(uid.clone());
                        due.requeue.push(uid.clone());
                    }
                }
            }
        }
        due
    }
}
