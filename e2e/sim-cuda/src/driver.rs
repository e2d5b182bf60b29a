//! Everything that one process has made.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use aliquot_cuda_abi::cuda::{self, CaptureMode, DevicePtr, Status};
use aliquot_sim::{ConfigFile, Machine, visible};

use crate::allocations::Allocation;
use crate::arrays::Array;
use crate::capture::Capture;
use crate::contexts::Context;
use crate::devices::Device;
use crate::events::Event;
use crate::faults::Faults;
use crate::graphs::{Executable, Node};
use crate::modules::{Function, Module};
use crate::physical::Process;
use crate::pools::Pool;
use crate::streams::Stream;
use crate::user_objects::UserObjects;
use crate::vmm::VirtualMemory;
use crate::{Outcome, mps};

pub struct Driver {
    pub process: &'static Process,
    pub faults: Faults,
    pub mps: Option<mps::Client>,
    /// By ordinal.
    pub devices: Vec<Device>,
    pub threads: BTreeMap<u64, Thread>,
    pub contexts: Table<Context>,
    pub allocations: BTreeMap<DevicePtr, Allocation>,
    /// The program's own buffers that it has pinned, by address: the size, and the context that the pinning ends with.
    pub registered: BTreeMap<u64, (u64, cuda::Context)>,
    pub arrays: Table<Array>,
    pub pools: Table<Pool>,
    pub vmm: VirtualMemory,
    pub modules: Table<Module>,
    pub functions: Table<Function>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub captures: Table<Capture>,
    /// Each graph is a list of keys into `nodes`, in an order in which they may run.
    pub graphs: Table<Vec<usize>>,
    pub nodes: Table<Node>,
    pub executables: Table<Executable>,
    pub user_objects: UserObjects,
    /// The streams with work that has not reached the card.
    pub held_back: BTreeSet<usize>,
    pub has_helper: bool,
}

#[derive(Default)]
pub struct Thread {
    pub contexts: Vec<cuda::Context>,
    pub capture_mode: CaptureMode,
}

/// A number for the calling thread that no other thread ever gets.
pub fn thread_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = Cell::new(LAST.fetch_add(1, Ordering::Relaxed)));
    NUMBER.get()
}

impl Driver {
    pub fn start() -> Outcome<Self> {
        fn report(error: impl Display) -> Status {
            eprintln!("simulated CUDA: {error}");
            Status::OPERATING_SYSTEM
        }
        let dir = aliquot_sim::dir();
        let cards = ConfigFile::in_dir(&dir).current().map_err(report)?.cards.clone();
        let mut present = visible::in_container(&cards, visible::container_choice().as_deref());
        present.retain(|&index| !cards[index].lost);
        let seen = visible::to_cuda(&cards, present, std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref());
        if seen.is_empty() {
            return Err(Status::NO_DEVICE);
        }
        let faults = Faults::from_env().map_err(report)?;
        let mps = mps::Client::join()?;
        let process = Machine::open(&dir).and_then(Machine::join).and_then(Process::new).map_err(report)?;
        let mut pools = Table::default();
        let device = |(ordinal, &index): (usize, &usize)| {
            Device::new(index, cards[index].clone(), pools.add(Pool::on(Some(ordinal))))
        };
        Ok(Self {
            process: Box::leak(Box::new(process)),
            faults,
            mps,
            devices: seen.iter().enumerate().map(device).collect(),
            threads: BTreeMap::new(),
            contexts: Table::default(),
            allocations: BTreeMap::new(),
            registered: BTreeMap::new(),
            arrays: Table::default(),
            pools,
            vmm: VirtualMemory::default(),
            modules: Table::default(),
            functions: Table::default(),
            streams: Table::default(),
            events: Table::default(),
            captures: Table::default(),
            graphs: Table::default(),
            nodes: Table::default(),
            executables: Table::default(),
            user_objects: UserObjects::default(),
            held_back: BTreeSet::new(),
            has_helper: false,
        })
    }

    pub fn check_mps(&mut self) -> Outcome {
        self.mps.as_mut().map_or(Ok(()), mps::Client::check)
    }

    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(thread_number()).or_default()
    }
}

/// A handle that looks like a pointer and is unique among all kinds of object.
pub fn new_handle() -> usize {
    static LAST: AtomicUsize = AtomicUsize::new(0x5100_0000);
    LAST.fetch_add(16, Ordering::Relaxed)
}

/// Objects of one kind, by handle.
pub struct Table<T>(pub BTreeMap<usize, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub fn add(&mut self, object: T) -> usize {
        let handle = new_handle();
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&self, handle: usize) -> Outcome<&T> {
        self.0.get(&handle).ok_or(Status::INVALID_HANDLE)
    }

    pub fn get_mut(&mut self, handle: usize) -> Outcome<&mut T> {
        self.0.get_mut(&handle).ok_or(Status::INVALID_HANDLE)
    }

    pub fn remove(&mut self, handle: usize) -> Outcome<T> {
        self.0.remove(&handle).ok_or(Status::INVALID_HANDLE)
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<usize> {
        self.0.iter().filter(|(_, object)| wanted(object)).map(|(&handle, _)| handle).collect()
    }
}
