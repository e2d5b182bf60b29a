//! What a launch does on its way to the driver.

use core::sync::atomic::Ordering::Relaxed;

use aliquot_cuda_abi::cuda::{Status, Stream};
use aliquot_pacer::{Kernel, MICROSECOND, MILLISECOND, Nanos, Room};

use super::concurrent;
use crate::container::monitor::StuckCheck;
use crate::container::pacing::streams::StreamKey;
use crate::container::{Card, Container};
use crate::driver;
use crate::sys;

/// How long a launch spins for a kernel on trial, and then polls before it leaves the watching to the monitor.
const TRIAL_POLL: Nanos = 200 * MICROSECOND;
const LONGEST_POLL: Nanos = 8 * MILLISECOND;
const LONGEST_SLEEP: Nanos = 100 * MILLISECOND;

#[inline]
pub fn launch(
    container: &'static Container,
    stream: Stream,
    kernel: Kernel,
    call: impl Fn() -> Status,
) -> Status {
    container.paging.awake(|| pass(container, stream, kernel, &call))
}

/// As [`launch`], for a caller that has woken elastic memory.
pub fn pass(
    container: &'static Container,
    stream: Stream,
    kernel: Kernel,
    call: &dyn Fn() -> Status,
) -> Status {
    if container.captures.include(stream) {
        return call();
    }
    let Ok((context, device)) = container.contexts.of_stream(stream) else { return call() };
    let card = match container.card(device) {
        Ok(card) => card,
        Err(error) => return error,
    };
    let thread = if stream == Stream::PER_THREAD { sys::thread_id() } else { 0 };
    let key = StreamKey { context, stream, thread };
    if !card.pacing.paced.load(Relaxed) {
        return unpaced(card, key, call);
    }
    let id = match enter(card, key) {
        Ok(id) => id,
        Err(error) => return error,
    };
    if container.limits.is_concurrent {
        concurrent::give_way(card, id, key);
    }
    let status = call();
    leave(card, id, status.is_ok().then_some(kernel));
    status
}

/// Makes a launch that is only measured. The monitor is told of its stream once between two steps.
///
/// The call comes first. So if the stream is still noted, the step that forgets it sees this launch's work.
#[inline]
fn unpaced(card: &'static Card, key: StreamKey, call: &dyn Fn() -> Status) -> Status {
    let status = call();
    if status.is_ok() && !card.pacing.noted.has(key) {
        note(card, key);
    }
    status
}

#[cold]
fn note(card: &'static Card, key: StreamKey) {
    let mut streams = card.pacing.streams.lock();
    let Some(tracked) = streams.find_or_add(key) else { return };
    tracked.backlog.push_unlisted();
    card.pacing.noted.add(key);
    let was_idle = core::mem::take(&mut streams.idle);
    drop(streams);
    if was_idle && card.container.monitor.start().is_ok() {
        card.container.monitor.wake();
    }
}

/// Waits until the stream has room.
#[inline]
fn enter(card: &'static Card, key: StreamKey) -> Result<u64, Status> {
    card.container.membership.last_check()?;
    let mut streams = card.pacing.streams.lock();
    let tracked = streams.find_or_add(key).ok_or(Status::OUT_OF_MEMORY)?;
    tracked.launching += 1;
    let id = tracked.id;
    let room = streams.room(id);
    drop(streams);
    if room == Room::Free { Ok(id) } else { wait(card, id, room).map(|()| id) }
}

#[cold]
fn wait(card: &'static Card, id: u64, mut room: Room) -> Result<(), Status> {
    let (pacing, container) = (&card.pacing, card.container);
    let began = sys::now();
    while !matches!(room, Room::Free | Room::Closed) {
        driver::relaxed(|| pacing.poll_markers(id));
        room = pacing.streams.lock().room(id);
        let waited = sys::now() - began;
        match room {
            Room::OnTrial if waited < TRIAL_POLL => {}
            Room::OnTrial if waited < LONGEST_POLL => sys::sleep(waited / 4),
            Room::Soon(pause) if waited < LONGEST_POLL => sys::sleep(pause),
            _ => break,
        }
    }
    let mut is_waiting = false;
    let mut watch = StuckCheck::default();
    while room != Room::Free {
        let outcome = container.check().and_then(|()| container.monitor.start());
        let must_leave =
            outcome.is_err() || container.monitor.is_absent(&mut watch) || !pacing.paced.load(Relaxed);
        let raised = pacing.room.count();
        let mut streams = pacing.streams.lock();
        room = if must_leave { Room::Free } else { streams.room(id) };
        let Some(tracked) = streams.get(id) else { break };
        match (core::mem::replace(&mut is_waiting, room != Room::Free), is_waiting) {
            (false, true) => {
                (tracked.launching, tracked.waiting) = (tracked.launching - 1, tracked.waiting + 1)
            }
            (true, false) => {
                (tracked.launching, tracked.waiting) = (tracked.launching + 1, tracked.waiting - 1)
            }
            _ => {}
        }
        tracked.launching -= u32::from(outcome.is_err());
        let was_idle = core::mem::take(&mut streams.idle);
        drop(streams);
        outcome?;
        if was_idle {
            container.monitor.wake();
        }
        if is_waiting {
            pacing.room.wait(raised, LONGEST_SLEEP);
        }
    }
    Ok(())
}

#[inline]
fn leave(card: &'static Card, id: u64, launched: Option<Kernel>) {
    let mut guard = card.pacing.streams.lock();
    let streams = &mut *guard;
    let tracked = streams.list.iter_mut().find(|tracked| tracked.id == id);
    let (Some(tracked), Some(costs)) = (tracked, &streams.costs) else { return };
    tracked.launching -= 1;
    let Some(kernel) = launched else { return };
    // While any capture is under way the monitor may not query streams, and sees only markers.
    let wants_marker =
        tracked.backlog.push(kernel, costs, &streams.rule, sys::now) || card.container.captures.any();
    let marker = if wants_marker { streams.number_marker(id) } else { None };
    let was_idle = core::mem::take(&mut streams.idle);
    drop(guard);
    if let Some(marker) = marker {
        card.pacing.record(marker);
    }
    if was_idle && card.container.monitor.start().is_ok() {
        card.container.monitor.wake();
    }
}
