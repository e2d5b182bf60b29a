//! The filter verb for a member of a gang that has yet to get its cards.

use std::sync::Arc;
use std::time::Instant;

use aliquot_placement::Shortage;
use foldhash::HashSet;

use super::roster::{Member, Phase};
use super::size::Size;
use super::{ASSEMBLY, give_up};
use crate::index::cache::{NodeEntry, PodEntry};
use crate::index::reservations::Step;
use crate::index::{Basis, GangReason, Index, Uid};

impl Index {
    /// The one of `nodes` on which the member has its room.
    pub(in crate::index) fn filter_member<'a>(
        &mut self,
        uid: &Uid,
        nodes: &[&'a str],
        now: Instant,
    ) -> Result<&'a str, GangReason> {
        match self.gangs.of(uid).map(|gang| &gang.phase) {
            Some(Phase::Gathering) => self.assemble(uid, nodes, now)?,
            Some(Phase::Reserved { planned, .. }) if planned.contains(uid) => {
                self.confirm(uid, nodes, now)?
            }
            Some(Phase::BackingOff { .. }) => return Err(GangReason::DidNotAssemble),
            _ => return Err(GangReason::OthersFirst),
        }
        self.booked_among(uid, nodes).ok_or(GangReason::DidNotAssemble)
    }

    fn booked_among<'a>(&self, uid: &str, nodes: &[&'a str]) -> Option<&'a str> {
        let booking = self.cache.booking(uid)?;
        nodes.iter().copied().find(|name| **name == *booking.node)
    }

    /// Books room for this member and as many others as the gang's size calls for.
    fn assemble(&mut self, uid: &Uid, nodes: &[&str], now: Instant) -> Result<(), GangReason> {
        let gang = self.gangs.of(uid).ok_or(GangReason::SizeUnknown)?;
        // A member that was placed alone may be being bound, and its room must stay as it is.
        let is_being_bound =
            |member: &Uid| matches!(self.reservations.step(member), Some(Step::Binding { .. }));
        if gang.waiting().any(is_being_bound) {
            if let Some(gang) = self.gangs.of_mut(uid) {
                (gang.phase, gang.needs_retry) = (Phase::Binding, true);
            }
            return Err(GangReason::OthersFirst);
        }
        let size = match &gang.sizing.size {
            Some(Size::Pods(size)) => *size as usize,
            Some(Size::Unreadable(error)) => return Err(GangReason::SizeUnreadable(error.clone())),
            Some(Size::Missing) | None => return Err(GangReason::SizeUnknown),
        };
        let present = gang.members.len();
        if present < size {
            return Err(GangReason::TooFew { present, size });
        }
        let bystanders = present - gang.waiting().count();
        let others = gang.waiting().filter(|other| *other != uid).take(size.saturating_sub(bystanders + 1));
        let planned: Vec<Uid> = [uid].into_iter().chain(others).cloned().collect();
        let outcome = self.book_together(&planned, nodes, now);
        let gang = self.gangs.of_mut(uid).ok_or(GangReason::SizeUnknown)?;
        if let Err(shortage) = outcome {
            // What kube-scheduler ruled out may have come free since, so the next try starts afresh.
            for member in gang.members.values_mut() {
                if let Member::Waiting { ruled_out, .. } = member
                    && !std::mem::take(ruled_out).is_empty()
                {
                    gang.needs_retry = true;
                }
            }
            let quota = match shortage {
                Shortage::Quota(shortfall) => {
                    self.quota_behind(self.cache.pod(uid).map(PodEntry::account), shortfall)
                }
                Shortage::Room { .. } => None,
            };
            return Err(GangReason::Short { pods: planned.len(), shortage, quota });
        }
        let awaited = planned.iter().cloned().collect();
        (gang.phase, gang.needs_retry) = (Phase::Reserved { planned, awaited, until: now + ASSEMBLY }, true);
        Ok(())
    }

    /// Moves a member whose node kube-scheduler has ruled out. If it fits no other, the whole gang lets go.
    fn confirm(&mut self, uid: &Uid, nodes: &[&str], now: Instant) -> Result<(), GangReason> {
        if self.booked_among(uid, nodes).is_some() {
            return Ok(());
        }
        let chosen = self.cache.booking(uid).map(|booking| booking.node.clone());
        self.cache.release(uid);
        let outcome = self.book_together(std::slice::from_ref(uid), nodes, now);
        let Some(gang) = self.gangs.of_mut(uid).filter(|_| outcome.is_err()) else { return Ok(()) };
        if let Some(Member::Waiting { ruled_out, .. }) = gang.members.get_mut(uid) {
            ruled_out.extend(chosen);
        }
        for member in give_up(gang, &mut self.cache, &self.reservations, now) {
            self.mark_refused(&member);
        }
        Err(GangReason::DidNotAssemble)
    }

    /// Books for all of these waiting members, or for none. `nodes` are kube-scheduler's for the first.
    fn book_together(&mut self, uids: &[Uid], nodes: &[&str], now: Instant) -> Result<(), Shortage> {
        let member = |uid: &Uid| match self.gangs.of(uid)?.members.get(uid)? {
            Member::Waiting { needs, ruled_out } => Some((needs.clone(), ruled_out.clone())),
            Member::Bystander | Member::Bound => None,
        };
        let members: Vec<_> =
            uids.iter().map(member).collect::<Option<_>>().ok_or(Shortage::Room { placed: 0 })?;
        let demands: Vec<_> = members.iter().map(|(needs, _)| needs.demand()).collect();
        let (allowance, holds) = (self.allowance(&uids[0]), self.holds_against(&uids[0], now));
        let candidates: HashSet<&str> = nodes.iter().copied().collect();
        let admits = |which: usize, node: &NodeEntry| match (which, &members[which]) {
            (0, _) => candidates.contains(&*node.name),
            (_, (needs, ruled_out)) => needs.rules.allow(&node.topology) && !ruled_out.contains(&node.name),
        };
        let mut seen = HashSet::default();
        let distinct = (0..members.len()).filter(|&which| {
            let (needs, ruled_out) = &members[which];
            which == 0 || seen.insert((Arc::as_ptr(needs), ruled_out))
        });
        let plan = self.around(&holds, |index| {
            // The others take fewer nodes than the gang has members, so each member's choice is among its best that many.
            let mut best = Vec::new();
            for which in distinct {
                let admits = |node: &NodeEntry| admits(which, node);
                best.extend(index.ranker.best_nodes(
                    &demands[which],
                    members.len(),
                    &index.cache.nodes,
                    admits,
                ));
            }
            best.sort_unstable_by_key(|node| &node.name);
            best.dedup_by(|a, b| a.name == b.name);
            let plan = index
                .ranker
                .place_together(&best, &demands, allowance, |which, at| admits(which, best[at]))?;
            Ok(Vec::from_iter(plan.into_iter().map(|(at, placement)| (best[at].name.clone(), placement))))
        })?;
        for ((uid, demand), (name, placement)) in uids.iter().zip(&demands).zip(plan) {
            self.reserve(uid, &name, demand, &placement, Basis::Gang, now);
        }
        Ok(())
    }
}
