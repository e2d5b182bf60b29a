//! Who has the card to itself, and whether the others have stopped for it.

use super::board::{Notice, Seat};
use crate::Nanos;
use crate::tuning::{FRESH, LATER_TIMING, LONGEST_HANDOVER, LONGEST_LAG, SHORTEST_TURN};

#[derive(Clone, Copy, Default)]
pub(super) enum Turn {
    #[default]
    Nobodys,
    Own {
        since: Nanos,
        /// Since when all the others have been stopped.
        clear_since: Option<Nanos>,
    },
    /// Since when it has been one other process's or another's.
    Others { since: Nanos },
}

/// What a process wants of the turn.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub claim: Option<Nanos>,
    /// It has work to run.
    pub can_run: bool,
    /// No rival is slow to stop, so it can tell soon that they have all stopped.
    pub can_clear: bool,
    /// It has to time its kernels, the longest of which takes about this long.
    pub timing: Option<Nanos>,
}

impl Turn {
    /// Follows the board. `rivals` are the other processes that want the card.
    pub fn next<'a>(self, now: Nanos, seat: &Seat<'_>, mut rivals: impl Iterator<Item = &'a Notice>) -> Self {
        let (holder, since) = seat.turn(now);
        if holder == seat.bit() {
            let is_clear = rivals.all(|rival| rival.urgent || (rival.stopped && rival.written_at >= since));
            return Self::Own { since, clear_since: is_clear.then(|| self.clear_since().unwrap_or(now)) };
        }
        match self {
            _ if holder == 0 => Self::Nobodys,
            Self::Others { since } => Self::Others { since: since.max(seat.free_until()) },
            _ => Self::Others { since },
        }
    }

    pub fn is_nobodys(self) -> bool {
        matches!(self, Self::Nobodys)
    }

    pub fn is_own(self) -> bool {
        matches!(self, Self::Own { .. })
    }

    pub fn clear_since(self) -> Option<Nanos> {
        if let Self::Own { clear_since, .. } = self { clear_since } else { None }
    }

    /// Takes a free turn or hands one on, to whoever is furthest behind. So the card is never idle between two.
    pub fn act(self, now: Nanos, wish: Wish, seat: &Seat<'_>, peers: &[(u64, Notice)]) {
        let fresh = peers.iter().filter(|(_, notice)| now.abs_diff(notice.written_at) < FRESH);
        let claims = fresh.filter_map(|&(bit, notice)| Some((notice.claim?, bit)));
        let first = claims.chain(wish.claim.map(|lag| (lag, seat.bit()))).max().map_or(0, |(_, bit)| bit);
        match self {
            Self::Nobodys if first == seat.bit() => seat.pass_turn(0, first, now),
            Self::Own { .. } if first != seat.bit() && !self.is_kept(now, wish) => {
                seat.pass_turn(seat.bit(), first, now);
            }
            _ => {}
        }
    }

    /// Whether the turn is too young to end, whoever else wants it.
    fn is_kept(self, now: Nanos, wish: Wish) -> bool {
        let Self::Own { since, clear_since } = self else { return false };
        let age = now.saturating_sub(since);
        let clear_for = clear_since.map_or(0, |since| now.saturating_sub(since));
        // Timing a kernel takes the end of one, and the whole of the next.
        let is_timing =
            wish.timing.is_some_and(|longest| clear_for < (longest * 5 / 2).max(2 * LATER_TIMING));
        // Turns that ended before the others had stopped would all be spent in handing over.
        let longest_handover = if wish.can_clear { LONGEST_HANDOVER } else { SHORTEST_TURN };
        let is_young = clear_for < SHORTEST_TURN && age < longest_handover;
        wish.can_run && (is_young || (is_timing && age < LONGEST_LAG))
    }
}
