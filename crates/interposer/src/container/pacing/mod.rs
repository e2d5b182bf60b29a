//! The state of one process's pacing of one card, and the events through which its streams are followed.

pub mod board;
mod noted;
pub mod streams;

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use aliquot_cuda_abi::cuda::{Context, EVENT_DISABLE_TIMING, Event, Status, Stream};
use aliquot_limits::Policy;
use aliquot_pacer::{Arbiter, HEARTBEAT_BYTES, Heartbeat, MICROSECOND, Nanos, Pacer, Qos};

use self::board::BoardSeat;
use self::streams::{Marker, StreamKey, Streams, Tracked};
use super::peers::PeerTable;
use crate::driver::{self, raw};
use crate::sys::{self, Guard, Mutex, Once, Signal};

/// A stream whose launches come this close together is busy, and asking would only slow them.
const FLOOD_GAP: Nanos = 10 * MICROSECOND;
const MARKERS_AT_ONCE: usize = 64;

pub struct Stepper {
    pub pacer: Option<Pacer>,
    /// Only a concurrent process has one.
    pub arbiter: Option<Arbiter>,
    pub table: PeerTable<HEARTBEAT_BYTES>,
    pub others: Vec<Heartbeat>,
    pub was_in_flight: bool,
}

impl Default for Stepper {
    fn default() -> Self {
        Self {
            pacer: None,
            arbiter: None,
            table: PeerTable::new("tenants"),
            others: Vec::new(),
            was_in_flight: false,
        }
    }
}

/// One process's pacing of one card.
#[derive(Default)]
pub struct Pacing {
    /// `None` if the card was not granted.
    pub qos: Mutex<Option<Qos>>,
    /// If not, launches are only measured.
    pub paced: AtomicBool,
    pub noted: noted::Noted,
    /// Never held across a call to the driver, which may block.
    pub streams: Mutex<Streams>,
    /// Held while the monitor asks about streams, and by whatever makes that illegal.
    pub asking: Mutex<()>,
    /// Raised when a waiting launch may have room.
    pub room: Signal,
    pub stepper: Mutex<Stepper>,
    pub board: Once<BoardSeat>,
}

impl Pacing {
    /// Launches are paced until the next step has seen who else is on the card.
    pub fn set_qos(&self, qos: Qos) {
        *self.qos.lock() = Some(qos);
        self.paced.store(qos.policy != Policy::Disable, Relaxed);
    }

    /// Returns once any query that the monitor has begun is over.
    pub fn wait_for_queries(&self) {
        drop(self.asking.lock());
    }

    /// Runs a call that may end a context, which it names if it did.
    pub fn end_context(&self, call: impl FnOnce() -> (Status, Option<Context>)) -> Status {
        let _asking = self.asking.lock();
        let (status, ended) = call();
        if let Some(context) = ended {
            self.streams.lock().forget(|other| other == context);
            self.board.get().inspect(|board| board.forget(context));
            self.noted.clear();
        }
        status
    }

    /// Takes this process's heartbeat and its notice down as it exits.
    pub fn leave(&self) {
        self.room.raise();
        self.board.get().inspect(|board| board.seat.leave());
        if let Some(mut stepper) = self.stepper.try_lock() {
            stepper.table.erase();
        }
    }

    pub fn record(&self, Marker { id, key, through, event }: Marker) {
        let create = || driver::output(|event| raw::cuEventCreate(event, EVENT_DISABLE_TIMING));
        let Some(event) = event.or_else(|| driver::in_context(key.context, create).ok()) else { return };
        let recorded = raw::cuEventRecord(event, key.stream).is_ok();
        let mut streams = self.streams.lock();
        let Some(tracked) = streams.get(id) else { return };
        if recorded && tracked.markers.try_reserve(1).is_ok() {
            tracked.markers.push_back((through, event));
        } else {
            sys::push(&mut streams.spare_events, (key.context, event));
        }
    }

    pub fn close_stream(&self, stream: Stream, may_mark: bool) {
        let find = |streams: &Streams| {
            streams.list.iter().find(|t| t.key.stream == stream && !t.destroyed).map(|t| t.id)
        };
        let Some(id) = find(&self.streams.lock()) else { return };
        let _asking = self.asking.lock();
        let mut streams = self.streams.lock();
        let Some(tracked) = streams.get(id) else { return };
        tracked.destroyed = true;
        // The driver may give its handle to the next stream.
        self.noted.clear();
        let marker =
            (may_mark && tracked.backlog.has_unmarked()).then(|| streams.number_marker(id)).flatten();
        drop(streams);
        marker.into_iter().for_each(|marker| self.record(marker));
    }

    /// Notes the markers that a stream has passed, and says whether any is still ahead of it.
    ///
    /// The thread must be in the relaxed capture mode.
    pub fn poll_markers(&self, id: u64) -> bool {
        loop {
            let mut markers = [(0, Event::default()); MARKERS_AT_ONCE];
            let mut streams = self.streams.lock();
            let Some(tracked) = streams.get(id) else { return false };
            let count =
                markers.iter_mut().zip(&tracked.markers).map(|(copy, marker)| *copy = *marker).count();
            drop(streams);
            let markers = markers.get(..count).unwrap_or_default();
            // After an error in the context nothing more runs, so that counts as finished too.
            let passed = markers.partition_point(|(_, event)| raw::cuEventQuery(*event) != Status::NOT_READY);
            if let Some((through, _)) = passed.checked_sub(1).and_then(|last| markers.get(last)) {
                self.streams.lock().finish(id, *through);
            }
            if passed < MARKERS_AT_ONCE {
                return passed < count;
            }
        }
    }

    /// Notes what has finished on every stream, and says whether any work is in flight.
    pub fn poll_all(&self, _asking: &Guard<'_, ()>, may_query_streams: bool, now: Nanos) -> bool {
        let mut in_flight = false;
        let mut last = 0;
        loop {
            let mut streams = self.streams.lock();
            let is_due = |tracked: &&mut Tracked| tracked.id > last && tracked.may_be_busy();
            let Some(tracked) = streams.list.iter_mut().find(is_due) else { return in_flight };
            let (key, launched) = (tracked.key, tracked.backlog.launched());
            // A launch that is under way may be a blocking one, or may be about to record its marker.
            let may_query = may_query_streams && !tracked.destroyed;
            // Unlisted work has no marker until its stream is destroyed, so it is kept while none can be asked.
            let unlisted = tracked.backlog.unlisted().filter(|_| may_query || tracked.destroyed);
            let is_launching = tracked.launching > 0;
            let (polled_at, launched_then) = core::mem::replace(&mut tracked.polled, (now, launched));
            let is_flooded =
                is_launching && (launched - launched_then) * FLOOD_GAP > now.saturating_sub(polled_at);
            last = tracked.id;
            drop(streams);
            if self.poll_markers(last) || is_flooded || (may_query && is_busy(key)) {
                in_flight = true;
            } else if may_query || !is_launching {
                let mut streams = self.streams.lock();
                streams.finish(last, launched);
                if let (Some(tracked), Some(through)) = (streams.get(last), unlisted) {
                    tracked.backlog.finish_unlisted(through);
                }
            }
        }
    }
}

/// Another thread's default stream cannot be named, but the legacy stream answers for it.
fn is_busy(key: StreamKey) -> bool {
    let status = if driver::is_default(key.stream) {
        driver::in_context(key.context, || raw::cuStreamQuery(Stream::LEGACY).result())
    } else {
        raw::cuStreamQuery(key.stream).result()
    };
    status == Err(Status::NOT_READY)
}
