//! Memory that the program asks for by size, and frees by address or handle.

use core::sync::atomic::Ordering::Relaxed;

use aliquot_cuda_abi::cuda::{AllocationProp, Array3dDescriptor, Context, DevicePtr, MemHandle, Status};

use super::cost::{self, MANAGED_BATCH, PAGE, round_up};
use super::holdings::PINNED_PER_PAGE_TABLE_BYTE;
use super::{Cost, admit};
use crate::card::Card;
use crate::container::Container;
use crate::driver::{self, raw};
use crate::elastic;
use crate::hooks::{In, Out};
use crate::sys::Mutex;
use crate::table::Table;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub(super) card: &'static Card,
    /// The context with which it ends, or none.
    pub(super) context: Context,
    pub(super) kind: Kind,
    pub(super) bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Device,
    /// Device memory that is made and freed too often to list, where the driver can be asked.
    Block,
    Managed,
    PinnedHost,
}

/// What an allocation is known by.
#[derive(Clone, Copy)]
pub enum Key {
    Address(DevicePtr),
    Handle(u64),
}

impl Key {
    fn place(self, container: &Container) -> (&Mutex<Table<Allocation>>, u64) {
        match self {
            Self::Address(address) => (&container.memory.by_address, address),
            Self::Handle(handle) => (&container.memory.by_handle, handle),
        }
    }
}

impl Allocation {
    /// Makes the call and, if it succeeds, remembers what it made.
    #[inline(always)]
    pub(super) fn record(self, call: impl FnOnce() -> Status, key: impl FnOnce() -> Key) -> Status {
        let status = call();
        let is_needed = !matches!(self.kind, Kind::Block) || !self.card.holdings.is_measured.load(Relaxed);
        if is_needed && status.is_ok() && self.card.limit().is_some() {
            self.list(key());
        }
        status
    }

    #[inline(never)]
    fn list(self, key: Key) {
        self.count(u64::saturating_add);
        let (table, key) = key.place(self.card.container);
        self.card.container.memory.listed.add(key);
        // If it cannot be listed it stays counted, which errs on the safe side.
        let replaced = table.lock().insert(key, self);
        if let Ok(Some(freed_unseen)) = replaced {
            freed_unseen.count(u64::saturating_sub);
        }
    }

    #[inline]
    fn count(self, apply: fn(u64, u64) -> u64) {
        let Self { card, bytes, .. } = self;
        match self.kind {
            Kind::Device | Kind::Block => card.count_asked(bytes, apply),
            Kind::Managed => card.change_unattributed(|held| held.managed = apply(held.managed, bytes)),
            Kind::PinnedHost => card.count_pinned(bytes, apply),
        }
    }

    #[inline]
    pub(super) fn admit(
        self,
        cost: Cost,
        call: impl Fn() -> Status,
        key: impl Fn() -> Key,
        undo: impl Fn() -> Status,
    ) -> Status {
        admit(self.card, cost, || self.record(&call, &key), || _ = free(self.card.container, key(), &undo))
    }
}

#[inline]
pub fn free(container: &Container, key: Key, call: impl FnOnce() -> Status) -> Status {
    let (table, key) = key.place(container);
    if container.memory.listed.may_have(key) { free_listed(table, key, call) } else { call() }
}

#[inline(never)]
fn free_listed(table: &Mutex<Table<Allocation>>, key: u64, call: impl FnOnce() -> Status) -> Status {
    // Taken out first: as soon as the driver has it back, another thread may be given the same address.
    let allocation = table.lock().remove(key);
    let status = call();
    match allocation {
        Some(allocation) if status.is_ok() => allocation.count(u64::saturating_sub),
        Some(allocation) => _ = table.lock().insert(key, allocation),
        None => {}
    }
    status
}

#[inline]
pub fn free_address(container: &Container, address: DevicePtr, call: impl FnOnce() -> Status) -> Status {
    match &container.elastic {
        Some(elastic) if elastic.owns(address) => elastic.free(address),
        _ => free(container, Key::Address(address), call),
    }
}

pub(super) fn forget_context(container: &Container, context: Context) {
    for table in [&container.memory.by_address, &container.memory.by_handle] {
        table.lock().remove_where(|made| made.context == context, |made| made.count(u64::saturating_sub));
    }
}

/// Admits a call that allocates in the current context. The driver answers for one that makes no sense.
#[inline]
fn in_current_context(
    container: &'static Container,
    makes_sense: bool,
    call: &impl Fn() -> Status,
    admit: impl FnOnce(&'static Card, Context) -> Status,
) -> Status {
    match driver::current_device() {
        Ok(device) if makes_sense => {
            container.card(device).map_or_else(|error| error, |card| admit(card, driver::current_context()))
        }
        _ => call(),
    }
}

#[inline]
pub fn block(
    container: &'static Container,
    address: Out<DevicePtr>,
    bytes: u64,
    call: impl Fn() -> Status,
) -> Status {
    in_current_context(container, bytes != 0 && !address.is_null(), &call, |card, context| {
        if let Some(elastic) = elastic::on(card) {
            return elastic.allocate(card, context, address, bytes);
        }
        let cost = Cost::of_block(bytes);
        let allocation = Allocation { card, context, kind: Kind::Block, bytes: bytes.max(cost.least) };
        allocation.admit(cost, &call, || Key::Address(address.get()), || raw::cuMemFree_v2(address.take()))
    })
}

pub fn pitched(
    container: &'static Container,
    address: Out<DevicePtr>,
    pitch: Out<u64>,
    [width, height]: [usize; 2],
    call: impl Fn() -> Status,
) -> Status {
    let bytes = if pitch.is_null() { 0 } else { cost::pitched_bytes(width as u64, height as u64) };
    let status = block(container, address, bytes, call);
    if status.is_ok() && container.is_elastic(address.get()) {
        pitch.set(cost::pitched_bytes(width as u64, 1));
    }
    status
}

/// The driver attributes managed memory to no process, so all of it counts, wherever it is for now.
pub(super) fn managed_on(card: &'static Card, context: Context, bytes: u64) -> (Allocation, Cost) {
    let bytes = round_up(bytes, if bytes <= PAGE / 2 { 512 } else { PAGE });
    let held = card.unattributed().managed;
    let growth = round_up(held.saturating_add(bytes), MANAGED_BATCH) - round_up(held, MANAGED_BATCH);
    (Allocation { card, context, kind: Kind::Managed, bytes }, Cost::between(growth, growth.max(bytes)))
}

pub fn managed(
    container: &'static Container,
    address: Out<DevicePtr>,
    bytes: u64,
    call: impl Fn() -> Status,
) -> Status {
    in_current_context(container, bytes != 0 && !address.is_null(), &call, |card, context| {
        let (allocation, cost) = managed_on(card, context, bytes);
        allocation.admit(cost, &call, || Key::Address(address.get()), || raw::cuMemFree_v2(address.take()))
    })
}

pub fn pinned_host(
    container: &'static Container,
    bytes: u64,
    call: impl Fn() -> Status,
    address: impl Fn() -> DevicePtr,
    release: fn(DevicePtr) -> Status,
) -> Status {
    in_current_context(container, bytes != 0, &call, |card, context| {
        let allocation = Allocation { card, context, kind: Kind::PinnedHost, bytes };
        let cost = Cost::exactly(bytes / PINNED_PER_PAGE_TABLE_BYTE);
        allocation.admit(cost, &call, || Key::Address(address()), || release(address()))
    })
}

pub fn array(
    container: &'static Container,
    shape: Option<Array3dDescriptor>,
    call: impl Fn() -> Status,
    handle: impl Fn() -> usize,
    destroy: impl Fn() -> Status,
) -> Status {
    in_current_context(container, shape.is_some(), &call, |card, context| {
        let cost = Cost::of_array(&shape.unwrap_or_default());
        let allocation = Allocation { card, context, kind: Kind::Device, bytes: cost.least };
        allocation.admit(cost, &call, || Key::Handle(handle() as u64), destroy)
    })
}

pub fn physical(
    container: &'static Container,
    handle: Out<MemHandle>,
    bytes: u64,
    properties: In<AllocationProp>,
    call: impl Fn() -> Status,
) -> Status {
    let device = properties.get().and_then(|properties| properties.location.device());
    let Some(device) = device.filter(|_| !handle.is_null() && bytes != 0) else { return call() };
    match container.card(device) {
        Ok(card) => {
            let allocation = Allocation { card, context: Context::default(), kind: Kind::Device, bytes };
            allocation.admit(
                Cost::exactly(bytes),
                call,
                || Key::Handle(handle.get()),
                || raw::cuMemRelease(handle.take()),
            )
        }
        Err(Status::INVALID_DEVICE | Status::NOT_INITIALIZED) => call(),
        Err(error) => error,
    }
}

/// Admits a call in the current context that is known by its cost alone.
pub fn other(
    container: &'static Container,
    cost: Cost,
    call: impl Fn() -> Status,
    undo: impl Fn() -> Status,
) -> Status {
    in_current_context(container, true, &call, |card, _| admit(card, cost, &call, || _ = undo()))
}

/// Streams take pages now and then, a quarter of one each on average.
pub fn stream_cost() -> Cost {
    Cost::between(0, PAGE)
}
