//! For how long a process of high priority may yet keep others from their shares. It earns that at its own.

use super::entitlement::{Entitlement, WHOLE};
use crate::tuning::{ALLOWANCE_SAVED, LONGEST_URGENCY};
use crate::{Nanos, Qos};

#[derive(Default)]
pub(super) struct Allowance {
    /// `None` is all that it may save.
    left: Option<Nanos>,
    /// Its requests go first. Once they have used the allowance up, it waits for half of that and an idle moment.
    pub is_urgent: bool,
}

impl Allowance {
    pub fn settle(&mut self, elapsed: Nanos, used: Nanos, qos: Qos, entitled: Entitlement, in_flight: bool) {
        let rate = if qos.spare_first { entitled.total } else { entitled.floor() };
        let most = (ALLOWANCE_SAVED * rate).min(LONGEST_URGENCY * WHOLE.saturating_sub(rate).max(1)) / WHOLE;
        let left = (self.left.unwrap_or(most) + elapsed * rate / WHOLE).saturating_sub(used).min(most);
        self.left = Some(left);
        // Work in flight may be held at a yield point. Only a turn frees it, and an urgent process asks for none.
        let may_begin = left > most / 2 && !in_flight;
        self.is_urgent = qos.is_high() && if self.is_urgent { left > 0 } else { may_begin };
    }
}
