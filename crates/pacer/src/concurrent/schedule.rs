//! When a process checks what its kernels take alone.
//!
//! A check holds the others up. So while all keep up, checks are rare and spread out. Where running freely keeps
//! leaving somebody behind, turns are taken anyway, and a wrong timing would move shares.

use super::entitlement::{Entitlement, WHOLE};
use super::turns::Turn;
use crate::Nanos;
use crate::tuning::{BEHIND, CONTENDED_TIMING_EVERY, CONTENTION_STEP, LEAST_TIMING_GAP, TIMING_EVERY};

#[derive(Default)]
pub(super) struct TimingSchedule {
    /// Each turn that ends free running to catch up puts this off by a step.
    calm_at: Nanos,
    /// When it last saw nobody's turn, anybody's, and somebody else's.
    free_at: Nanos,
    turn_at: Nanos,
    others_turn_at: Nanos,
}

impl TimingSchedule {
    /// `is_catching_up` says whether some process asks for a turn because it is behind.
    pub fn observe(&mut self, now: Nanos, turn: Turn, is_catching_up: bool) {
        // After a shorter gap, it was the turn before that left the process behind.
        let has_run_freely = now.saturating_sub(self.turn_at) >= BEHIND;
        if has_run_freely && !turn.is_nobodys() && is_catching_up {
            self.calm_at = (self.calm_at.max(now) + CONTENTION_STEP).min(now + 5 * CONTENTION_STEP);
        }
        if turn.is_nobodys() {
            self.free_at = now;
        } else {
            self.turn_at = now;
        }
        if matches!(turn, Turn::Others { .. }) {
            self.others_turn_at = now;
        }
    }

    /// The time from one check to the next. `can_check_often` says that checks cost the process itself little.
    pub fn interval(
        &self,
        now: Nanos,
        turn: Turn,
        can_check_often: bool,
        entitled: Entitlement,
        rivals: u64,
    ) -> Nanos {
        let usual = TIMING_EVERY * (rivals + 1);
        // Checks themselves can leave somebody behind, but not three times in quick succession.
        let is_contended = self.calm_at > now + 2 * CONTENTION_STEP;
        let is_all_turns = now.saturating_sub(self.free_at) > CONTENTION_STEP;
        let follows_another = now.saturating_sub(self.others_turn_at) < TIMING_EVERY / 2;
        // A check costs no overlap where there is none, and a process that has the turn only makes it a little longer.
        let is_cheap = is_contended || is_all_turns || (turn.is_own() && !follows_another);
        if is_cheap && can_check_often {
            (CONTENDED_TIMING_EVERY * WHOLE / entitled.total).max(LEAST_TIMING_GAP).min(usual)
        } else if follows_another {
            2 * usual
        } else {
            usual
        }
    }
}
