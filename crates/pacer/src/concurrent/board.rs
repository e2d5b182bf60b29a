//! The page of memory through which the concurrent processes on a card give way to each other.
//!
//! Each process has a seat, and one bit in the word `passing`. Its streams wait, on the card, while that bit is
//! clear. So a store by any process stops the others after the kernels that they are running.
//!
//! Version 1 is 64 rows of eight words. The first row is `passing`, `requests`, `turn`, the time at which the turn
//! began, the total length of all requests, and the last time at which nobody had a turn.
//! Each other row is a seat's [`Notice`]. Zeroes are a new board.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::tuning::{FRESH, PRESENT};
use crate::{Heartbeat, Nanos};

/// MPS takes fewer clients than this.
pub const SEATS: usize = 63;
const EVERYONE: u64 = u64::MAX;

#[repr(C)]
pub struct Board {
    passing: AtomicU64,
    /// The seats that have an urgent request under way. They alone pass.
    requests: AtomicU64,
    /// The seat that alone passes between such requests, or 0.
    turn: AtomicU64,
    turn_since: AtomicU64,
    requested: AtomicU64,
    free_until: AtomicU64,
    unused: [AtomicU64; 2],
    rows: [Row; SEATS],
}

type Row = [AtomicU64; 8];

/// What a process shows the others. A reader may mix the words of two notices, which misleads it for one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Notice {
    pub written_at: Nanos,
    pub tenant: u64,
    /// When it last wanted the card.
    pub wanted_at: Nanos,
    /// Its part of its tenant's share, in thousandths of the card.
    pub booked: u64,
    /// Spare capacity is split in proportion to this.
    pub appetite: u64,
    /// It asks for a turn, and is this far behind. The furthest behind goes first.
    pub claim: Option<Nanos>,
    /// Its requests go first.
    pub urgent: bool,
    /// Somebody else has the turn, and none of its work still runs.
    pub stopped: bool,
    /// It may be running a kernel of unknown cost, and so may take long to stop.
    pub on_trial: bool,
}

/// One process's place at a board.
pub struct Seat<'a> {
    board: &'a Board,
    index: usize,
    /// Up to when the request under way has been counted, or 0.
    counted_until: AtomicU64,
    launched_at: AtomicU64,
    requested: AtomicU64,
}

impl Default for Board {
    fn default() -> Self {
        let word = || AtomicU64::new(0);
        Self {
            passing: word(),
            requests: word(),
            turn: word(),
            turn_since: word(),
            requested: word(),
            free_until: word(),
            unused: Default::default(),
            rows: core::array::from_fn(|_| Row::default()),
        }
    }
}

impl Board {
    /// The word that streams wait on. It is the first of the page.
    pub fn passing(&self) -> u64 {
        self.passing.load(SeqCst)
    }

    /// Takes the right of way from processes that are stopped or dead.
    pub fn release_silent(&self, now: Nanos) {
        let is_heard = |index: usize| {
            self.rows.get(index).is_some_and(|[written_at, ..]| now.abs_diff(written_at.load(SeqCst)) < FRESH)
        };
        for word in [&self.requests, &self.turn] {
            let holders = word.load(SeqCst);
            let silent = (0..64).filter(|&index| holders >> index & 1 != 0 && !is_heard(index));
            silent.for_each(|index| _ = word.fetch_and(!(1 << index), SeqCst));
        }
        self.settle();
    }

    /// Derives `passing` from the other words, and does so again if they changed meanwhile.
    fn settle(&self) {
        for _ in 0..SEATS {
            let wanted = match (self.requests.load(SeqCst), self.turn.load(SeqCst)) {
                (0, 0) => EVERYONE,
                (0, turn) => turn,
                (requests, _) => requests,
            };
            if self.passing.swap(wanted, SeqCst) == wanted {
                return;
            }
        }
    }
}

impl Notice {
    fn words(&self) -> [u64; 8] {
        let claim = self.claim.map_or(0, |lag| lag.saturating_add(1));
        let Self { written_at, tenant, wanted_at, booked, appetite, .. } = *self;
        let flags = u64::from(self.urgent) | u64::from(self.stopped) << 1 | u64::from(self.on_trial) << 2;
        [written_at, tenant, wanted_at, booked, appetite, claim, flags, 0]
    }

    fn of(row: &Row) -> Self {
        let [written_at, tenant, wanted_at, booked, appetite, claim, flags, _] =
            row.each_ref().map(|word| word.load(Relaxed));
        // The limits keep sums of a scribbled board from overflowing.
        Self {
            written_at,
            tenant,
            wanted_at,
            booked: booked.min(1000),
            appetite: appetite.min(u32::MAX.into()),
            claim: claim.checked_sub(1),
            urgent: flags & 1 != 0,
            stopped: flags & 2 != 0,
            on_trial: flags & 4 != 0,
        }
    }
}

impl<'a> Seat<'a> {
    /// The caller makes sure that no live process has this index.
    pub fn new(board: &'a Board, index: usize) -> Self {
        let [counted_until, launched_at, requested] = Default::default();
        let seat = Self { board, index: index % SEATS, counted_until, launched_at, requested };
        seat.leave();
        seat
    }

    pub fn board(&self) -> &'a Board {
        self.board
    }

    /// The seat's bit in [`Board::passing`].
    pub fn bit(&self) -> u64 {
        1 << self.index
    }

    /// Stops the others for the launch that follows, until [`Self::end_request`].
    pub fn begin_request(&self, now: Nanos) {
        self.launched_at.store(now, Relaxed);
        if self.board.requests.load(SeqCst) & self.bit() == 0 {
            let [written_at, ..] = &self.board.rows[self.index];
            written_at.store(now, SeqCst);
            self.counted_until.store(now, Relaxed);
            self.board.requests.fetch_or(self.bit(), SeqCst);
            self.board.settle();
        }
    }

    pub fn has_request(&self) -> bool {
        self.counted_until.load(Relaxed) != 0
    }

    pub fn end_request(&self, now: Nanos) {
        self.count_request(now);
        self.counted_until.store(0, Relaxed);
        self.board.requests.fetch_and(!self.bit(), SeqCst);
        self.board.settle();
    }

    /// Gives up the right of way, and takes the notice down.
    pub fn leave(&self) {
        self.show(&Notice::default());
        self.counted_until.store(0, Relaxed);
        self.board.requests.fetch_and(!self.bit(), SeqCst);
        self.board.turn.fetch_and(!self.bit(), SeqCst);
        self.board.settle();
    }

    /// Whether a heartbeat's tenant is at the board, and so is no concern of the pacer's.
    pub fn is_beside(&self, heartbeat: &Heartbeat, now: Nanos) -> bool {
        self.peers(now).any(|(_, notice)| notice.tenant == heartbeat.tenant)
    }

    pub(super) fn launched_at(&self) -> Nanos {
        self.launched_at.load(Relaxed)
    }

    /// Gives the total length so far of this seat's requests, and of the others'. Both wrap.
    pub(super) fn count_request(&self, now: Nanos) -> (Nanos, Nanos) {
        let counted = self.counted_until.fetch_update(Relaxed, Relaxed, |until| (until != 0).then_some(now));
        let more = counted.map_or(0, |until| now.saturating_sub(until).min(FRESH));
        let own = self.requested.fetch_add(more, Relaxed).wrapping_add(more);
        let all = self.board.requested.fetch_add(more, Relaxed).wrapping_add(more);
        (own, all.wrapping_sub(own))
    }

    pub(super) fn show(&self, notice: &Notice) {
        for (word, value) in self.board.rows[self.index].iter().zip(notice.words()) {
            word.store(value, SeqCst);
        }
    }

    /// The other processes, each with its bit.
    pub(super) fn peers(&self, now: Nanos) -> impl Iterator<Item = (u64, Notice)> + use<'a> {
        let own = self.index;
        let is_present = move |[written_at, ..]: &Row| now.abs_diff(written_at.load(Relaxed)) < PRESENT;
        let rows = self.board.rows.iter().enumerate();
        rows.filter(move |(index, row)| *index != own && is_present(row))
            .map(|(index, row)| (1 << index, Notice::of(row)))
    }

    /// The bit of the seat whose turn it is, or 0, and when that turn began.
    pub(super) fn turn(&self) -> (u64, Nanos) {
        (self.board.turn.load(SeqCst), self.board.turn_since.load(SeqCst))
    }

    /// The last time at which it was nobody's turn.
    pub(super) fn free_until(&self) -> Nanos {
        self.board.free_until.load(SeqCst)
    }

    /// Moves the turn, unless somebody else has done so first.
    pub(super) fn pass_turn(&self, from: u64, to: u64, now: Nanos) {
        if self.board.turn.load(SeqCst) == from {
            self.board.turn_since.store(now, SeqCst);
            if from == 0 {
                self.board.free_until.store(now, SeqCst);
            }
            let _ = self.board.turn.compare_exchange(from, to, SeqCst, SeqCst);
            self.board.settle();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    const NOW: Nanos = 5 * SECOND;

    #[test]
    fn version_1_is_pinned() {
        use core::mem::offset_of;
        let offsets = [
            offset_of!(Board, passing),
            offset_of!(Board, requests),
            offset_of!(Board, turn),
            offset_of!(Board, turn_since),
            offset_of!(Board, requested),
            offset_of!(Board, free_until),
            offset_of!(Board, rows),
        ];
        assert_eq!((offsets, size_of::<Board>()), ([0, 8, 16, 24, 32, 40, 64], 4096));
        let notice = Notice {
            written_at: 1,
            tenant: 2,
            wanted_at: 3,
            booked: 4,
            appetite: 5,
            claim: Some(5),
            urgent: true,
            stopped: false,
            on_trial: true,
        };
        assert_eq!(notice.words(), [1, 2, 3, 4, 5, 6, 5, 0]);
        assert_eq!(Notice::of(&notice.words().map(AtomicU64::new)), notice);
    }

    #[test]
    fn requests_go_before_a_turn_which_then_goes_on() {
        let board = Board::default();
        let [holder, first, second] = [0, 1, 62].map(|index| Seat::new(&board, index));
        assert_eq!(board.passing(), EVERYONE);
        holder.pass_turn(0, holder.bit(), NOW);
        first.pass_turn(0, first.bit(), NOW);
        assert_eq!(board.passing(), holder.bit());
        first.begin_request(NOW);
        second.begin_request(NOW);
        assert_eq!(board.passing(), first.bit() | second.bit());
        first.end_request(NOW + 3);
        second.end_request(NOW + 4);
        assert_eq!((board.passing(), first.count_request(NOW + 9)), (holder.bit(), (3, 4)));
        holder.leave();
        assert_eq!(board.passing(), EVERYONE);
    }

    #[test]
    fn a_silent_holder_and_a_scribble_stop_nobody_for_long() {
        let board = Board::default();
        let seat = Seat::new(&board, 4);
        seat.begin_request(NOW);
        board.turn.store(1 << 63 | 1 << 9, SeqCst);
        board.passing.store(0, SeqCst);
        board.release_silent(NOW + FRESH - 1);
        assert_eq!(board.passing(), seat.bit());
        board.release_silent(NOW + FRESH);
        assert_eq!(board.passing(), EVERYONE);
    }
}
