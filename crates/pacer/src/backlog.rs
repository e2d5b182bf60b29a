//! The launches on one stream that have not been seen to finish.

use alloc::collections::VecDeque;

use crate::costs::CostUpdate;
use crate::tuning::{
    LEAST_SPACED, LONGEST_TRIAL, MARK_COST, MARK_LAUNCHES, MOST_FULL_STREAMS, MOST_LAUNCHES, MOST_LISTED,
    MOST_TRIALS, TRIAL_COST,
};
use crate::{Costs, Escape, Kernel, LaunchRule, Nanos, Way};

struct Launch {
    kernel: Kernel,
    cost: Option<Nanos>,
}

/// Launches are numbered from 1, and finish in order.
#[derive(Default)]
pub struct Backlog {
    unfinished: VecDeque<Launch>,
    launched: u64,
    queued_cost: Nanos,
    trials: u32,
    marked: u64,
    unmarked_cost: Nanos,
    /// The cost of the launches since the last yield point.
    unyielded_cost: Nanos,
    /// The number of the last launch that may have any amount of work before it with no yield point.
    unyielding: u64,
    /// The cost of launches that no [`Load`] has counted yet.
    fresh_cost: Nanos,
    /// When the oldest unfinished launch was first seen to be the oldest.
    moved_at: Nanos,
    /// When it should really have begun, going by the costs of those before it.
    began_at: Nanos,
    looked_at: Nanos,
    cost_update: CostUpdate,
    escape_round: u32,
    escaped: u32,
    /// Launches that were only counted: how many, how many have finished, and how many a [`Load`] has seen.
    unlisted: u64,
    unlisted_finished: u64,
    unlisted_seen: u64,
}

/// Whether a stream can take another launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Free,
    /// Not until a kernel of unknown cost finishes, which is most often in microseconds.
    OnTrial,
    /// Full of launches so short that they would run out before the pacer's next step. Look after this long.
    Soon(Nanos),
    Full,
    Closed,
}

/// All of one process's streams on one card, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub(crate) in_flight: bool,
    pub(crate) waiting: bool,
    /// The cost of the launches since the last load.
    pub(crate) launched: Nanos,
    /// Since the last load there has been work whose cost is not known, because it was not listed.
    pub(crate) unlisted: bool,
    pub(crate) remaining: Nanos,
    /// How long work stays in flight even if its costs are a good deal too high.
    pub(crate) sure: Nanos,
    /// The cost of all the queues, which may run one after another.
    pub(crate) queued: Nanos,
    /// The longest that any stream has gone without finishing a launch, and the cost of that stream's queue.
    pub(crate) stuck: Nanos,
    pub(crate) queued_on_stuck: Nanos,
    /// The longest launch that may be running, and the same among those whose cost is known.
    pub(crate) longest_running: Nanos,
    pub(crate) longest_known: Nanos,
    /// Some of its work was queued with no yield points, and cannot be held.
    pub(crate) is_unyielding: bool,
    /// For how long since the last load its work has stood at yield points.
    pub(crate) held: Nanos,
    /// Beside concurrent rivals, for how long since the last load it has had work in flight.
    pub(crate) busy: Option<Nanos>,
}

impl Load {
    /// `waiting` says that a launch is being held back. Each stream is then added.
    pub fn new(in_flight: bool, waiting: bool) -> Self {
        Self { in_flight, waiting, ..Self::default() }
    }

    /// Whether there has been work on the card since the last load.
    pub(crate) fn is_active(&self) -> bool {
        self.in_flight || self.launched > 0 || self.unlisted
    }
}

fn is_crowded<'a>(all: impl Iterator<Item = &'a Backlog>, horizon: Nanos) -> bool {
    let queued =
        all.map(|backlog| if backlog.trials > 0 { horizon } else { backlog.queued_cost.min(horizon) });
    queued.sum::<Nanos>() >= MOST_FULL_STREAMS as u64 * horizon
}

impl Backlog {
    /// The number of the last launch.
    pub fn launched(&self) -> u64 {
        self.launched
    }

    pub fn is_empty(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Whether some unfinished launch has no marker after it.
    pub fn has_unmarked(&self) -> bool {
        self.marked < self.launched || self.unlisted().is_some()
    }

    /// Notes work that is measured and not paced. One note may stand for any number of launches.
    pub fn push_unlisted(&mut self) {
        self.unlisted += 1;
    }

    /// The number of the last such note, unless its work has finished.
    pub fn unlisted(&self) -> Option<u64> {
        (self.unlisted_finished < self.unlisted).then_some(self.unlisted)
    }

    pub fn finish_unlisted(&mut self, through: u64) {
        self.unlisted_finished = self.unlisted_finished.max(through);
    }

    /// `all` are the process's streams on the card, this one among them.
    pub fn room<'a>(&self, rule: &LaunchRule, all: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Room {
        if rule.escape.launches > 0 && self.may_escape(rule.escape, all.clone()) {
            return Room::Free;
        }
        match rule.horizon {
            _ if !rule.open => Room::Closed,
            Some(_) if self.trials >= MOST_TRIALS => Room::OnTrial,
            Some(horizon) if self.queued_cost >= horizon && self.remaining() >= horizon => Room::Full,
            Some(_) if self.unfinished.len() >= MOST_LAUNCHES => Room::Soon(self.queued_cost / 4),
            Some(horizon) if all.len() > MOST_FULL_STREAMS && is_crowded(all, horizon) => Room::Full,
            _ => Room::Free,
        }
    }

    /// Each stream has its own allowance, but making new ones adds little.
    #[cold]
    fn may_escape<'a>(&self, escape: Escape, all: impl Iterator<Item = &'a Self>) -> bool {
        let escaped =
            |backlog: &Self| if backlog.escape_round == escape.round { backlog.escaped.into() } else { 0 };
        let launches = u64::from(escape.launches);
        escaped(self) < launches && all.map(escaped).sum::<u64>() < launches * MOST_FULL_STREAMS as u64
    }

    /// Notes a launch, and says whether a marker should follow it. `now` is read only if the stream was idle.
    pub fn push(
        &mut self,
        kernel: Kernel,
        costs: &Costs,
        rule: &LaunchRule,
        now: impl FnOnce() -> Nanos,
    ) -> bool {
        if self.escape_round != rule.escape.round {
            (self.escape_round, self.escaped) = (rule.escape.round, 0);
        }
        self.escaped = self.escaped.saturating_add(1);
        if self.is_empty() {
            let now = now();
            (self.moved_at, self.began_at, self.looked_at) = (now, now, now);
        }
        if self.unfinished.len() >= MOST_LISTED || self.unfinished.try_reserve(1).is_err() {
            return false;
        }
        let cost = costs.get(kernel);
        self.unfinished.push_back(Launch { kernel, cost });
        self.launched += 1;
        if self.unlisted().is_some() || !matches!(rule.way, Way::Yield(_)) {
            self.unyielding = self.launched;
        }
        // This launch ends after any that were not listed, and so stands for them.
        self.unlisted_finished = self.unlisted;
        self.trials += u32::from(cost.is_none());
        for sum in [&mut self.queued_cost, &mut self.unmarked_cost, &mut self.fresh_cost] {
            *sum += cost.unwrap_or(TRIAL_COST);
        }
        self.unyielded_cost += cost.unwrap_or(TRIAL_COST).max(LEAST_SPACED);
        self.unmarked_cost >= MARK_COST || self.launched - self.marked >= MARK_LAUNCHES
    }

    /// Says whether the next launch should have a yield point before it, and if so counts from there.
    pub fn take_yield_point(&mut self, spacing: Nanos) -> bool {
        let is_due = self.unyielded_cost >= spacing || self.launched == 0;
        if is_due {
            self.unyielded_cost = 0;
        }
        is_due
    }

    /// Notes that a marker follows the last launch, and gives that launch's number.
    pub fn mark(&mut self) -> u64 {
        (self.marked, self.unmarked_cost) = (self.launched, 0);
        self.launched
    }

    /// Notes that every launch up to number `through` has finished.
    pub fn finish(&mut self, through: u64, costs: &mut Costs, now: Nanos) {
        let count = (self.unfinished.len() as u64).saturating_sub(self.launched.saturating_sub(through));
        if count == 0 {
            return;
        }
        let span = now.saturating_sub(self.began_at);
        let mut had_trial = false;
        for Launch { kernel, cost } in self.unfinished.drain(..count as usize) {
            self.queued_cost -= cost.unwrap_or(TRIAL_COST);
            self.began_at += cost.unwrap_or(0);
            if cost.is_none() {
                costs.set(kernel, span / count);
                self.trials -= 1;
                had_trial = true;
            } else if let Some(cost) = costs.get(kernel) {
                self.cost_update.add_finished(kernel, cost);
            }
            costs.note_finished(kernel);
        }
        if had_trial || costs.is_frozen {
            self.cost_update.clear();
        }
        self.cost_update.apply(costs);
        if through > self.marked {
            (self.marked, self.unmarked_cost) = (through.min(self.launched), self.queued_cost);
        }
        self.began_at = self.began_at.max(self.looked_at).min(now);
        (self.moved_at, self.looked_at) = (now, now);
    }

    /// Adds this stream to a load.
    pub fn add_to(&mut self, load: &mut Load, now: Nanos) {
        load.launched += core::mem::take(&mut self.fresh_cost);
        let seen = core::mem::replace(&mut self.unlisted_seen, self.unlisted);
        load.unlisted |= seen < self.unlisted || self.unlisted().is_some();
        let finished = self.launched - self.unfinished.len() as u64;
        load.is_unyielding |= finished < self.unyielding || self.unlisted().is_some();
        self.looked_at = now;
        if let Some(oldest) = self.unfinished.front() {
            let remaining = self.remaining();
            load.remaining = load.remaining.max(remaining);
            load.queued += self.queued_cost;
            load.sure = load.sure.max(remaining.saturating_sub(self.queued_cost / 4));
            (load.stuck, load.queued_on_stuck) =
                (load.stuck, load.queued_on_stuck).max((now.saturating_sub(self.moved_at), self.queued_cost));
            // An unmarked launch hides the end of those before it.
            let longest = self.unfinished.iter().take(MARK_LAUNCHES as usize).filter_map(|l| l.cost).max();
            load.longest_known = load.longest_known.max(longest.unwrap_or(0));
            let longest = oldest.cost.and(longest).unwrap_or(LONGEST_TRIAL);
            load.longest_running = load.longest_running.max(longest);
        }
    }

    /// `time` is what the process has had of the card, and `lost` what others had while it was busy.
    pub(crate) fn serve(&mut self, time: Nanos, lost: Nanos, stalled: bool) {
        if !self.is_empty() {
            self.began_at = self.began_at.saturating_add(lost).min(self.looked_at);
            self.cost_update.add_served(time, stalled);
        }
    }

    /// How much longer the stream should be busy.
    fn remaining(&self) -> Nanos {
        // The time that has passed belongs to the launches before the first marker, and to none after it.
        let passed = self.looked_at.saturating_sub(self.began_at);
        let mut first_batch = 0;
        for launch in self.unfinished.iter().take(MARK_LAUNCHES as usize) {
            if first_batch >= MARK_COST.min(passed) {
                break;
            }
            first_batch += launch.cost.unwrap_or(TRIAL_COST);
        }
        self.queued_cost - passed.min(first_batch)
    }
}
