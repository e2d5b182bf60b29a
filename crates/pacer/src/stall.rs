//! Lets launches through when work has stalled, since a kernel may be waiting for one that is held back,
//! in this process or another of the tenant's.

use crate::tuning::{DEEP_WAIT, STALL};
use crate::{Load, Nanos, SECOND};

/// Launches that each stream may make in spite of everything, as work in flight may be waiting for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Escape {
    pub(crate) round: u32,
    pub(crate) launches: u32,
}

#[derive(Default)]
pub(crate) struct StallWatch {
    pub stalled: bool,
    pub escape: Escape,
    escaped_at: Nanos,
    debt_when_moving: Nanos,
    queued: Nanos,
    /// When a launch was last seen to finish, on any stream.
    finished_at: Nanos,
    /// The most that has been queued beside the slowest stream, since every stream last moved.
    most_beside: Nanos,
    /// For how long the streams have stood at yield points since then.
    held: Nanos,
}

impl StallWatch {
    /// `debt` is the card's time that the tenant has used beyond its share.
    pub fn update(&mut self, now: Nanos, load: &Load, debt: Nanos, sibling_stalled: bool) {
        if load.queued < core::mem::replace(&mut self.queued, load.queued) + load.launched {
            self.finished_at = now;
        }
        if load.stuck < DEEP_WAIT {
            (self.debt_when_moving, self.most_beside, self.held) = (debt, 0, 0);
        }
        self.held += load.held;
        self.most_beside = self.most_beside.max(load.queued - load.queued_on_stuck);
        // A stream may have to wait for all the others, but only for as long as they move.
        let since_finish = now.saturating_sub(self.finished_at).min(load.stuck);
        let overdue = since_finish.max(load.stuck.saturating_sub(self.most_beside));
        // A tenant in debt waits longer for a stall to count, or a run of long kernels could escape for ever.
        let allowed = STALL + (3 * load.longest_running).min(2 * SECOND) + 2 * self.debt_when_moving;
        self.stalled = load.in_flight && overdue > allowed + self.held;
        if !self.stalled && !sibling_stalled {
            self.escape.launches = 0;
        } else if load.waiting && now.saturating_sub(self.escaped_at) >= STALL {
            let launches = self.escape.launches.saturating_mul(2).max(1);
            (self.escape, self.escaped_at) =
                (Escape { round: self.escape.round.wrapping_add(1), launches }, now);
        }
    }
}
