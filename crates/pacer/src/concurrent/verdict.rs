//! What an arbiter's step adds to the pacer's.

use crate::tuning::LOOSE_HORIZON;
use crate::{Charge, Decision, Nanos, Qos};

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
    pub(super) progress: Option<Nanos>,
    /// For how long its unused share is kept then.
    pub(super) longest_lag: Nanos,
    pub(super) way: Way,
    pub(super) next_step: Option<Nanos>,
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
