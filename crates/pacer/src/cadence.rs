//! How often to look, and how much work may be queued between two looks.
//!
//! Each look wakes a thread with cold caches, which takes 0.1 ms in a virtual machine. So looks are close
//! together only where something depends on them.

use crate::habit::Habit;
use crate::meter::Period;
use crate::{Load, MICROSECOND, MILLISECOND, Nanos};

/// A process that wants the card shows at least this often that it is alive.
pub(crate) const HEARTBEAT: Nanos = 20 * MILLISECOND;
/// The period at the end of a queue that nothing follows.
const LAST_PERIOD: Nanos = 3 * MILLISECOND;
/// What a process whose costs mislead shows of its last queue, so that the next in turn looks again soon.
const DOUBTFUL_DRAIN: Nanos = 7 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cadence {
    /// The gate is not about to close.
    Loose,
    Usual,
    /// Somebody's requests are to go first.
    Urgent,
}

impl Cadence {
    /// The mean time between samples.
    pub const fn period(self) -> Nanos {
        match self {
            Self::Loose => 10 * MILLISECOND,
            Self::Usual => 6 * MILLISECOND,
            Self::Urgent => 1250 * MICROSECOND,
        }
    }

    /// How much work a stream may queue. Unless urgent, it outlasts the longest time between two looks.
    pub const fn horizon(self, is_misled: bool) -> Nanos {
        let horizon = match self {
            Self::Loose => 60 * MILLISECOND,
            Self::Usual => 20 * MILLISECOND,
            Self::Urgent => return 2 * MILLISECOND,
        };
        if is_misled { horizon * 3 / 2 } else { horizon }
    }

    /// The period after one that ends at `covered_until`.
    pub fn next_period(
        self,
        now: Nanos,
        covered_until: Nanos,
        load: &Load,
        habit: &Habit,
        open: bool,
    ) -> Period {
        let period = self.period();
        let is_trusted = load.in_flight && habit.is_deep(now) && !habit.is_misled(now);
        let sure = if is_trusted { (now + load.sure).saturating_sub(covered_until.max(now)) } else { 0 };
        if open {
            // Wrong costs would have idle time charged here, so a process that has much of it is always sampled.
            let most = (now + period * 3 / 2).saturating_sub(covered_until.max(now));
            Period { unsampled: if habit.is_seldom_idle() { sure.min(most) } else { 0 }, sampled: period }
        } else {
            // The end of the last queue is what makes charges vary, so periods shorten towards it.
            let shortest = if load.remaining > 0 { period.min(LAST_PERIOD) } else { period };
            Period { unsampled: 0, sampled: sure.min(HEARTBEAT).max(shortest) }
        }
    }
}

/// For how much longer a process should tell its rivals that it is busy.
pub(crate) fn shown_drain(now: Nanos, load: &Load, habit: &Habit, open: bool) -> Nanos {
    if habit.is_misled(now) && !open { load.remaining.min(DOUBTFUL_DRAIN) } else { load.remaining }
}
