//! Whether a process's work has stopped for another's turn, and whether the others may count on that.

use super::turns::Turn;
use crate::tuning::{CONCURRENT_PERIOD, PERSISTENT, USUAL_SPACING};
use crate::{Load, Nanos};

#[derive(Default)]
pub(super) struct Stopping {
    /// Since when peers could not have told how long its work would take to stop.
    unsure_since: Option<Nanos>,
    /// It may be running a kernel of unknown cost.
    is_on_trial: bool,
    /// It has queued work with no yield points.
    is_unyielding: bool,
}

impl Stopping {
    pub fn observe(&mut self, now: Nanos, load: &Load, has_peers: bool) {
        let is_on_trial = load.longest_running > load.longest_known;
        let is_unsure = has_peers && (is_on_trial || load.is_unyielding);
        self.unsure_since = is_unsure.then(|| self.unsure_since.unwrap_or(now));
        // Such work may never end. The others time their kernels beside it, or they could never run at once.
        let is_persistent = self.unsure_since.is_some_and(|since| now.saturating_sub(since) >= PERSISTENT)
            && (load.stuck >= PERSISTENT || load.unlisted);
        self.is_on_trial = is_on_trial && !is_persistent;
        self.is_unyielding = load.is_unyielding && !is_persistent;
    }

    /// Whether it may take long to stop. Nobody waits for an urgent process's requests.
    pub fn is_slow(&self, is_urgent: bool) -> bool {
        self.is_on_trial || (self.is_unyielding && !is_urgent)
    }

    /// Whether its work is held at yield points, and none of it still runs.
    ///
    /// A stream with yield points has met one if it has moved since the turn began. One that has not moved is given
    /// twice its longest kernel, which runs beside the holder's.
    pub fn has_stopped(&self, now: Nanos, turn: Turn, load: &Load) -> bool {
        let Turn::Others { since } = turn else { return false };
        let age = now.saturating_sub(since);
        // A move is seen up to a step late.
        let has_moved = load.stuck + CONCURRENT_PERIOD < age;
        let longest = if self.is_on_trial { load.longest_running } else { load.longest_known };
        let has_had_time = age >= 2 * (longest + USUAL_SPACING);
        !load.in_flight || (!self.is_unyielding && (has_moved || has_had_time))
    }
}
