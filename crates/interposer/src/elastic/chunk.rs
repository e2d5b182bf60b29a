//! A run of pages that is on the card or in host memory, and whose addresses stay reserved either way.

use aliquot_cuda_abi::cuda::{
    Access, AccessDesc, AllocationProp, AllocationType, Context, DevicePtr, Location, Status, Stream,
};

use crate::card::Card;
use crate::driver::{self, raw};
use crate::sys::File;

/// Host memory that parking leaves to the rest of the machine.
const HOST_RESERVE: u64 = 1 << 30;

pub struct Chunk {
    pub address: DevicePtr,
    pub bytes: u64,
    /// Pinned memory takes twenty times as long to get as to fill, so it is kept for the next parking.
    host: Option<DevicePtr>,
    pub is_parked: bool,
}

/// Host memory that no chunk has any more.
pub struct Pinned {
    address: DevicePtr,
    bytes: u64,
}

impl Pinned {
    /// `context` is none if it has ended, and has taken its pinned memory with it.
    pub fn release(self, card: &'static Card, context: Option<Context>) {
        let _ =
            context.map(|context| driver::in_context(context, || raw::cuMemFreeHost(self.address).result()));
        card.count_pinned(self.bytes, u64::saturating_sub);
    }
}

impl Chunk {
    pub fn new(card: &'static Card, address: DevicePtr, bytes: u64) -> Result<Self, Status> {
        let chunk = Self { address, bytes, host: None, is_parked: false };
        chunk.map(card).map(|()| chunk)
    }

    fn map(&self, card: &'static Card) -> Result<(), Status> {
        let (location, bytes) = (Location::of_device(card.device().unwrap_or(0)), self.bytes as usize);
        let properties = AllocationProp { kind: AllocationType::PINNED, location, ..Default::default() };
        let handle = driver::output(|handle| raw::cuMemCreate(handle, bytes, &properties, 0))?;
        let mapped = raw::cuMemMap(self.address, bytes, 0, handle, 0);
        // The mapping keeps the pages.
        let _ = raw::cuMemRelease(handle);
        mapped.result()?;
        let access = AccessDesc { location, flags: Access::PROT_READWRITE };
        raw::cuMemSetAccess(self.address, bytes, &access, 1).result().inspect_err(|_| {
            let _ = raw::cuMemUnmap(self.address, bytes);
        })?;
        card.count_asked(self.bytes, u64::saturating_add);
        Ok(())
    }

    fn unmap(&self, card: &'static Card) -> Result<(), Status> {
        raw::cuMemUnmap(self.address, self.bytes as usize).result()?;
        card.count_asked(self.bytes, u64::saturating_sub);
        Ok(())
    }

    /// No work may be in flight. If this fails, the chunk is on the card as it was.
    pub fn park(&mut self, card: &'static Card, context: Context) -> Result<(), Status> {
        driver::in_context(context, || {
            let host = match self.host {
                Some(host) => host,
                None => *self.host.insert(self.pin(card)?),
            };
            raw::cuMemcpyDtoHAsync_v2(host, self.address, self.bytes as usize, Stream::LEGACY).result()?;
            raw::cuStreamSynchronize(Stream::LEGACY).result()
        })?;
        // Counted as parked first, so that the container's use never seems to dip.
        card.count_parked(self.bytes, u64::saturating_add);
        self.unmap(card).inspect_err(|_| card.count_parked(self.bytes, u64::saturating_sub))?;
        self.is_parked = true;
        Ok(())
    }

    fn pin(&self, card: &'static Card) -> Result<DevicePtr, Status> {
        if available_host_bytes().is_some_and(|available| available < self.bytes + HOST_RESERVE) {
            return Err(Status::OUT_OF_MEMORY);
        }
        let host = driver::output(|host| raw::cuMemHostAlloc(host, self.bytes as usize, 0))?;
        card.count_pinned(self.bytes, u64::saturating_add);
        Ok(host)
    }

    /// Starts the copy back. The caller waits for it, on the legacy stream of the current context.
    pub fn wake(&mut self, card: &'static Card) -> Result<(), Status> {
        let (true, Some(host)) = (self.is_parked, self.host) else { return Ok(()) };
        self.map(card)?;
        let copied = raw::cuMemcpyHtoDAsync_v2(self.address, host, self.bytes as usize, Stream::LEGACY);
        copied.result().inspect_err(|_| _ = self.unmap(card))?;
        self.is_parked = false;
        if let Some(usage) = card.usage().filter(|_| card.container.check().is_ok()) {
            usage.commit(0, self.bytes);
        }
        card.count_parked(self.bytes, u64::saturating_sub);
        Ok(())
    }

    pub fn has_host_copy(&self) -> bool {
        self.host.is_some()
    }

    pub fn take_spare_host(&mut self) -> Option<Pinned> {
        self.host.take_if(|_| !self.is_parked).map(|address| Pinned { address, bytes: self.bytes })
    }

    pub fn release(self, card: &'static Card, context: Option<Context>) {
        if self.is_parked {
            card.count_parked(self.bytes, u64::saturating_sub);
        } else {
            let _ = self.unmap(card);
        }
        if let Some(address) = self.host {
            Pinned { address, bytes: self.bytes }.release(card, context);
        }
    }
}

pub fn is_host_short() -> bool {
    available_host_bytes().is_some_and(|available| available < 4 * HOST_RESERVE)
}

fn available_host_bytes() -> Option<u64> {
    let mut buffer = [0; 256];
    let text = str::from_utf8(File::open(c"/proc/meminfo", libc::O_RDONLY)?.read_at(&mut buffer, 0)).ok()?;
    let kib: u64 = text.split_once("MemAvailable:")?.1.split_ascii_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}
