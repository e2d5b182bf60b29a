//! Plain, pitched, managed and pinned allocations, and their IPC handles.

use std::sync::Arc;

use aliquot_cuda_abi::cuda::{self, DevicePtr, Status};
use aliquot_sim::Visibility;
use aliquot_sim::pointers::{In, Out};

use crate::call::Call;
use crate::driver::Driver;
use crate::physical::{PAGE, Region, round_up};
use crate::slabs::ALIGNMENT;
use crate::{Outcome, put, require};

/// Allocations up to this size share pages.
const SMALL: u64 = PAGE / 2;
const ALREADY_REGISTERED: Status = Status(712);
const NOT_REGISTERED: Status = Status(713);

pub struct Allocation {
    pub bytes: u64,
    pub device: Option<usize>,
    pub source: Source,
    pub region: Arc<Region>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Plain(cuda::Context),
    Managed(cuda::Context),
    Pinned(cuda::Context),
    Imported { context: cuda::Context, serial: u64, opens: u32 },
    Pool(usize),
    Graph,
}

impl Allocation {
    /// The context whose end frees it.
    pub fn context(&self) -> Option<cuda::Context> {
        match self.source {
            Source::Plain(it) | Source::Managed(it) | Source::Pinned(it) => Some(it),
            Source::Imported { context, .. } => Some(context),
            Source::Pool(_) | Source::Graph => None,
        }
    }
}

/// `CUipcMemHandle`.
#[repr(C)]
#[derive(Clone, Copy)]
struct IpcHandle {
    index: u64,
    serial: u64,
    offset: u64,
    bytes: u64,
    pid: u64,
    unused: [u64; 3],
}

impl Driver {
    fn allocate(&mut self, out: &Out<DevicePtr>, bytes: u64, source: fn(cuda::Context) -> Source) -> Outcome {
        let context = self.current()?;
        require(!out.is_null() && bytes > 0)?;
        self.forbid_unsafe_call()?;
        let (source, device) = (source(context), self.context(context)?.device);
        let (device, visibility) = match source {
            Source::Pinned(_) => (None, Visibility::Listed),
            Source::Managed(_) => (Some(device), Visibility::Unlisted),
            _ => (Some(device), Visibility::Listed),
        };
        let (address, region) = if bytes <= SMALL && matches!(source, Source::Plain(_)) {
            self.take_small(context, round_up(bytes, ALIGNMENT)?)?
        } else {
            let physical = self.physical(device, bytes, visibility).or_else(|status| match source {
                // Managed memory that does not fit on the card stays on the host.
                Source::Managed(_) => self.physical(None, bytes, visibility),
                _ => Err(status),
            });
            Region::new(physical?).map(|region| (region.range.start, region))?
        };
        self.allocations.insert(address, Allocation { bytes, device, source, region });
        put(out, address)
    }

    fn take_small(&mut self, handle: cuda::Context, bytes: u64) -> Outcome<(DevicePtr, Arc<Region>)> {
        let context = self.context(handle)?;
        if let Some(taken) = context.small_allocations.take(bytes) {
            return Ok(taken);
        }
        let device = Some(context.device);
        let page = Region::new(self.physical(device, PAGE, Visibility::Listed)?)?;
        let slabs = &mut self.context(handle)?.small_allocations;
        slabs.add(page);
        slabs.take(bytes).ok_or(Status::OUT_OF_MEMORY)
    }

    /// Whether `cuMemFree` and `cuMemFreeAsync` take this address.
    pub fn check_freeable(&self, address: DevicePtr) -> Outcome {
        let source = self.allocations.get(&address).ok_or(Status::INVALID_VALUE)?.source;
        require(!matches!(source, Source::Pinned(_) | Source::Imported { .. }))
    }

    pub fn free(&mut self, address: DevicePtr) -> Outcome {
        let Allocation { bytes, device, source, region } =
            self.allocations.remove(&address).ok_or(Status::INVALID_VALUE)?;
        let aligned = round_up(bytes, ALIGNMENT)?;
        match (source, device) {
            (Source::Plain(context), _) if bytes <= SMALL => {
                let slabs = &mut self.context(context)?.small_allocations;
                slabs.give_back(address, aligned);
                slabs.release_if_empty(region.range.start);
            }
            (Source::Pool(pool), _) => self.return_to_pool(pool, &region, address, aligned)?,
            (Source::Graph, Some(device)) => self.devices[device].graph_memory.used -= region.range.bytes,
            _ => {}
        }
        Ok(())
    }

    pub fn allocation_at(&self, address: DevicePtr) -> Option<(DevicePtr, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.bytes).then_some((start, allocation))
    }

    pub fn is_registered(&self, start: u64, bytes: u64) -> bool {
        self.registered
            .range(..=start)
            .next_back()
            .is_some_and(|(at, (size, _))| start.saturating_add(bytes) <= at + size)
    }

    fn open_ipc(&mut self, handle: IpcHandle) -> Outcome<DevicePtr> {
        let context = self.current()?;
        if handle.pid == u64::from(std::process::id()) {
            return Err(Status::INVALID_CONTEXT);
        }
        for (&address, Allocation { source, region, .. }) in &mut self.allocations {
            if let Source::Imported { serial, opens, .. } = source
                && (*serial, address - region.range.start) == (handle.serial, handle.offset)
            {
                *opens += 1;
                return Ok(address);
            }
        }
        let held = self.process.tenant.machine().hold(handle.index as usize, handle.serial);
        let (hold, block) = held.ok_or(Status::INVALID_HANDLE)?;
        let region = Region::new(self.import(hold, block)?)?;
        let address = region.range.start.wrapping_add(handle.offset);
        require(region.range.covers(address, handle.bytes))?;
        let device = self.devices.iter().position(|device| Some(device.index) == block.card);
        let source = Source::Imported { context, serial: block.serial, opens: 1 };
        self.allocations.insert(address, Allocation { bytes: handle.bytes, device, source, region });
        Ok(address)
    }

    pub fn is_on_card(&self, address: DevicePtr) -> bool {
        match self.allocation_at(address) {
            Some((_, allocation)) => allocation.device.is_some(),
            None => self.vmm.describe(address).is_some_and(|(_, _, device)| device.is_some()),
        }
    }

    fn pointer_attribute(&self, value: &Out<u8>, attribute: u32, address: DevicePtr) -> Outcome {
        let allocation = self.allocation_at(address);
        let (start, bytes, device) = match allocation {
            Some((start, allocation)) => (start, allocation.bytes, allocation.device),
            None => self.vmm.describe(address).ok_or(Status::INVALID_VALUE)?,
        };
        let source = allocation.map(|(_, it)| it.source);
        let wide = |number: u64| require(value.set_all(&number.to_ne_bytes()).is_some());
        let narrow = |number: u32| require(value.set_all(&number.to_ne_bytes()).is_some());
        match attribute {
            1 => wide(allocation.and_then(|(_, it)| it.context()).unwrap_or_default().0 as u64),
            2 => narrow(if device.is_some() { 2 } else { 1 }), // device or host memory
            3 => wide(address),
            8 => narrow(matches!(source, Some(Source::Managed(_))).into()),
            9 => narrow(device.unwrap_or(0) as u32),
            11 => wide(start),
            12 => wide(bytes),
            17 => wide(if let Some(Source::Pool(pool)) = source { pool as u64 } else { 0 }),
            _ => Err(Status::NOT_SUPPORTED),
        }
    }
}

impl Call {
    /// Waits for the work that might use the memory, as the driver does.
    fn drain_and_free(&mut self, address: DevicePtr) -> Outcome {
        self.forbid_unsafe_call()?;
        if let Some(context) = self.allocations.get(&address).and_then(Allocation::context) {
            self.drain(context)?;
        }
        self.free(address)
    }
}

entries! {
    fn [cuMemAlloc_v2 3020](call, out: Out<DevicePtr>, bytes: u64) { call.allocate(&out, bytes, Source::Plain) }
    fn [cuMemAllocPitch_v2 3020](call, out: Out<DevicePtr>, pitch: Out<u64>, width: u64, height: u64, element: u32) {
        require(matches!(element, 4 | 8 | 16) && !pitch.is_null())?;
        let row = round_up(width, ALIGNMENT)?;
        call.allocate(&out, row.checked_mul(height).ok_or(Status::OUT_OF_MEMORY)?, Source::Plain)?;
        put(&pitch, row)
    }
    fn [cuMemAllocManaged 6000](call, out: Out<DevicePtr>, bytes: u64, flags: u32) {
        require(matches!(flags, 1 | 2))?;
        call.allocate(&out, bytes, Source::Managed)
    }
    fn [cuMemFree_v2 3020](call, address: DevicePtr) {
        if address == 0 {
            return Ok(());
        }
        call.check_freeable(address)?;
        call.drain_and_free(address)
    }
    fn [cuMemAllocHost_v2 3020](call, out: Out<DevicePtr>, bytes: u64) { call.allocate(&out, bytes, Source::Pinned) }
    fn [cuMemHostAlloc 2020](call, out: Out<DevicePtr>, bytes: u64, _flags: u32) {
        call.allocate(&out, bytes, Source::Pinned)
    }
    fn [cuMemHostGetDevicePointer_v2 3020](call, out: Out<DevicePtr>, address: u64, _flags: u32) {
        let pinned = call.allocation_at(address).is_some_and(|(_, it)| matches!(it.source, Source::Pinned(_)));
        require(pinned || call.is_registered(address, 1))?;
        put(&out, address)
    }
    fn [cuMemHostRegister_v2 6050](call, address: u64, bytes: u64, _flags: u32) {
        let end = address.checked_add(bytes).filter(|_| address != 0 && bytes > 0).ok_or(Status::INVALID_VALUE)?;
        if call.registered.range(..end).next_back().is_some_and(|(at, (size, _))| at + size > address) {
            return Err(ALREADY_REGISTERED);
        }
        let context = call.current()?;
        call.registered.insert(address, (bytes, context));
        Ok(())
    }
    fn [cuMemHostUnregister 4000](call, address: u64) { call.registered.remove(&address).map(drop).ok_or(NOT_REGISTERED) }
    fn [cuMemFreeHost 2000](call, address: u64) {
        require(call.allocations.get(&address).is_some_and(|it| matches!(it.source, Source::Pinned(_))))?;
        call.drain_and_free(address)
    }
    fn [cuMemGetAddressRange_v2 3020](call, start: Out<DevicePtr>, bytes: Out<u64>, address: DevicePtr) {
        let allocated = call.allocation_at(address).map(|(start, it)| (start, it.bytes, it.device));
        let found = allocated.or_else(|| call.vmm.describe(address)).ok_or(Status::NOT_FOUND)?;
        // Either pointer may be null.
        start.set(found.0);
        bytes.set(found.1);
        Ok(())
    }
    fn [cuPointerGetAttribute 4000](call, value: Out<u8>, attribute: u32, address: DevicePtr) {
        call.pointer_attribute(&value, attribute, address)
    }
    fn [cuPointerGetAttributes 7000](call, count: u32, attributes: In<u32>, values: In<*mut u8>, address: DevicePtr) {
        let count = count as usize;
        let (attributes, values) = attributes.all(count).zip(values.all(count)).ok_or(Status::INVALID_VALUE)?;
        for (&attribute, &value) in attributes.iter().zip(values) {
            // SAFETY: `Out` is a transparent pointer, and this one came from C as such a place.
            let value = unsafe { std::mem::transmute::<*mut u8, Out<u8>>(value) };
            // An address that the driver does not know is no error here.
            match call.pointer_attribute(&value, attribute, address) {
                Err(Status::INVALID_VALUE) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
    fn [cuIpcGetMemHandle 4010](call, out: Out<IpcHandle>, address: DevicePtr) {
        let (start, allocation) = call.allocation_at(address).ok_or(Status::INVALID_VALUE)?;
        require(matches!(allocation.source, Source::Plain(_)))?;
        let block = allocation.region.physical.share()?;
        put(&out, IpcHandle {
            index: block.index as u64,
            serial: block.serial,
            offset: start - allocation.region.range.start,
            bytes: allocation.bytes,
            pid: std::process::id().into(),
            unused: [0; 3],
        })
    }
    fn [cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000](call, out: Out<DevicePtr>, handle: IpcHandle, _flags: u32) {
        require(!out.is_null())?;
        put(&out, call.open_ipc(handle)?)
    }
    fn [cuIpcCloseMemHandle 4010](call, address: DevicePtr) {
        match call.allocations.get_mut(&address).map(|allocation| &mut allocation.source) {
            Some(Source::Imported { opens: 1, .. }) => call.free(address),
            Some(Source::Imported { opens, .. }) => {
                *opens -= 1;
                Ok(())
            }
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
