//! What a tenant is owed. Using `t` of the card at a share `s` pays for `t / s` of wall time.

use aliquot_limits::{Policy, Priority};

use crate::tuning::{
    CONTENDED_LAG, FADE, FADING_LAG, FLOOR_SHARE, IDLE_LAG, LONGEST_DEBT, LONGEST_SPRINT, MOST_UNUSED, POINT,
    SHORTEST_LAG, SHORTEST_RUN,
};
use crate::{MILLISECOND, Nanos};

/// What a tenant was promised on one card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qos {
    /// Percent of the card's time. 0 books none.
    pub share: u8,
    pub policy: Policy,
    pub priority: Priority,
    /// Lifts the bound on the spare time that high priority gets.
    pub spare_first: bool,
}

/// The two words that a tenant's processes share. Zeroes are a new account.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    /// The tenant is owed time while this is in the past.
    pub paid_until: Nanos,
    /// The low half is microseconds of use, which fade over a second. The high half is the millisecond at
    /// which it was written.
    pub recent_use: u64,
}

/// What one step of one process adds to the account. Each word is changed on its own, atomically.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    /// The card's time.
    pub used: Nanos,
    /// Wall time for which a launch was held back.
    pub waited: Nanos,
    /// The time for which others could not use the card.
    pub(crate) occupied: Nanos,
    /// The floor of recent use, in microseconds.
    pub(crate) least_recent: u64,
    pub(crate) now: Nanos,
    /// This process's part of the time since its last step.
    pub(crate) elapsed: Nanos,
    pub(crate) paid_for: Nanos,
    pub(crate) oldest_owed: Nanos,
}

impl Qos {
    pub(crate) fn weight(self) -> u64 {
        u64::from(self.share).clamp(FLOOR_SHARE, 100)
    }

    /// Whether the tenant may use time that nobody is owed.
    pub(crate) fn borrows(self) -> bool {
        self.policy != Policy::Force || matches!(self.share, 0 | 100)
    }

    pub(crate) fn is_high(self) -> bool {
        self.priority == Priority::High
    }

    /// The share that others have to leave it. A tenant that is never paced holds nobody back either.
    pub(crate) fn has_share(self) -> bool {
        self.share > 0 && self.policy != Policy::Disable
    }

    pub(crate) fn recent_micros_at_share(self) -> u64 {
        u64::from(self.share) * POINT
    }

    pub(crate) fn least_recent_micros(self) -> u64 {
        self.recent_micros_at_share().saturating_sub(MOST_UNUSED)
    }

    pub(crate) fn wall_time_for(self, used: Nanos) -> Nanos {
        used.saturating_mul(100) / self.weight()
    }

    pub(crate) fn longest_lag(self, contended: bool) -> Nanos {
        let sprint = LONGEST_SPRINT * (100 - self.weight()) / self.weight();
        if contended { CONTENDED_LAG } else { sprint.clamp(SHORTEST_LAG, IDLE_LAG) }
    }

    pub(crate) fn lag_to_resume(self) -> Nanos {
        self.wall_time_for(SHORTEST_RUN).min(self.longest_lag(false) / 2)
    }
}

impl Charge {
    /// The same step's charge for a process that has had rivals, and has made this much progress. Its unused
    /// share is kept for `longest_lag`.
    pub(crate) fn for_progress(self, used: Nanos, qos: Qos, longest_lag: Nanos) -> Self {
        let oldest_owed = self.now.saturating_sub(longest_lag);
        Self { used, occupied: used, paid_for: qos.wall_time_for(used), oldest_owed, ..self }
    }

    pub fn pay(&self, paid_until: Nanos) -> Nanos {
        let paid_until = paid_until.max(self.oldest_owed);
        let faded =
            self.now.saturating_sub(paid_until).saturating_sub(FADING_LAG) * self.elapsed.min(FADE) / FADE;
        paid_until.saturating_add(faded + self.paid_for).min(self.now + LONGEST_DEBT)
    }

    pub fn record(&self, recent_use: u64) -> u64 {
        let micros =
            (faded(recent_use, self.now) + self.occupied / 1000).clamp(self.least_recent, u32::MAX.into());
        (self.now / MILLISECOND) << 32 | micros
    }
}

impl Account {
    /// When a tenant that was stopped is owed enough to start again.
    pub(crate) fn resumes_at(self, qos: Qos) -> Nanos {
        self.paid_until.saturating_add(qos.lag_to_resume())
    }

    /// The card's time that the tenant has used beyond its share.
    pub(crate) fn debt(self, now: Nanos, qos: Qos) -> Nanos {
        self.paid_until.saturating_sub(now) / 100 * qos.weight()
    }

    pub(crate) fn has_savings(self, now: Nanos, qos: Qos) -> bool {
        now.saturating_sub(self.paid_until) >= qos.longest_lag(false) / 2
    }

    /// How many microseconds of its recent use the tenant has borrowed. Negative if it is within its share.
    pub(crate) fn beyond_share(self, now: Nanos, qos: Qos) -> i64 {
        faded(self.recent_use, now) as i64 - qos.recent_micros_at_share() as i64
    }
}

fn faded(recent_use: u64, now: Nanos) -> u64 {
    // Another process may have written a slightly later time.
    let age = ((now / MILLISECOND) as u32).wrapping_sub((recent_use >> 32) as u32) as i32;
    let mut micros = recent_use & u64::from(u32::MAX);
    let mut left = if age.unsigned_abs() > 8000 { return 0 } else { age.max(0) as u64 };
    while left > 0 {
        let step = left.min(100);
        micros = micros * 1000 / (1000 + step);
        left -= step;
    }
    micros
}
