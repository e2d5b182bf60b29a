//! The page of memory through which the concurrent processes on a card give way to each other.
//!
//! Each process has a seat, and one bit in the word `passing`. Its streams wait, on the card, while that bit is
//! clear. So a store by any process stops the others after the kernels that they are running.
//!
//! Version 1 is 64 rows of eight words. The first row is `passing`, `requests`, `turn`, the time at which the turn
//! began, the total length of all requests, the last time at which nobody had a turn, and `silent`. Each other row
//! is a seat's [`Notice`]. Zeroes are a new board.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Nanos;
use crate::tuning::{FRESH, PRESENT};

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
    /// The seats that always pass, since their processes are idle, stopped or blocked, and cannot ask for a turn.
    silent: AtomicU64,
    unused: AtomicU64,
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
    /// It may be running a kernel of unknown cost, or work with no yield points.
    pub slow_to_stop: bool,
    /// It is behind its booking because MPS slows its kernels.
    pub short: bool,
    /// For how long it could be held and still have its due.
    pub lead: Nanos,
}

/// One process's place at a board.
pub struct Seat<'a> {
    board: &'a Board,
    index: usize,
    /// Up to when the request under way has been counted.
    counted_until: AtomicU64,
    launched_at: AtomicU64,
    /// The total length of its requests, and what they have added to the board's total.
    requested: AtomicU64,
    added: AtomicU64,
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
            silent: word(),
            unused: word(),
            rows: core::array::from_fn(|_| Row::default()),
        }
    }
}

impl Board {
    /// The word that streams wait on. It is the first of the page.
    pub fn passing(&self) -> u64 {
        self.passing.load(SeqCst)
    }

    /// Takes the right of way from silent processes, and lets their own work pass. It also mends a scribbled board.
    pub fn release_silent(&self, now: Nanos) {
        // These come first: a seat is written before it is given the right of way.
        let (requests, turn) = (self.requests.load(SeqCst), self.turn.load(SeqCst));
        let is_heard = |[written_at, ..]: &Row| now.abs_diff(written_at.load(SeqCst)) < FRESH;
        let heard = self.rows.iter().enumerate().filter(|(_, row)| is_heard(row));
        let silent = !heard.fold(0, |bits, (index, _)| bits | 1 << index);
        self.silent.store(silent, SeqCst);
        self.requests.fetch_and(!(requests & silent), SeqCst);
        if turn & silent != 0 || turn.count_ones() > 1 {
            let _ = self.turn.compare_exchange(turn, 0, SeqCst, SeqCst);
        }
        self.settle();
    }

    /// Derives `passing` from the other words, and does so again if they changed meanwhile.
    fn settle(&self) {
        for _ in 0..SEATS {
            let wanted = match (self.requests.load(SeqCst), self.turn.load(SeqCst)) {
                (0, 0) => EVERYONE,
                (0, holders) | (holders, _) => holders | self.silent.load(SeqCst),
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
        let Self { written_at, tenant, wanted_at, booked, appetite, lead, .. } = *self;
        let flags = u64::from(self.urgent)
            | u64::from(self.stopped) << 1
            | u64::from(self.slow_to_stop) << 2
            | u64::from(self.short) << 3;
        [written_at, tenant, wanted_at, booked, appetite, claim, flags, lead]
    }

    fn of(row: &Row) -> Self {
        let [written_at, tenant, wanted_at, booked, appetite, claim, flags, lead] =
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
            slow_to_stop: flags & 4 != 0,
            short: flags & 8 != 0,
            lead,
        }
    }
}

impl<'a> Seat<'a> {
    /// The caller makes sure that no live process has this index.
    pub fn new(board: &'a Board, index: usize) -> Self {
        let [counted_until, launched_at, requested, added] = Default::default();
        let seat = Self { board, index: index % SEATS, counted_until, launched_at, requested, added };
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
        if !self.has_request() {
            let [written_at, ..] = &self.board.rows[self.index];
            written_at.store(now, SeqCst);
            self.counted_until.store(now, Relaxed);
            self.board.requests.fetch_or(self.bit(), SeqCst);
            self.board.settle();
        }
    }

    pub fn has_request(&self) -> bool {
        self.board.requests.load(SeqCst) & self.bit() != 0
    }

    pub fn end_request(&self, now: Nanos) {
        self.count_request(now);
        self.board.requests.fetch_and(!self.bit(), SeqCst);
        self.board.settle();
    }

    /// Gives up the right of way, and takes the notice down.
    pub fn leave(&self) {
        self.show(&Notice::default());
        self.board.requests.fetch_and(!self.bit(), SeqCst);
        self.board.turn.fetch_and(!self.bit(), SeqCst);
        self.board.settle();
    }

    pub(super) fn launched_at(&self) -> Nanos {
        self.launched_at.load(Relaxed)
    }

    /// Gives the total length so far of this seat's requests, and of the others'. Both wrap.
    pub(super) fn count_request(&self, now: Nanos) -> (Nanos, Nanos) {
        if self.has_request() {
            self.add_requested(now.saturating_sub(self.counted_until.swap(now, Relaxed)));
        }
        let others = self.board.requested.load(Relaxed).wrapping_sub(self.added.load(Relaxed));
        (self.requested.load(Relaxed), others)
    }

    /// Requests that overlap split the time, so that the board counts it once.
    pub(super) fn add_requested(&self, length: Nanos) {
        let length = length.min(FRESH);
        let part = length / u64::from(self.board.requests.load(Relaxed).count_ones().max(1));
        self.requested.fetch_add(length, Relaxed);
        self.added.fetch_add(part, Relaxed);
        self.board.requested.fetch_add(part, Relaxed);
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

    /// The bit of the seat whose turn it is, or 0, and when that turn began. A time in the future is a scribble.
    pub(super) fn turn(&self, now: Nanos) -> (u64, Nanos) {
        let (holder, since) = (self.board.turn.load(SeqCst), self.board.turn_since.load(SeqCst));
        (holder, if since < now + FRESH { since } else { 0 })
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
            offset_of!(Board, silent),
            offset_of!(Board, rows),
        ];
        assert_eq!((offsets, size_of::<Board>()), ([0, 8, 16, 24, 32, 40, 48, 64], 4096));
        let notice = Notice {
            written_at: 1,
            tenant: 2,
            wanted_at: 3,
            booked: 4,
            appetite: 5,
            claim: Some(5),
            urgent: true,
            stopped: false,
            slow_to_stop: true,
            short: true,
            lead: 8,
        };
        assert_eq!(notice.words(), [1, 2, 3, 4, 5, 6, 13, 8]);
        assert_eq!(Notice::of(&notice.words().map(AtomicU64::new)), notice);
    }

    /// The seats that may pass, of the first three.
    fn passing(board: &Board, now: Nanos) -> u64 {
        board.release_silent(now);
        board.passing() & 0b111
    }

    fn three_seats(board: &Board) -> [Seat<'_>; 3] {
        let seats = [0, 1, 2].map(|index| Seat::new(board, index));
        seats.iter().for_each(|seat| seat.show(&Notice { written_at: NOW, ..Notice::default() }));
        seats
    }

    #[test]
    fn requests_go_before_a_turn_which_then_goes_on() {
        let board = Board::default();
        let [holder, first, second] = three_seats(&board);
        assert_eq!(passing(&board, NOW), 0b111);
        holder.pass_turn(0, holder.bit(), NOW);
        first.pass_turn(0, first.bit(), NOW);
        assert_eq!(passing(&board, NOW), 0b001);
        first.begin_request(NOW);
        second.begin_request(NOW);
        assert_eq!(passing(&board, NOW), 0b110);
        first.end_request(NOW + 6);
        second.end_request(NOW + 6);
        assert_eq!((passing(&board, NOW), first.count_request(NOW + 9).0), (0b001, 6));
        holder.leave();
        assert_eq!(board.passing(), EVERYONE);
    }

    #[test]
    fn a_process_that_cannot_ask_for_a_turn_is_let_through() {
        let board = Board::default();
        let [holder, waiter, _blocked] = three_seats(&board);
        holder.pass_turn(0, holder.bit(), NOW);
        for seat in [holder, waiter] {
            seat.show(&Notice { written_at: NOW + FRESH, ..Notice::default() });
        }
        assert_eq!(passing(&board, NOW + FRESH), 0b101);
    }

    #[test]
    fn a_silent_holder_and_a_scribble_stop_nobody_for_long() {
        let board = Board::default();
        let [urgent, ..] = three_seats(&board);
        urgent.begin_request(NOW);
        board.passing.store(0, SeqCst);
        assert_eq!(passing(&board, NOW + FRESH - 1), 0b001);
        assert_eq!((passing(&board, NOW + FRESH), urgent.has_request()), (0b111, false));
        for scribble in [0b011, 1 << 63] {
            board.turn.store(scribble, SeqCst);
            assert_eq!(passing(&board, NOW), 0b111);
        }
    }
}
