//! The progress that a concurrent process is owed.

use super::entitlement::{Entitlement, WHOLE};
use super::progress::Progress;
use crate::Nanos;
use crate::tuning::{BEHIND, DOUBT, LEAST_DOUBT, LONGEST_LAG, LONGEST_LEAD, MOST_AHEAD, SLACK};

/// How far a process is behind, by two measures. They part for small kernels, which MPS slows.
#[derive(Clone, Copy, Default)]
pub(super) struct Deficits {
    /// Against its entitlement, at its speed under MPS. A card can always pay this.
    shared: Deficit,
    /// Against its booking, at its native speed. This is paid only out of what rivals have beyond their due.
    native: Deficit,
}

/// How things stood with the other processes during a span.
#[derive(Clone, Copy)]
pub(super) struct Rivalry {
    /// Somebody had the turn, so that the progress was at another's cost.
    pub is_contested: bool,
    pub is_rival_short: bool,
}

impl Deficits {
    /// After a span in which the process wanted the card for so long, and made this progress.
    pub fn next(self, wanted: Nanos, progress: Progress, entitled: Entitlement, rivalry: Rivalry) -> Self {
        let Rivalry { is_contested, is_rival_short } = rivalry;
        // The margin for error comes out of the rival's share, which is known to be unmet.
        let doubt = if is_rival_short && !self.is_short(entitled) { LEAST_DOUBT } else { DOUBT };
        let trusted = progress.estimated * (WHOLE - doubt) / WHOLE;
        let made = (progress.measured + progress.withheld + trusted) as i64;
        Self {
            shared: self.shared.next(wanted, made, entitled.total, is_contested),
            native: self.native.next(wanted, made - progress.overhead as i64, entitled.floor(), is_contested),
        }
    }

    /// The wall time by which the process is behind its entitlement.
    pub fn lag(self, entitled: Entitlement) -> Nanos {
        self.shared.lag(entitled.total)
    }

    /// Whether it is behind its booking because MPS slows its kernels.
    pub fn is_short(self, entitled: Entitlement) -> bool {
        self.native.lag(entitled.floor()) > self.lag(entitled) + BEHIND
    }

    /// The wall time for which it could be held, and still be owed nothing.
    pub fn lead(self, entitled: Entitlement) -> Nanos {
        self.shared.lead(entitled.total).min(self.native.lead(entitled.floor()))
    }

    /// Whether it needs a turn, or the rest of the one that it has. The greatest claim goes first.
    pub fn claim(self, entitled: Entitlement, is_turn: bool, rivals_lead: Nanos) -> Option<Nanos> {
        let least = if is_turn { 0 } else { BEHIND };
        let (lag, native_lag) = (self.lag(entitled), self.native.lag(entitled.floor()));
        let shared_claim = (lag > least).then_some(lag);
        // This is scaled to rank below the claim of any process that waits for its entitlement.
        let native_claim =
            (native_lag > least && rivals_lead > least).then_some(native_lag * BEHIND / LONGEST_LAG);
        shared_claim.max(native_claim)
    }
}

/// Negative if the process is ahead. In each method, `rate` is the thousandths of the card that it may count on.
#[derive(Clone, Copy, Default)]
struct Deficit(i64);

impl Deficit {
    fn next(self, wanted: Nanos, made: i64, rate: u64, is_contested: bool) -> Self {
        let owed = (wanted * (rate - SLACK.min(rate / 10)) / WHOLE) as i64;
        // A lead that held nobody back is not kept for long. The kernel that gains it counts whole, however long it was.
        let most_ahead = if is_contested { MOST_AHEAD.max(LONGEST_LEAD * rate / WHOLE) } else { MOST_AHEAD };
        let counted = if self.0 < -(most_ahead as i64) { made.min(owed) } else { made };
        Self((self.0 + owed - counted).min((LONGEST_LAG * rate / WHOLE) as i64))
    }

    fn lag(self, rate: u64) -> Nanos {
        self.0.max(0) as u64 * WHOLE / rate
    }

    fn lead(self, rate: u64) -> Nanos {
        self.0.min(0).unsigned_abs() * WHOLE / rate
    }
}
