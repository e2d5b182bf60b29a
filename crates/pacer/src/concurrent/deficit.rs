//! The progress that a concurrent process is owed.

use super::entitlement::WHOLE;
use super::progress::Progress;
use crate::Nanos;
use crate::tuning::{DOUBT, LONGEST_LAG, LONGEST_LEAD, MOST_AHEAD, SLACK};

/// Negative if the process is ahead. In each method, `entitled` is the thousandths of the card that it may count on.
#[derive(Clone, Copy, Default)]
pub(super) struct Deficit(i64);

impl Deficit {
    /// After a span in which the process wanted the card for so long, and made this progress.
    pub fn next(self, wanted: Nanos, progress: Progress, entitled: u64, is_turn: bool) -> Self {
        let owed = wanted * (entitled - SLACK.min(entitled / 10)) / WHOLE;
        let made = progress.measured + progress.withheld + progress.estimated * (WHOLE - DOUBT) / WHOLE;
        // A lead that held nobody back is not kept for long. The kernel that gains it counts whole, however long it was.
        let most_ahead = if is_turn { MOST_AHEAD.max(LONGEST_LEAD * entitled / WHOLE) } else { MOST_AHEAD };
        let counted = if self.0 < -(most_ahead as i64) { made.min(owed) } else { made };
        Self((self.0 + owed as i64 - counted as i64).min((LONGEST_LAG * entitled / WHOLE) as i64))
    }

    /// The wall time by which the process is behind.
    pub fn lag(self, entitled: u64) -> Nanos {
        self.0.max(0) as u64 * WHOLE / entitled
    }
}
