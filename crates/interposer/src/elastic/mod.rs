//! Elastic memory: a process's allocations are parked in host memory when a neighbour needs the room, and
//! come back at the same addresses on its next call.
//!
//! The [`arena`] serves allocations from [`chunk`]s of mapped pages. Every call that can touch them passes
//! the [`door`]. Processes show each other a [`claim`], from which each works out the same [`plan`]: the one
//! that wants [`room`] waits for it, and the [`keeper`] thread of the longest idle one makes it.

mod arena;
mod chunk;
mod claim;
mod door;
mod keeper;
mod pinned;
mod plan;
mod room;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use aliquot_cuda_abi::cuda::{Context, DevicePtr, Status};
use aliquot_pacer::{MILLISECOND, Nanos};

use crate::card::Card;
use crate::container::Container;
use crate::driver::{self, raw};
use crate::hooks::Out;
use crate::memory::{self, Cost};
use crate::sys::{self, Mutex, Once};

/// A woken process that stays busy is left alone for this long, or for this many times its waking.
const SHORTEST_STAY: Nanos = 500 * MILLISECOND;
const STAY_PER_WAKE: u64 = 4;

/// Locks are taken in the order of these fields.
pub struct Elastic {
    /// The first card on which the process makes a context. Its memory on any other is fixed.
    card: Once<Card>,
    /// Held by the one thread that is waiting for room, or using it.
    asking: Mutex<()>,
    arena: Mutex<arena::Arena>,
    board: Mutex<room::Board>,
    contexts: Mutex<Vec<Context>>,
    door: door::Door,
    keeper: keeper::Keeper,
}

/// Makes a call that can touch parked memory, which is woken first.
#[inline]
pub fn awake(container: &Container, call: impl FnOnce() -> Status) -> Status {
    let Some(elastic) = &container.elastic else { return call() };
    if let Err(error) = elastic.door.enter(&|| elastic.wake()) {
        return error;
    }
    let status = call();
    elastic.door.leave();
    status
}

/// The process's elastic memory, if it is on this card.
#[inline]
pub fn on(card: &'static Card) -> Option<&'static Elastic> {
    card.container.elastic.as_ref().filter(|elastic| elastic.card.get().is_some_and(|own| own.is(card)))
}

impl Elastic {
    pub fn new() -> Self {
        Self {
            card: Once::new(),
            asking: Mutex::default(),
            arena: Mutex::default(),
            board: Mutex::default(),
            contexts: Mutex::default(),
            door: door::Door::default(),
            keeper: keeper::Keeper::default(),
        }
    }

    /// Called before each context is made.
    pub fn settle_on(&self, card: &'static Card) -> Result<(), Status> {
        let _asking = self.asking.lock();
        if self.card.get().is_none() {
            keeper::start()?;
            self.board.lock().stay(sys::now() + SHORTEST_STAY);
            self.card.set(Some(card));
        }
        Ok(())
    }

    pub fn add_context(&self, context: Context) {
        sys::push(&mut self.contexts.lock(), context);
    }

    /// Runs a call that may end a context, which it names if it did. The context's memory ends with it.
    pub fn end_context(&self, call: impl FnOnce() -> (Status, Option<Context>)) -> (Status, Option<Context>) {
        let mut arena = self.arena.lock();
        let (status, ended) = call();
        if let (Some(ended), Some(card)) = (ended, self.card.get()) {
            self.contexts.lock().retain(|&context| context != ended);
            arena.forget_context(card, ended);
        }
        (status, ended)
    }

    pub fn allocate(
        &self,
        card: &'static Card,
        context: Context,
        address: Out<DevicePtr>,
        bytes: u64,
    ) -> Status {
        if arena::growth_for(bytes) > card.size() {
            return Status::OUT_OF_MEMORY;
        }
        self.door.knock();
        if self.arena.lock().has_put_off() {
            let _ = self.release_freed(card);
        }
        if let Some(found) = self.arena.lock().take_small(context, bytes) {
            address.set(found);
            return Status::SUCCESS;
        }
        let grow = || match self.arena.lock().grow(card, context, bytes) {
            Ok(found) => {
                address.set(found);
                Status::SUCCESS
            }
            Err(error) => error,
        };
        let undo = || self.arena.lock().release(card, address.take());
        memory::admit(card, Cost::exactly(arena::growth_for(bytes)), grow, undo)
    }

    pub fn owns(&self, address: DevicePtr) -> bool {
        self.arena.lock().owns(address)
    }

    /// Like the driver's own, this waits for work in flight. It wakes nothing.
    pub fn free(&self, address: DevicePtr) -> Status {
        let Some(card) = self.card.get() else { return Status::INVALID_VALUE };
        self.door.knock();
        if !self.arena.lock().put_off_freeing(address) {
            return Status::INVALID_VALUE;
        }
        self.release_freed(card)
    }

    /// Waiting would invalidate a capture, so what is freed during one goes with a later call.
    fn release_freed(&self, card: &'static Card) -> Status {
        let wait = || {
            let freed = self.arena.lock().take_put_off();
            (freed, self.finish_work())
        };
        let Some((freed, status)) = card.container.captures.while_none(wait) else { return Status::SUCCESS };
        let mut arena = self.arena.lock();
        freed.into_iter().for_each(|address| arena.release(card, address));
        drop(arena);
        // Neighbours park for what this process claims to have.
        memory::reconcile(card);
        status
    }

    fn finish_work(&self) -> Status {
        let mut status = Status::SUCCESS;
        for index in 0.. {
            let Some(context) = self.contexts.lock().get(index).copied() else { break };
            status = driver::in_context(context, || raw::cuCtxSynchronize().result()).err().unwrap_or(status);
        }
        status
    }

    #[cold]
    fn wake(&self) -> Result<(), Status> {
        let Some(card) = self.card.get() else { return Ok(()) };
        let _asking = self.asking.lock();
        if !self.door.is_shut() {
            return Ok(());
        }
        let began = sys::now();
        let status = self.wait_for_room(card, &|| card.parked_bytes(), &mut || {
            let moving_since = sys::now();
            let mut arena = self.arena.lock();
            let status = driver::relaxed(|| arena.wake(card));
            if status.is_ok() {
                let now = sys::now();
                self.board.lock().stay(now + SHORTEST_STAY.max(STAY_PER_WAKE * (now - moving_since)));
                self.door.open();
            }
            status
        });
        if status.is_ok() && card.container.check().is_ok() {
            card.record.wakes.fetch_add(1, Relaxed);
            card.record.wake_nanos.fetch_add(sys::now() - began, Relaxed);
        }
        status.result()
    }

    /// Makes a call that takes `bytes` of the card, once there is room for them.
    pub fn with_room(&self, card: &'static Card, bytes: u64, call: &mut dyn FnMut() -> Status) -> Status {
        if bytes == 0 {
            return call();
        }
        let _asking = self.asking.lock();
        self.wait_for_room(card, &|| bytes, call)
    }

    /// Whether the keeper is outside the driver, as it must be before the process exits.
    pub fn is_resting(&self) -> bool {
        self.keeper.is_resting()
    }
}
