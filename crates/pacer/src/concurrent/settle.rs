//! How an [`Arbiter`] settles the time between two steps: what the process got, and what it was owed.

use super::Arbiter;
use super::board::Seat;
use super::deficit::Rivalry;
use super::entitlement::Entitlement;
use super::progress::{Progress, Span};
use super::turns::Turn;
use crate::tuning::{CONCURRENT_PERIOD, FAR_BEHIND, FRESH, REST};
use crate::{Costs, Load, Nanos, Qos};

/// What a step saw, for the next to compare with.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub now: Nanos,
    pub in_flight: bool,
    wants: bool,
    /// Its cap holds a launch back.
    is_gated: bool,
    pub has_rivals: bool,
    pub is_clear: bool,
    own_requests: Nanos,
    others_requests: Nanos,
}

impl Arbiter {
    /// Gives the two ends of the time since the last step.
    pub(super) fn advance(
        &mut self,
        now: Nanos,
        load: &Load,
        is_open: bool,
        seat: &Seat<'_>,
    ) -> (Moment, Moment) {
        // The program has waited for some of its work only. The rest runs unhindered, and must be paid for too.
        if let Some(last) =
            self.last.filter(|_| self.allowance.is_urgent && load.in_flight && !seat.has_request())
        {
            seat.add_requested(now.saturating_sub(last.now));
        }
        let (own_requests, others_requests) = seat.count_request(now);
        let has_rivals = self.rivals(now).next().is_some();
        let moment = Moment {
            now,
            in_flight: load.in_flight,
            wants: load.in_flight || load.waiting,
            is_gated: load.waiting && !is_open,
            has_rivals,
            is_clear: !has_rivals || self.turn.clear_since().is_some(),
            own_requests,
            others_requests,
        };
        let mut last = self.last.unwrap_or(moment);
        // A launch that waited at the last step went to the card just after it, if that step let it.
        last.in_flight |= last.wants && is_open;
        if moment.wants {
            self.busy_at = now;
        }
        if self.last.is_none() || now.saturating_sub(self.busy_at) >= REST {
            self.rested_at = now;
        }
        (last, moment)
    }

    /// Settles the time between two steps, and gives the progress in it.
    pub(super) fn account(
        &mut self,
        last: Moment,
        moment: Moment,
        qos: Qos,
        entitled: Entitlement,
        costs: &Costs,
    ) -> Nanos {
        let elapsed = moment.now.saturating_sub(last.now);
        // After a longer gap the process may have been frozen, and nothing is known of the card.
        let (gap, is_heard) = (elapsed.min(FRESH), elapsed < FRESH);
        let length = self.less_requests(gap, moment.others_requests.wrapping_sub(last.others_requests));
        // A kernel runs on into a request, for nobody knows how long, so such a span times nothing.
        let is_clear = last.is_clear && moment.is_clear && length == gap;
        let span = Span {
            now: moment.now,
            length,
            busy: part_of(length, last.in_flight, moment.in_flight),
            in_flight: part_of(gap, last.in_flight, moment.in_flight),
            is_clear: is_clear && is_heard && self.last.is_some(),
            is_turn: self.turn.is_own(),
            is_capped: !qos.borrows(),
            is_timing: self.is_timing_due,
            finished: costs.finished(),
        };
        let mut progress = self.meter.observe(&span);
        if self.allowance.is_urgent && moment.has_rivals {
            let requested = moment.own_requests.wrapping_sub(last.own_requests);
            progress = Progress { measured: requested, ..Progress::default() };
        }
        let wanted = if span.is_turn { gap } else { part_of(gap, last.wants, moment.wants) };
        let is_counted = moment.has_rivals && self.last.is_some() && !self.allowance.is_urgent;
        let rivalry = Rivalry {
            is_contested: !self.turn.is_nobodys(),
            is_rival_short: self.rivals(moment.now).any(|rival| rival.short),
        };
        let deficits = is_counted.then(|| self.deficits.next(wanted, progress, entitled, rivalry));
        self.deficits = deficits.unwrap_or_default();

        // A cap must hold even for kernels that are always new, and so never timed.
        let is_blind = is_counted && span.is_capped && !self.meter.knows_kernels && self.turn.is_nobodys();
        let total = (progress.measured + progress.estimated).max(if is_blind { span.busy } else { 0 });
        // A process that is held only seems to be within its share.
        let is_held = !self.allowance.is_urgent && matches!(self.turn, Turn::Others { .. });
        let unheld = if is_held { gap - wanted } else { gap };
        // An idle process steps seldom, and its first step after that has no gap.
        let earning = if self.last.is_some() { unheld } else { FRESH };
        let used = self.allowance_used(moment, total + progress.withheld);
        self.allowance.settle(earning, used, qos, entitled, moment.in_flight);
        total
    }

    /// What a span takes from the allowance, if the process had the card for so long in it.
    fn allowance_used(&self, moment: Moment, had: Nanos) -> Nanos {
        // Work beside idle peers counts too, or a busy process would hold up each one that wakes.
        if !self.allowance.is_urgent || !moment.has_rivals {
            return had;
        }
        if self.rivals(moment.now).any(|rival| rival.urgent) {
            // Requests that overlap are each charged in full, so one that has met its cap goes back to estimates.
            return if moment.is_gated { Nanos::MAX } else { had };
        }
        // Much of a request can be a wait for a rival's kernel, which takes nothing from that rival.
        if self.rivals(moment.now).any(|rival| rival.claim >= Some(FAR_BEHIND)) { had } else { 0 }
    }

    /// Takes the others' requests off the time between two steps. They are counted late, and may not fit into it.
    fn less_requests(&mut self, gap: Nanos, requested: Nanos) -> Nanos {
        let unsettled = self.unsettled_requests.saturating_add(requested);
        self.unsettled_requests = unsettled.saturating_sub(gap).min(CONCURRENT_PERIOD);
        gap.saturating_sub(unsettled)
    }
}

/// For how much of a span something held, going by whether it did at each end.
pub(super) fn part_of(span: Nanos, before: bool, after: bool) -> Nanos {
    span * (u64::from(before) + u64::from(after)) / 2
}
