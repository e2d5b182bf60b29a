//! How the work in streams reaches the card.
//!
//! A kernel of known length goes to the card's timeline at once, behind the process's other kernels. A
//! step that touches memory or the host is held back until the work before it has ended, and so is
//! everything behind it in its stream.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aliquot_cuda_abi::cuda::{DevicePtr, Status};
use aliquot_sim::{mps, now};

use crate::Outcome;
use crate::copies::Transfer;
use crate::driver::Driver;
use crate::streams::{Stream, StreamKind};
use crate::user_objects::References;

const EVICTION_INTERVAL: u64 = 10_000_000;

/// A place in a card's work.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub device: usize,
    pub progress: u64,
    /// The time at which the stream got here, if the card was ahead of it.
    pub not_before: u64,
}

/// A place in a stream. It gets its position when nothing before it is held back.
pub type Mark = Arc<OnceLock<Position>>;

#[derive(Clone, Copy)]
pub struct Callback {
    pub function: extern "C" fn(usize),
    pub argument: usize,
}

impl Callback {
    pub fn run(self) {
        (self.function)(self.argument);
    }
}

#[derive(Clone)]
pub enum Step {
    Kernel {
        nanoseconds: u64,
    },
    /// Holds the stream until a word is at least `value`. A kernel that does so keeps the card `busy`.
    AwaitValue {
        address: DevicePtr,
        value: u32,
        busy: bool,
    },
    /// Holds the stream until a word of 64 bits has any of `bits`.
    AwaitBits {
        address: DevicePtr,
        bits: u64,
    },
    Transfer(Transfer),
    Callback(Callback),
    Record(Mark),
    Wait(Mark),
    Free(DevicePtr),
    /// Keeps a graph's user objects until its launch has ended.
    Retain {
        _references: References,
    },
}

impl Driver {
    /// The streams that this one waits for, by the legacy stream's rules.
    pub fn implied_streams(&mut self, handle: usize) -> Outcome<Vec<usize>> {
        let Stream { context, kind, .. } = *self.streams.get(handle)?;
        Ok(match kind {
            StreamKind::Legacy => {
                self.streams.handles_where(|it| it.context == context && it.kind == StreamKind::Blocking)
            }
            StreamKind::Blocking => vec![self.context(context)?.legacy_stream],
            StreamKind::NonBlocking => Vec::new(),
        })
    }

    pub fn enqueue(&mut self, handle: usize, step: Step) -> Outcome {
        for other in self.implied_streams(handle)? {
            let tail = self.tail(other)?;
            self.push(handle, Step::Wait(tail))?;
        }
        self.push(handle, step)
    }

    /// A mark behind all that is now in a stream.
    pub fn tail(&mut self, stream: usize) -> Outcome<Mark> {
        let mark = Mark::default();
        self.push(stream, Step::Record(mark.clone())).and(Ok(mark))
    }

    fn push(&mut self, handle: usize, step: Step) -> Outcome {
        if !self.streams.get(handle)?.held.is_empty() || !self.try_step(handle, &step)? {
            self.streams.get_mut(handle)?.held.push_back(step);
            self.held_back.insert(handle);
        }
        Ok(())
    }

    /// Does all the held steps that can be done now.
    pub fn advance(&mut self) {
        let mut moved = !self.held_back.is_empty();
        while std::mem::take(&mut moved) {
            for handle in self.held_back.clone() {
                moved |= self.advance_stream(handle).unwrap_or(false);
            }
        }
    }

    fn advance_stream(&mut self, handle: usize) -> Outcome<bool> {
        let mut moved = false;
        while let Some(step) = self.streams.get(handle)?.held.front().cloned() {
            if !self.try_step(handle, &step)? {
                return Ok(moved);
            }
            self.streams.get_mut(handle)?.held.pop_front();
            moved = true;
        }
        self.held_back.remove(&handle);
        if self.streams.get(handle)?.destroyed {
            self.streams.remove(handle)?;
        }
        Ok(moved)
    }

    /// Says whether the step is done with.
    fn try_step(&mut self, handle: usize, step: &Step) -> Outcome<bool> {
        let mut end = self.streams.get(handle)?.end;
        match step {
            Step::Kernel { nanoseconds } => end.progress = self.submit(end.device, *nanoseconds),
            Step::Record(mark) => drop(mark.set(Position { not_before: now(), ..end })),
            Step::Wait(mark) => match mark.get() {
                Some(other) if other.device == end.device => end.progress = end.progress.max(other.progress),
                Some(other) => return Ok(self.has_reached(other)),
                None => return Ok(false),
            },
            // Of two frees of one address, the second finds nothing.
            Step::Free(address) => drop(self.free(*address)),
            Step::Callback(_) => return Ok(false),
            _ if !self.has_reached(&end) => return Ok(false),
            Step::Retain { .. } => {}
            Step::Transfer(transfer) => match (self.transfer(transfer), self.nanoseconds_for(transfer)) {
                (Err(_), _) => self.fault(handle),
                (Ok(()), 0) => {}
                (Ok(()), nanoseconds) => end.progress = self.submit(end.device, nanoseconds),
            },
            &Step::AwaitBits { address, bits } => {
                let word = self.read_long_word(address).map_err(|_| self.fault(handle));
                return Ok(word.ok().is_none_or(|word| word & bits != 0));
            }
            &Step::AwaitValue { address, value, busy } => {
                let word = self.read_word(address).map_err(|_| self.fault(handle));
                let done = word.ok().is_none_or(|word| word.wrapping_sub(value) as i32 >= 0);
                self.set_spinning(handle, busy && !done);
                return Ok(done);
            }
        }
        self.streams.get_mut(handle)?.end = end;
        Ok(true)
    }

    /// Puts work on a card's timeline, and gives the progress at which it ends.
    fn submit(&mut self, device: usize, nanoseconds: u64) -> u64 {
        let device = &mut self.devices[device];
        let end = self.process.tenant.submit(device.index, nanoseconds);
        device.in_flight.push_back(end);
        if let Some(client) = &self.mps {
            client.say(&format!("{} {} {end}", mps::WORK, device.index));
        }
        end
    }

    fn fault(&mut self, stream: usize) {
        if let Ok(context) = self.streams.get(stream).map(|it| it.context).and_then(|it| self.context(it)) {
            context.fault = Some(Status::ILLEGAL_ADDRESS);
        }
        if let Some(client) = &self.mps {
            client.say(mps::FAULT);
        }
    }

    fn set_spinning(&mut self, handle: usize, spinning: bool) {
        let Ok(stream) = self.streams.get_mut(handle) else { return };
        let card = self.devices[stream.device].index;
        match (std::mem::replace(&mut stream.spinning, spinning), spinning) {
            (false, true) => self.process.tenant.start_spinning(card),
            (true, false) => self.process.tenant.stop_spinning(card),
            _ => {}
        }
    }

    /// Drops a stream with its work, and lets go of whoever waits for it.
    pub fn abandon_stream(&mut self, handle: usize) {
        self.set_spinning(handle, false);
        self.held_back.remove(&handle);
        let Ok(stream) = self.streams.remove(handle) else { return };
        for step in stream.held {
            if let Step::Record(mark) = step {
                mark.get_or_init(|| stream.end);
            }
        }
    }

    /// A host function whose turn has come, and its stream.
    pub fn due_callback(&mut self) -> Option<(usize, Callback)> {
        self.held_back.clone().into_iter().find_map(|handle| {
            let stream = self.streams.get(handle).ok()?;
            let (&Step::Callback(callback), end) = (stream.held.front()?, stream.end) else { return None };
            self.has_reached(&end).then_some((handle, callback))
        })
    }

    pub fn finish_callback(&mut self, stream: usize) {
        if let Ok(stream) = self.streams.get_mut(stream) {
            stream.held.pop_front();
        }
    }

    pub fn has_passed(&mut self, mark: &Mark) -> bool {
        self.advance();
        mark.get().is_some_and(|position| self.has_reached(position))
    }

    pub fn has_reached(&mut self, position: &Position) -> bool {
        let (device, tenant) = (&mut self.devices[position.device], &self.process.tenant);
        if device.progress < position.progress {
            if now() - device.last_eviction > EVICTION_INTERVAL {
                device.last_eviction = now();
                tenant.evict_dead(device.index);
            }
            device.progress = device.progress.max(tenant.machine().progress(device.index));
            let ended = device.in_flight.partition_point(|&end| end <= device.progress);
            device.in_flight.drain(..ended);
        }
        device.progress >= position.progress
    }

    /// When the card reached a position, or when it should.
    pub fn time_of(&self, position: &Position) -> u64 {
        let card = self.devices[position.device].index;
        self.process.tenant.machine().time_of(card, position.progress).max(position.not_before)
    }

    pub fn time_until(&self, position: &Position) -> Duration {
        Duration::from_nanos(self.time_of(position).saturating_sub(now()))
    }
}
