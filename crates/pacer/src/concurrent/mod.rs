//! Shares among processes whose kernels run side by side, under MPS.
//!
//! Time in flight says nothing there, so a share is one of **progress**: the time that the finished work would have
//! taken alone. Everybody runs at once while everybody keeps up with its entitlement. A process that
//! falls behind takes a turn on the [`Board`], and one of high priority has the card for each of its requests. The
//! others then wait on the card itself, at **yield points** in their streams.
//!
//! The [`Pacer`](crate::Pacer) still keeps queues short and holds a tenant to its cap, but does not see these peers.

mod allowance;
mod board;
mod deficit;
mod entitlement;
mod progress;
mod schedule;
mod settle;
mod solo;
mod stopping;
mod turns;
mod verdict;

use alloc::vec::Vec;

use aliquot_limits::Policy;

use self::allowance::Allowance;
use self::board::Notice;
pub use self::board::{Board, SEATS, Seat};
use self::deficit::Deficits;
use self::entitlement::Entitlement;
use self::progress::ProgressMeter;
use self::schedule::TimingSchedule;
use self::settle::{Moment, part_of};
pub(crate) use self::solo::Finished;
use self::stopping::Stopping;
use self::turns::{Turn, Wish};
pub use self::verdict::{Verdict, Way};
use crate::tuning::{
    CONCURRENT_PERIOD, DEEP_FOR, DEEP_QUEUE, FRESH, IDLE_LAG, LAUNCH_PAUSE, TIMING_PERIOD, URGENT_FOR,
    URGENT_PERIOD, URGENT_SPACING, USUAL_SPACING,
};
use crate::{Costs, Heartbeat, Load, Nanos, Qos};

/// One concurrent process on one card.
#[derive(Default)]
pub struct Arbiter {
    tenant: u64,
    peers: Vec<(u64, Notice)>,
    meter: ProgressMeter,
    last: Option<Moment>,
    wanted_at: Nanos,
    /// When a step last found work in flight or waiting, and when it had last found none for a while.
    busy_at: Nanos,
    rested_at: Nanos,
    /// Its host counts as well ahead of the card until then.
    host_ahead_until: Nanos,
    /// The length of others' requests that has yet to be taken off a span.
    unsettled_requests: Nanos,
    schedule: TimingSchedule,
    /// Its kernels are due to be timed.
    is_timing_due: bool,
    deficits: Deficits,
    allowance: Allowance,
    turn: Turn,
    stopping: Stopping,
}

impl Arbiter {
    pub fn new(tenant: u64) -> Self {
        Self { tenant, ..Self::default() }
    }

    /// Whether a heartbeat is that of another tenant at the board, and so no concern of the pacer's.
    pub fn covers(&self, heartbeat: &Heartbeat) -> bool {
        heartbeat.tenant != self.tenant
            && self.peers.iter().any(|(_, notice)| notice.tenant == heartbeat.tenant)
    }

    /// Comes before the pacer's step, and notes in `load` for how long the process was held. `is_open` says
    /// whether the tenant's cap lets it launch.
    pub fn step(
        &mut self,
        now: Nanos,
        qos: Qos,
        load: &mut Load,
        is_open: bool,
        costs: &mut Costs,
        seat: Option<&Seat<'_>>,
    ) -> Verdict {
        // A tenant that is never paced neither gives way nor is given any.
        let Some(seat) = seat.filter(|_| qos.policy != Policy::Disable) else {
            seat.inspect(|seat| seat.leave());
            costs.watch(false, true);
            self.peers.clear();
            return Verdict::default();
        };
        self.look(now, load, seat);
        let entitled = Entitlement::of(self.tenant, qos, self.rivals(now));
        let (last, moment) = self.advance(now, load, is_open, seat);
        let progress = self.account(last, moment, qos, entitled, costs);
        let busy = part_of(now.saturating_sub(last.now).min(FRESH), last.in_flight, moment.in_flight);
        load.busy = moment.has_rivals.then_some(busy);

        self.plan_timing(now, entitled);
        let wish = self.wish(last, moment, entitled, load, is_open);
        let greatest_claim = self.rivals(now).map(|rival| rival.claim).fold(wish.claim, Option::max);
        self.schedule.observe(now, self.turn, greatest_claim > Some(0));
        let stopped = self.stopping.has_stopped(now, self.turn, load);
        load.held = if stopped { now.saturating_sub(last.now) } else { 0 };
        seat.show(&Notice {
            written_at: now,
            tenant: self.tenant,
            wanted_at: self.wanted_at,
            booked: entitled.booked,
            appetite: entitled.appetite,
            claim: wish.claim,
            urgent: self.allowance.is_urgent,
            stopped,
            slow_to_stop: !stopped && self.stopping.is_slow(self.allowance.is_urgent),
            short: self.deficits.is_short(entitled),
            // A light process's lead is what lets its next requests go without waiting.
            lead: if self.is_steady(now) { self.deficits.lead(entitled) } else { 0 },
        });
        seat.board().release_silent(now);
        self.turn.act(now, wish, seat, &self.peers);
        let has_ended = !load.in_flight && now.saturating_sub(seat.launched_at()) >= LAUNCH_PAUSE;
        if seat.has_request() && (has_ended || !self.allowance.is_urgent) {
            seat.end_request(now);
        }

        // Steps go on through short pauses. One that a launch had caused would always find work in flight.
        let is_awake = !self.peers.is_empty() && now.saturating_sub(self.wanted_at) < FRESH;
        self.last = is_awake.then_some(moment);
        costs.watch(!self.peers.is_empty(), moment.is_clear);
        Verdict {
            progress: moment.has_rivals.then_some(progress),
            longest_lag: self.longest_lag(now, qos, entitled),
            way: self.way(now),
            next_step: is_awake.then_some(now + self.period(seat)),
        }
    }

    fn look(&mut self, now: Nanos, load: &Load, seat: &Seat<'_>) {
        self.peers.clear();
        if self.peers.try_reserve(SEATS).is_ok() {
            self.peers.extend(seat.peers(now));
        }
        if load.is_active() || load.waiting {
            self.wanted_at = now;
        }
        if load.remaining >= DEEP_QUEUE {
            self.host_ahead_until = now + DEEP_FOR;
        }
        self.stopping.observe(now, load, !self.peers.is_empty());
        self.turn = self.turn.next(now, seat, self.rivals(now));
    }

    /// The peers that want the card.
    fn rivals(&self, now: Nanos) -> impl Iterator<Item = &Notice> + Clone {
        let notices = self.peers.iter().map(|(_, notice)| notice);
        notices.filter(move |notice| now.abs_diff(notice.wanted_at) < FRESH)
    }

    fn is_steady(&self, now: Nanos) -> bool {
        now.saturating_sub(self.rested_at) >= IDLE_LAG
    }

    fn plan_timing(&mut self, now: Nanos, entitled: Entitlement) {
        // A light process would pay for the idle time of a check by waiting afterwards.
        let can_check_often = self.is_steady(now) && self.meter.solo.can_check_briefly();
        let rivals = self.rivals(now).count() as u64;
        let interval = self.schedule.interval(now, self.turn, can_check_often, entitled, rivals);
        self.is_timing_due = self.meter.solo.is_due(now, interval);
    }

    /// The time until the next step.
    fn period(&self, seat: &Seat<'_>) -> Nanos {
        if self.turn.is_own() && self.is_timing_due {
            TIMING_PERIOD
        } else if seat.has_request() {
            URGENT_PERIOD
        } else {
            CONCURRENT_PERIOD
        }
    }

    /// A light tenant saves its share, so that it never waits. One that stays busy keeps only what it is behind by:
    /// beside others it could spend savings only slowly, and would be above its cap for seconds.
    fn longest_lag(&self, now: Nanos, qos: Qos, entitled: Entitlement) -> Nanos {
        self.deficits.lag(entitled)
            + if self.is_steady(now) { 2 * qos.lag_to_resume() } else { qos.longest_lag(false) }
    }

    /// A process asks for a turn to catch up, or to time its kernels.
    fn wish(&self, last: Moment, moment: Moment, entitled: Entitlement, load: &Load, is_open: bool) -> Wish {
        // A break between two steps of a program does not end its turn, or a rival could start a long kernel.
        let is_in_break = self.turn.is_own() && self.is_steady(moment.now);
        let can_run = moment.has_rivals && (load.is_active() || (is_open && (load.waiting || is_in_break)));
        let rivals_lead = self.rivals(moment.now).map(|rival| rival.lead).max().unwrap_or(0);
        let catching_up = self.deficits.claim(entitled, self.turn.is_own(), rivals_lead);
        // Everybody would be held up while the process waited for such a rival to stop.
        let can_clear = !self.rivals(moment.now).any(|rival| rival.slow_to_stop);
        let is_due = can_clear && self.is_timing_due;
        // Brief requests are not worth stopping the others for.
        let is_busy = self.turn.is_own() || (last.in_flight && moment.in_flight && self.last.is_some());
        let timing = (is_due && is_busy).then_some(0);
        Wish {
            claim: catching_up.or(timing).filter(|_| can_run && !self.allowance.is_urgent),
            can_run,
            can_clear,
            timing: (is_due || (can_clear && !self.meter.knows_kernels)).then_some(load.longest_known),
        }
    }

    fn way(&self, now: Nanos) -> Way {
        let is_urgent = |notice: &Notice| notice.urgent && now.abs_diff(notice.wanted_at) < URGENT_FOR;
        if self.peers.is_empty() {
            Way::Ignore
        } else if self.allowance.is_urgent {
            Way::Request
        } else if !self.peers.iter().any(|(_, notice)| is_urgent(notice)) {
            Way::Yield(USUAL_SPACING)
        } else if now < self.host_ahead_until {
            // The host has the time for a yield point at every launch.
            Way::Yield(0)
        } else {
            Way::Yield(URGENT_SPACING)
        }
    }
}
