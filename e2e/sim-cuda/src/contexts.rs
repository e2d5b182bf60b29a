//! Contexts, and the memory that the driver takes for them.

use std::collections::BTreeMap;

use aliquot_cuda_abi::cuda::{self, Limit, Status};
use aliquot_limits::MIB;
use aliquot_sim::Visibility;
use aliquot_sim::pointers::Out;

use crate::call::Call;
use crate::devices::RESIDENT_THREADS;
use crate::driver::{Driver, new_handle};
use crate::physical::{Charge, PAGE};
use crate::slabs::Slabs;
use crate::streams::{Stream, StreamKind};
use crate::{Outcome, put, require};

/// The stack that the cost of a context includes.
const DEFAULT_STACK: u64 = 1024;
const LARGEST_STACK: u64 = 512 * 1024;
const UNSUPPORTED_LIMIT: Status = Status(215);

pub struct Context {
    pub device: usize,
    pub legacy_stream: usize,
    /// By thread.
    pub own_streams: BTreeMap<u64, usize>,
    pub small_allocations: Slabs,
    /// An error of the card's, which every later wait reports.
    pub fault: Option<Status>,
    stack_bytes: u64,
    heap_bytes: u64,
    printf_bytes: u64,
    stacks: Vec<Charge>,
    heap: Option<Charge>,
    stream_pages: Vec<Charge>,
    _itself: [Charge; 2],
}

impl Driver {
    pub fn context(&mut self, context: cuda::Context) -> Outcome<&mut Context> {
        self.contexts.get_mut(context.0).or(Err(Status::CONTEXT_IS_DESTROYED))
    }

    /// The calling thread's context, which exists.
    pub fn current(&mut self) -> Outcome<cuda::Context> {
        let context = *self.thread().contexts.last().ok_or(Status::INVALID_CONTEXT)?;
        self.context(context).and(Ok(context))
    }

    pub fn current_device(&mut self) -> Outcome<usize> {
        let context = self.current()?;
        Ok(self.context(context)?.device)
    }

    fn or_current(&mut self, context: cuda::Context) -> Outcome<cuda::Context> {
        if context.0 == 0 { self.current() } else { Ok(context) }
    }

    fn make_context(&mut self, handle: cuda::Context, device: usize) -> Outcome {
        let card = &self.devices[device].card;
        let context = Context {
            _itself: [
                self.charge(device, card.context, Visibility::Listed)?,
                self.charge(device, card.overhead, Visibility::Unlisted)?,
            ],
            stream_pages: Vec::new(),
            device,
            legacy_stream: self.streams.add(Stream::new(handle, device, StreamKind::Legacy)),
            own_streams: BTreeMap::new(),
            small_allocations: Slabs::default(),
            fault: None,
            stack_bytes: DEFAULT_STACK,
            heap_bytes: 8 * MIB,
            printf_bytes: MIB,
            stacks: Vec::new(),
            heap: None,
        };
        self.contexts.0.insert(handle.0, context);
        self.process.tenant.context_made(self.devices[device].index);
        Ok(())
    }

    fn create_context(&mut self, out: &Out<cuda::Context>, device: cuda::Device) -> Outcome {
        require(!out.is_null())?;
        let handle = cuda::Context(new_handle());
        self.make_context(handle, self.ordinal(device)?)?;
        self.thread().contexts.push(handle);
        put(out, handle)
    }

    /// Pools, graph memory and the VMM calls' memory outlive any context.
    fn end_context(&mut self, handle: cuda::Context) {
        let Ok(context) = self.contexts.remove(handle.0) else { return };
        for stream in self.streams.handles_where(|stream| stream.context == handle) {
            self.abandon_stream(stream);
        }
        self.allocations.retain(|_, allocation| allocation.context() != Some(handle));
        self.registered.retain(|_, (_, context)| *context != handle);
        self.arrays.0.retain(|_, array| array.context != handle);
        self.events.0.retain(|_, event| event.context != handle);
        self.modules.0.retain(|_, module| module.leave(handle));
        self.process.tenant.context_ended(self.devices[context.device].index);
    }

    fn is_known(&self, context: cuda::Context) -> bool {
        self.contexts.get(context.0).is_ok() || self.devices.iter().any(|device| device.primary == context)
    }

    /// Gives every resident thread a stack of at least this size. Stacks grown for a kernel stay grown.
    pub fn grow_stacks(&mut self, handle: cuda::Context, bytes: u64) -> Outcome {
        let context = self.context(handle)?;
        let (device, mut stacks) = (context.device, std::mem::take(&mut context.stacks));
        let grown = self.grow(&mut stacks, device, bytes.saturating_sub(DEFAULT_STACK) * RESIDENT_THREADS);
        let context = self.context(handle)?;
        context.stacks = stacks;
        grown.map(|()| context.stack_bytes = context.stack_bytes.max(bytes))
    }

    /// Every fourth stream takes a page.
    pub fn make_room_for_stream(&mut self, handle: cuda::Context) -> Outcome {
        let streams = self.streams.handles_where(|stream| stream.context == handle).len();
        let context = self.context(handle)?;
        if let (device, true) = (context.device, streams / 4 > context.stream_pages.len()) {
            let page = self.charge(device, PAGE, Visibility::Listed)?;
            self.context(handle)?.stream_pages.push(page);
        }
        Ok(())
    }

    /// Takes the heap for `malloc` in kernels, if that has not happened yet.
    pub fn open_heap(&mut self, handle: cuda::Context) -> Outcome {
        if let &mut Context { heap: None, device, heap_bytes, .. } = self.context(handle)? {
            self.context(handle)?.heap = Some(self.charge(device, heap_bytes, Visibility::Listed)?);
        }
        Ok(())
    }

    fn set_limit(&mut self, limit: Limit, bytes: u64) -> Outcome {
        let handle = self.current()?;
        let context = self.context(handle)?;
        match limit {
            Limit::STACK_SIZE => {
                require(bytes <= LARGEST_STACK)?;
                if bytes < context.stack_bytes {
                    context.stacks.clear();
                    context.stack_bytes = bytes;
                }
                return self.grow_stacks(handle, bytes);
            }
            Limit::MALLOC_HEAP_SIZE if context.heap.is_some() => return Err(Status::INVALID_VALUE),
            Limit::MALLOC_HEAP_SIZE => context.heap_bytes = bytes,
            Limit::PRINTF_FIFO_SIZE => context.printf_bytes = bytes,
            _ => return Err(UNSUPPORTED_LIMIT),
        }
        Ok(())
    }
}

impl Call {
    /// Waits for all of a context's work.
    pub fn drain(&mut self, context: cuda::Context) -> Outcome {
        for stream in self.streams.handles_where(|stream| stream.context == context) {
            if let Ok(tail) = self.tail(stream) {
                self.wait_for(&tail);
            }
        }
        // Kernels of destroyed streams run on too.
        let device = self.context(context)?.device;
        self.wait_for_queue(device, 0);
        self.context(context)?.fault.map_or(Ok(()), Err)
    }

    fn synchronize(&mut self, context: cuda::Context) -> Outcome {
        self.forbid_if_capturing_in(context)?;
        self.drain(context)?;
        self.trim_pools();
        Ok(())
    }
}

entries! {
    fn [cuDevicePrimaryCtxRetain 7000](call, out: Out<cuda::Context>, device: cuda::Device) {
        require(!out.is_null())?;
        let primary = call.device(device)?.primary;
        if call.context(primary).is_err() {
            call.make_context(primary, device as usize)?;
        }
        call.device(device)?.primary_users += 1;
        put(&out, primary)
    }
    fn [cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000](call, device: cuda::Device) {
        let device = call.device(device)?;
        device.primary_users = device.primary_users.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        if let (0, primary) = (device.primary_users, device.primary) {
            call.end_context(primary);
        }
        Ok(())
    }
    fn [cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000](call, device: cuda::Device) {
        let primary = call.device(device)?.primary;
        call.end_context(primary);
        Ok(())
    }
    fn [cuDevicePrimaryCtxGetState 7000](call, device: cuda::Device, flags: Out<u32>, active: Out<i32>) {
        let primary = call.device(device)?.primary;
        put(&flags, 0).and(put(&active, call.context(primary).is_ok().into()))
    }
    fn [cuDevicePrimaryCtxSetFlags_v2 11000](call, device: cuda::Device, _flags: u32) { call.ordinal(device).map(drop) }
    fn [cuCtxCreate_v2 3020](call, out: Out<cuda::Context>, _flags: u32, device: cuda::Device) {
        call.create_context(&out, device)
    }
    fn [cuCtxCreate_v3 11040](
        call, out: Out<cuda::Context>, _affinity: usize, _count: i32, _flags: u32, device: cuda::Device,
    ) {
        call.create_context(&out, device)
    }
    fn [cuCtxCreate_v4 12050](call, out: Out<cuda::Context>, _params: usize, _flags: u32, device: cuda::Device) {
        call.create_context(&out, device)
    }
    fn [cuCtxDestroy 2000, cuCtxDestroy_v2 4000, cuCtxDetach 2000](call, context: cuda::Context) {
        require(context.0 != 0)?;
        if !call.is_known(context) || call.devices.iter().any(|device| device.primary == context) {
            return Err(Status::INVALID_CONTEXT);
        }
        call.end_context(context);
        call.thread().contexts.pop_if(|current| *current == context);
        Ok(())
    }
    fn [cuCtxSetCurrent 4000](call, context: cuda::Context) {
        if context.0 != 0 && !call.is_known(context) {
            return Err(Status::INVALID_CONTEXT);
        }
        call.thread().contexts.pop();
        call.thread().contexts.extend((context.0 != 0).then_some(context));
        Ok(())
    }
    fn [cuCtxGetCurrent 4000](call, out: Out<cuda::Context>) {
        put(&out, call.thread().contexts.last().copied().unwrap_or_default())
    }
    fn [cuCtxPushCurrent_v2 4000](call, context: cuda::Context) {
        call.is_known(context).then(|| call.thread().contexts.push(context)).ok_or(Status::INVALID_CONTEXT)
    }
    fn [cuCtxPopCurrent_v2 4000](call, out: Out<cuda::Context>) {
        out.set(call.thread().contexts.pop().ok_or(Status::INVALID_CONTEXT)?);
        Ok(())
    }
    fn [cuCtxGetDevice 2000](call, device: Out<cuda::Device>) { put(&device, call.current_device()? as i32) }
    fn [cuCtxGetDevice_v2 13000](call, device: Out<cuda::Device>, context: cuda::Context) {
        let context = call.or_current(context)?;
        put(&device, call.context(context)?.device as i32)
    }
    fn [cuCtxGetId 12000](call, context: cuda::Context, id: Out<u64>) {
        // Unlike the handle, this differs each time that a primary context is made.
        let context = call.or_current(context)?;
        put(&id, call.context(context)?.legacy_stream as u64)
    }
    fn [cuCtxSynchronize 2000](call) {
        let context = call.current()?;
        call.synchronize(context)
    }
    fn [cuCtxSynchronize_v2 13000](call, context: cuda::Context) {
        let context = call.or_current(context)?;
        call.synchronize(context)
    }
    fn [cuCtxSetLimit 3010](call, limit: Limit, bytes: u64) { call.set_limit(limit, bytes) }
    fn [cuCtxGetLimit 3010](call, bytes: Out<u64>, limit: Limit) {
        let context = call.current()?;
        let context = call.context(context)?;
        match limit {
            Limit::STACK_SIZE => put(&bytes, context.stack_bytes),
            Limit::MALLOC_HEAP_SIZE => put(&bytes, context.heap_bytes),
            Limit::PRINTF_FIFO_SIZE => put(&bytes, context.printf_bytes),
            _ => Err(UNSUPPORTED_LIMIT),
        }
    }
}
