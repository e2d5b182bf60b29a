//! Shares among processes whose kernels run side by side, under MPS.
//!
//! Time in flight says nothing there, so a share is one of **progress**: the time that the finished work would have
//! taken alone. Everybody runs at once while everybody keeps up with its [entitlement](entitlement). A process that
//! falls behind takes a turn on the [`Board`], and one of high priority has the card for each of its requests. The
//! others then wait on the card itself, at **yield points** in their streams.
//!
//! The [`Pacer`](crate::Pacer) still keeps queues short and holds a tenant to its cap, but does not see these peers.

mod board;
mod entitlement;
mod progress;
mod solo;
mod turns;

use alloc::vec::Vec;

use aliquot_limits::Policy;

use self::board::Notice;
pub use self::board::{Board, SEATS, Seat};
use self::entitlement::{Entitlement, WHOLE};
use self::progress::{Progress, ProgressMeter, Span};
pub(crate) use self::solo::Finished;
use self::turns::{Turn, Wish};
use crate::tuning::{
    ALLOWANCE_SAVED, BEHIND, CONCURRENT_PERIOD, DEEP_FOR, DEEP_QUEUE, DOUBT, FRESH, IDLE_LAG, LAUNCH_PAUSE,
    LONGEST_LAG, LONGEST_URGENCY, LOOSE_HORIZON, MOST_AHEAD, SLACK, TIMING_EVERY, URGENT_FOR, URGENT_PERIOD,
    URGENT_SPACING, USUAL_SPACING,
};
use crate::{Charge, Costs, Decision, Load, Nanos, Qos};

/// What a launch does about the other concurrent processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Ignore,
    /// Has a yield point put before it, once the stream has had this much work since the last.
    Yield(Nanos),
    /// Begins a request on the board, which lasts until the program has waited for its work.
    Request,
}

/// The result of a step. The default changes nothing.
#[derive(Default)]
pub struct Verdict {
    /// Since the last step, if other processes have been on the card.
    progress: Option<Nanos>,
    longest_lag: Nanos,
    way: Way,
    next_step: Option<Nanos>,
}

/// One concurrent process on one card.
#[derive(Default)]
pub struct Arbiter {
    tenant: u64,
    peers: Vec<(u64, Notice)>,
    meter: ProgressMeter,
    last: Option<Moment>,
    wanted_at: Nanos,
    /// When it last went for a whole step without wanting the card.
    rested_at: Nanos,
    deep_until: Nanos,
    /// The progress that it is owed. Negative if it is ahead.
    deficit: i64,
    /// For how long its requests may yet keep the others off the card.
    allowance: Option<Nanos>,
    is_urgent: bool,
    turn: Turn,
}

/// What a step saw, for the next to compare with.
#[derive(Clone, Copy)]
struct Moment {
    now: Nanos,
    in_flight: bool,
    wants: bool,
    is_clear: bool,
    own_requests: Nanos,
    others_requests: Nanos,
}

impl Verdict {
    /// Beside others, a tenant pays for its progress and not for its time in flight.
    pub fn charge(&self, sampled: Charge, qos: Qos) -> Charge {
        self.progress.map_or(sampled, |progress| sampled.for_progress(progress, qos, self.longest_lag))
    }

    /// Adds to the pacer's decision. Launches must be listed beside any peer, since progress is counted from them.
    pub fn amend(&self, mut decision: Decision) -> Decision {
        decision.rule.way = self.way;
        if self.way != Way::Ignore {
            decision.paced = true;
            decision.rule.horizon.get_or_insert(LOOSE_HORIZON);
        }
        decision.next_step = decision.next_step.into_iter().chain(self.next_step).min();
        decision
    }
}

impl Arbiter {
    pub fn new(tenant: u64) -> Self {
        Self { tenant, ..Self::default() }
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
            return Verdict::default();
        };
        self.look(now, load, seat);
        let has_rivals = self.rivals(now).next().is_some();
        let entitled = Entitlement::of(self.tenant, qos, self.rivals(now));
        let (own_requests, others_requests) = seat.count_request(now);
        let moment = Moment {
            now,
            in_flight: load.in_flight,
            wants: load.in_flight || load.waiting,
            is_clear: !has_rivals || self.turn.clear_since().is_some(),
            own_requests,
            others_requests,
        };
        let mut last = self.last.unwrap_or(moment);
        // A launch that waited at the last step went to the card just after it, if that step let it.
        last.in_flight |= last.wants && is_open;
        if self.last.is_none() || !(last.wants || moment.wants) {
            self.rested_at = now;
        }
        let progress = self.account(last, moment, qos, entitled, costs);

        let wish = self.wish(last, moment, entitled, load, is_open);
        let stopped = self.turn.has_stopped(now, load);
        load.held = if stopped { now.saturating_sub(last.now) } else { 0 };
        seat.show(&Notice {
            written_at: now,
            tenant: self.tenant,
            wanted_at: self.wanted_at,
            booked: entitled.booked,
            appetite: entitled.appetite,
            claim: wish.claim,
            urgent: self.is_urgent,
            stopped,
            on_trial: !stopped && load.longest_running > load.longest_known,
        });
        self.turn.act(now, wish, seat, &self.peers);
        let has_ended = !load.in_flight && now.saturating_sub(seat.launched_at()) >= LAUNCH_PAUSE;
        if seat.has_request() && (has_ended || !self.is_urgent) {
            seat.end_request(now);
        }

        // Steps go on through short pauses. One that a launch had caused would always find work in flight.
        let is_awake = !self.peers.is_empty() && now.saturating_sub(self.wanted_at) < FRESH;
        self.last = is_awake.then_some(moment);
        costs.watch(!self.peers.is_empty(), moment.is_clear);
        let period = if seat.has_request() { URGENT_PERIOD } else { CONCURRENT_PERIOD };
        Verdict {
            progress: has_rivals.then_some(progress),
            longest_lag: self.longest_lag(now, qos, entitled),
            way: self.way(now),
            next_step: is_awake.then_some(now + period),
        }
    }

    fn look(&mut self, now: Nanos, load: &Load, seat: &Seat<'_>) {
        seat.board().release_silent(now);
        self.peers.clear();
        if self.peers.try_reserve(SEATS).is_ok() {
            self.peers.extend(seat.peers(now));
        }
        if load.is_active() || load.waiting {
            self.wanted_at = now;
        }
        if load.remaining >= DEEP_QUEUE {
            self.deep_until = now + DEEP_FOR;
        }
        self.turn = self.turn.next(now, seat, self.rivals(now));
    }

    /// The peers that want the card.
    fn rivals(&self, now: Nanos) -> impl Iterator<Item = &Notice> + Clone {
        let notices = self.peers.iter().map(|(_, notice)| notice);
        notices.filter(move |notice| now.abs_diff(notice.wanted_at) < FRESH)
    }

    /// Settles the time between two steps, and gives the progress in it.
    fn account(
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
        let length = gap.saturating_sub(moment.others_requests.wrapping_sub(last.others_requests));
        let halves = |before: bool, after: bool| u64::from(before) + u64::from(after);
        let span = Span {
            now: moment.now,
            length,
            busy: length * halves(last.in_flight, moment.in_flight) / 2,
            is_clear: last.is_clear && moment.is_clear && is_heard && self.last.is_some(),
            is_turn: self.turn.is_own(),
            is_capped: !qos.borrows(),
            finished: costs.finished(),
        };
        let mut progress = self.meter.observe(&span);
        let has_rivals = self.rivals(moment.now).next().is_some();
        if self.is_urgent && has_rivals {
            let requested = moment.own_requests.wrapping_sub(last.own_requests);
            progress = Progress { measured: requested, ..Progress::default() };
        }
        let wanted = if span.is_turn { gap } else { gap * halves(last.wants, moment.wants) / 2 };
        self.deficit = match has_rivals && self.last.is_some() && !self.is_urgent {
            true => next_deficit(self.deficit, wanted, entitled.total, progress, span.is_turn),
            false => 0,
        };
        let total = progress.measured + progress.estimated;
        self.spend_allowance(gap, qos, entitled, if has_rivals { total + progress.withheld } else { 0 });
        total
    }

    /// High priority counts while the process keeps within its share.
    fn spend_allowance(&mut self, gap: Nanos, qos: Qos, entitled: Entitlement, used: Nanos) {
        let rate = if qos.spare_first { entitled.total } else { entitled.booked.min(entitled.total) };
        let most = (ALLOWANCE_SAVED * rate).min(LONGEST_URGENCY * WHOLE.saturating_sub(rate).max(1)) / WHOLE;
        let earned = if self.last.is_some() { gap } else { FRESH } * rate / WHOLE;
        let allowance = (self.allowance.unwrap_or(most) + earned).saturating_sub(used).min(most);
        self.allowance = Some(allowance);
        self.is_urgent = qos.is_high() && allowance > if self.is_urgent { 0 } else { most / 2 };
    }

    /// The wall time by which the process is behind.
    fn lag(&self, entitled: Entitlement) -> Nanos {
        self.deficit.max(0) as u64 * WHOLE / entitled.total
    }

    /// A light tenant saves its share, so that it never waits. One that stays busy keeps only what it is behind by:
    /// beside others it could spend savings only slowly, and would be above its cap for seconds.
    fn longest_lag(&self, now: Nanos, qos: Qos, entitled: Entitlement) -> Nanos {
        let is_steady = now.saturating_sub(self.rested_at) >= IDLE_LAG;
        self.lag(entitled) + if is_steady { 2 * qos.lag_to_resume() } else { qos.longest_lag(false) }
    }

    /// A process asks for a turn to catch up, or to time its kernels.
    fn wish(&self, last: Moment, moment: Moment, entitled: Entitlement, load: &Load, is_open: bool) -> Wish {
        let rivals = self.rivals(moment.now).count() as u64;
        let can_run = rivals > 0 && (load.is_active() || (load.waiting && is_open));
        let lag = self.lag(entitled);
        let is_behind = lag > if self.turn.is_own() { 0 } else { BEHIND };
        // Everybody would be held up while the process waited for such a rival to stop.
        let can_time = !self.rivals(moment.now).any(|rival| rival.on_trial);
        let is_due = can_time && self.meter.solo.is_due(moment.now, TIMING_EVERY * (rivals + 1));
        // Brief requests are not worth stopping the others for.
        let is_busy = self.turn.is_own() || (last.in_flight && moment.in_flight && self.last.is_some());
        Wish {
            claim: (can_run && !self.is_urgent && (is_behind || (is_due && is_busy))).then_some(lag),
            can_run,
            timing: (is_due || (can_time && !self.meter.knows_kernels)).then_some(load.longest_known),
        }
    }

    fn way(&self, now: Nanos) -> Way {
        let is_urgent = |notice: &Notice| notice.urgent && now.abs_diff(notice.wanted_at) < URGENT_FOR;
        if self.peers.is_empty() {
            Way::Ignore
        } else if self.is_urgent {
            Way::Request
        } else if !self.peers.iter().any(|(_, notice)| is_urgent(notice)) {
            Way::Yield(USUAL_SPACING)
        } else if now < self.deep_until {
            // The host is well ahead of the card, and so has the time for a yield point at every launch.
            Way::Yield(0)
        } else {
            Way::Yield(URGENT_SPACING)
        }
    }
}

/// `wanted` is for how long the process wanted the card, and `entitled` the thousandths of it that it may count on.
fn next_deficit(deficit: i64, wanted: Nanos, entitled: u64, progress: Progress, is_turn: bool) -> i64 {
    let owed = wanted * entitled.saturating_sub(SLACK).max(entitled.div_ceil(2)) / WHOLE;
    let made = progress.measured + progress.withheld + progress.estimated * (WHOLE - DOUBT) / WHOLE;
    // A lead that held nobody back is not kept for long. The kernel that gains it counts whole, however long it was.
    let is_forgotten = deficit < -(if is_turn { LONGEST_LAG } else { MOST_AHEAD } as i64);
    let counted = if is_forgotten { made.min(owed) } else { made };
    (deficit + owed as i64 - counted as i64).min((LONGEST_LAG * entitled / WHOLE) as i64)
}
