//! How long a call waits for others that are under way. One of them may be in a stopped process.

use aliquot_pacer::{MICROSECOND, MILLISECOND, Nanos, SECOND};

use crate::sys;
use crate::table::scatter;

const LONGEST_WAIT: Nanos = 2 * SECOND;
const FIRST_PAUSE: Nanos = 100 * MICROSECOND;
const LONGEST_PAUSE: Nanos = 10 * MILLISECOND;

pub struct Patience {
    waited: Nanos,
    next_pause: Nanos,
}

impl Patience {
    pub fn new() -> Self {
        Self { waited: 0, next_pause: FIRST_PAUSE }
    }

    /// Sleeps a little, or says that the time is up.
    pub fn pause(&mut self) -> bool {
        if self.waited >= LONGEST_WAIT {
            return false;
        }
        // Of two calls that each stood back for the other, one should come back first.
        let pause = scatter(sys::now()) % self.next_pause;
        sys::sleep(pause);
        self.waited += pause;
        self.next_pause = LONGEST_PAUSE.min(2 * self.next_pause);
        true
    }
}
