//! Gangs: pods that get their cards all together or not at all.
//!
//! A gang books nothing until enough members have been through filter and all of them fit. Then it books for
//! all in one step, so two gangs never each hold a part. kube-scheduler may still rule out a node that was
//! chosen for a member, so the binds wait until every member's has arrived.

mod inherit;
mod plan;
mod roster;
mod size;

use std::time::{Duration, Instant};

use aliquot_model::{PodRequest, RequestError};

use super::cache::Cache;
use super::reservations::{Reservations, Step};
use super::{BindError, Index, PodRef, Uid};
use crate::objects::Pod;
pub(super) use roster::Gangs;
use roster::{Gang, Member, Phase};
use size::Sizing;
pub use size::{GangId, GangName, Size, SizeQuery};

/// How long a gang's room waits for all its binds. kube-scheduler gives up on the first after 30 s.
pub const ASSEMBLY: Duration = Duration::from_secs(20);
/// How long room is kept for a member once others of its gang may be bound.
const STRAGGLER_WAIT: Duration = Duration::from_secs(120);
const BACKOFF: Duration = Duration::from_secs(15);

impl Index {
    /// Follows a pod that the watch shows.
    pub(super) fn note_member(&mut self, pod: &Pod, now: Instant) {
        let sizing =
            Sizing::of(pod, now).ok().flatten().filter(|_| pod.metadata.deletion_timestamp.is_none());
        let Some(sizing) = sizing else { return self.gangs.leave(pod.uid()) };
        let Ok(Some(request)) = pod.request(&self.settings.names) else {
            return self.gangs.join(pod.uid(), sizing, Member::Bystander);
        };
        if pod.spec.node_name.is_some() {
            return self.gangs.join(pod.uid(), sizing, Member::Bound);
        }
        self.gangs.mark_listed(pod.uid());
        if !self.gangs.is_serving {
            self.gangs
                .inherited
                .insert(pod.uid().into(), (sizing.query.gang, self.cache.needs.of(pod, request)));
        }
    }

    /// Keeps a pod that has succeeded in a named gang, whose size does not shrink as a Job's does.
    pub(super) fn note_finished_member(&mut self, pod: &Pod, now: Instant) {
        if let Ok(Some(sizing)) = Sizing::of(pod, now)
            && matches!(sizing.query.gang.name, GangName::PodGroup(_))
            && pod.has_succeeded()
        {
            self.gangs.join(pod.uid(), sizing, Member::Bystander);
        }
    }

    /// Follows a pod that kube-scheduler asks about. Returns whether it must wait for its gang.
    pub(super) fn admit_member(
        &mut self,
        pod: &Pod,
        request: &PodRequest,
        now: Instant,
    ) -> Result<bool, RequestError> {
        if request.containers.is_empty() {
            return Ok(false);
        }
        let Some(sizing) = Sizing::of(pod, now)? else { return Ok(false) };
        let needs = self.cache.needs.of(pod, request.clone());
        self.gangs.join(pod.uid(), sizing, Member::Waiting { needs, ruled_out: Vec::new() });
        Ok(self.gangs.holds_back(pod.uid()))
    }

    /// Records a gang's size. Returns the pods to tell, if it turns out to have none.
    pub fn gang_sized(&mut self, id: &GangId, size: Size, now: Instant) -> Vec<PodRef> {
        let Some(gang) = self.gangs.get_mut(id) else { return Vec::new() };
        let is_missing = size == Size::Missing;
        let is_news = gang.sizing.answered(size, now);
        gang.needs_retry |= is_news;
        gang.waiting().filter(|_| is_news && is_missing).filter_map(|uid| self.cache.pod_ref(uid)).collect()
    }

    /// Counts a member's bind as arrived. Returns whether its binding may be written.
    pub(super) fn pass_barrier(&mut self, uid: &str, node: &str, now: Instant) -> Result<bool, BindError> {
        let Some(gang) = self.gangs.of_mut(uid).filter(|gang| gang.is_gathering()) else { return Ok(true) };
        let is_booked_here = self.cache.booking(uid).is_some_and(|booking| *booking.node == *node);
        let Phase::Reserved { planned, awaited, .. } = &mut gang.phase else {
            return Err(BindError::GangIncomplete);
        };
        if !is_booked_here {
            return Err(BindError::GangIncomplete);
        }
        awaited.remove(uid);
        let is_complete = awaited.is_empty() && planned.iter().all(|uid| gang.members.contains_key(uid));
        if is_complete {
            let planned = std::mem::take(planned);
            // Members past the gang's size have waited for this.
            gang.needs_retry = true;
            gang.phase = Phase::Binding;
            for member in planned {
                if let Some(room) = self.cache.booking(&member) {
                    self.gangs.kept.insert(member, (room.clone(), now + STRAGGLER_WAIT));
                }
            }
        }
        Ok(is_complete)
    }

    /// Gives up the gangs that did not assemble. Returns the pods to requeue, and the sizes to read.
    pub(super) fn reconcile_gangs(&mut self, now: Instant) -> (Vec<Uid>, Vec<SizeQuery>) {
        let (mut requeue, mut queries) = (Vec::new(), Vec::new());
        let mut given_up = Vec::new();
        let Self { gangs, cache, reservations, .. } = self;
        for (_, (room, _)) in gangs.kept.extract_if(|_, (_, until)| *until <= now) {
            cache.nodes.note_freed(room.node);
        }
        gangs.visit(|gang| {
            match &gang.phase {
                // A member's binding from an earlier leader has shown up, or the gang's PodGroup has gone.
                Phase::Reserved { .. } if !gang.is_gathering() => gang.phase = Phase::Gathering,
                Phase::Reserved { planned, until, .. } => {
                    if *until <= now || !planned.iter().all(|uid| gang.members.contains_key(uid)) {
                        given_up.extend(give_up(gang, cache, reservations, now));
                    }
                }
                Phase::Binding if !gang.waiting().any(|uid| cache.booking(uid).is_some()) => {
                    gang.phase = Phase::Gathering;
                }
                Phase::BackingOff { until } if *until <= now => {
                    (gang.phase, gang.needs_retry) = (Phase::Gathering, true);
                }
                Phase::Gathering | Phase::Binding | Phase::BackingOff { .. } => {}
            }
            if std::mem::take(&mut gang.needs_retry) {
                let is_due = |uid: &&Uid| match &gang.phase {
                    Phase::Reserved { awaited, .. } => awaited.contains(*uid),
                    _ => matches!(reservations.step(uid), Some(Step::Refused { .. })),
                };
                requeue.extend(gang.waiting().filter(is_due).cloned());
            }
            if gang.is_gathering() && gang.waiting().next().is_some() {
                queries.extend(gang.sizing.take_due_query(now));
            }
        });
        given_up.iter().for_each(|uid| self.mark_refused(uid));
        (requeue, queries)
    }
}

/// Releases all that a gang has booked. Returns the members that are now refused.
#[must_use]
fn give_up(gang: &mut Gang, cache: &mut Cache, reservations: &Reservations, now: Instant) -> Vec<Uid> {
    let ended = std::mem::replace(&mut gang.phase, Phase::BackingOff { until: now + BACKOFF });
    let Phase::Reserved { planned, .. } = ended else { return Vec::new() };
    for uid in &planned {
        if matches!(reservations.step(uid), Some(Step::Reserved { .. })) {
            cache.release(uid);
        }
    }
    Vec::from_iter(planned)
}
