//! Copies, fills and single words, in stream order. Those that stay on a card take its time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::{ptr, slice};

use aliquot_cuda_abi::cuda::{self, DevicePtr, Status};
use aliquot_sim::pointers::In;

use crate::call::Call;
use crate::driver::Driver;
use crate::queue::Step;
use crate::{Outcome, require};

const WAIT_AT_LEAST: u32 = 0;
/// How fast a card copies and fills its own memory.
const BYTES_PER_NANOSECOND: u64 = 1000;

#[derive(Clone)]
pub enum Transfer {
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    /// From ordinary host memory, which the driver reads before the call returns.
    Upload {
        to: DevicePtr,
        data: Arc<[u8]>,
    },
    Fill {
        to: DevicePtr,
        byte: u8,
        bytes: u64,
    },
    Words {
        to: DevicePtr,
        word: u32,
        count: u64,
    },
}

impl Driver {
    fn check_span(&self, start: DevicePtr, bytes: u64) -> Outcome {
        let allocated = self.allocation_at(start).is_some_and(|(at, it)| bytes <= it.bytes - (start - at));
        let in_graph = || self.graph_region(start).is_some_and(|region| region.range.covers(start, bytes));
        require(
            bytes == 0
                || allocated
                || self.is_registered(start, bytes)
                || self.vmm.is_accessible(start, bytes)
                || in_graph(),
        )
    }

    fn is_ordinary_host_memory(&self, address: u64) -> bool {
        address != 0 && self.check_span(address, 1).is_err() && !self.vmm.is_reserved(address)
    }

    fn check_transfer(&self, transfer: &Transfer) -> Outcome {
        match *transfer {
            Transfer::Copy { to, from, bytes } => {
                self.check_span(from, bytes)?;
                if self.is_ordinary_host_memory(to) { Ok(()) } else { self.check_span(to, bytes) }
            }
            Transfer::Upload { to, ref data } => self.check_span(to, data.len() as u64),
            Transfer::Fill { to, bytes, .. } => self.check_span(to, bytes),
            Transfer::Words { to, count, .. } => {
                require(to % 4 == 0).and(self.check_span(to, count.saturating_mul(4)))
            }
        }
    }

    /// The card's time that a transfer takes. One to or from the host takes none.
    pub fn nanoseconds_for(&self, transfer: &Transfer) -> u64 {
        let bytes = match *transfer {
            Transfer::Copy { to, from, bytes } if self.is_on_card(to) && self.is_on_card(from) => bytes,
            Transfer::Fill { to, bytes, .. } if self.is_on_card(to) => bytes,
            Transfer::Words { to, count, .. } if self.is_on_card(to) => count.saturating_mul(4),
            _ => 0,
        };
        bytes / BYTES_PER_NANOSECOND
    }

    /// Fails if the memory has gone since the transfer was queued.
    pub fn transfer(&self, transfer: &Transfer) -> Outcome {
        self.check_transfer(transfer)?;
        // SAFETY: device addresses were just checked, and the caller answers for host addresses.
        unsafe {
            match *transfer {
                Transfer::Copy { to, from, bytes } => self.copy(to, from, bytes),
                Transfer::Upload { to, ref data } => ptr::copy(data.as_ptr(), to as *mut u8, data.len()),
                Transfer::Fill { to, byte: 0, bytes } => self.zero(to, bytes),
                Transfer::Words { to, word: 0, count: count @ 2.. } => self.zero(to, count * 4),
                Transfer::Fill { to, byte, bytes } => ptr::write_bytes(to as *mut u8, byte, bytes as usize),
                Transfer::Words { count: 0, .. } => {}
                Transfer::Words { to, word, count } => {
                    slice::from_raw_parts_mut(to as *mut u32, count as usize).fill(word)
                }
            }
        }
        Ok(())
    }

    pub fn read_word(&self, address: DevicePtr) -> Outcome<u32> {
        require(address.is_multiple_of(4)).and(self.check_span(address, 4))?;
        // SAFETY: just checked to be mapped and aligned.
        Ok(unsafe { AtomicU32::from_ptr(address as *mut u32) }.load(Ordering::Acquire))
    }

    pub fn read_long_word(&self, address: DevicePtr) -> Outcome<u64> {
        require(address.is_multiple_of(8)).and(self.check_span(address, 8))?;
        // SAFETY: just checked to be mapped and aligned.
        Ok(unsafe { AtomicU64::from_ptr(address as *mut u64) }.load(Ordering::Acquire))
    }
}

impl Call {
    pub fn issue_transfer(&mut self, stream: cuda::Stream, transfer: Transfer) -> Outcome {
        self.check_transfer(&transfer)?;
        self.issue(stream, Step::Transfer(transfer))
    }

    fn upload(&mut self, stream: cuda::Stream, to: DevicePtr, from: &In<u8>, bytes: u64) -> Outcome {
        self.check_span(to, bytes)?;
        let data = from.all(bytes as usize).ok_or(Status::INVALID_VALUE)?;
        match data.as_ptr() as u64 {
            from if self.is_ordinary_host_memory(from) => {
                self.issue_transfer(stream, Transfer::Upload { to, data: data.into() })
            }
            from => self.issue_transfer(stream, Transfer::Copy { to, from, bytes }),
        }
    }

    fn download(&mut self, stream: cuda::Stream, to: u64, from: DevicePtr, bytes: u64) -> Outcome {
        self.issue_transfer(stream, Transfer::Copy { to, from, bytes })?;
        if self.is_ordinary_host_memory(to) { self.synchronize_stream(stream) } else { Ok(()) }
    }

    /// A copy between addresses of any kind.
    pub fn copy_any(&mut self, stream: cuda::Stream, to: u64, from: u64, bytes: u64) -> Outcome {
        if !self.is_ordinary_host_memory(from) {
            return self.download(stream, to, from, bytes);
        }
        // SAFETY: the caller answers for host addresses.
        let data = unsafe { slice::from_raw_parts(from as *const u8, bytes as usize) };
        self.issue_transfer(stream, Transfer::Upload { to, data: data.into() })
    }

    pub fn finish(&mut self, issue: impl FnOnce(&mut Self, cuda::Stream) -> Outcome) -> Outcome {
        issue(self, cuda::Stream::DEFAULT)?;
        self.synchronize_stream(cuda::Stream::DEFAULT)
    }
}

entries! {
    fn [cuMemcpy 4000, cuMemcpy_ptds 7000](call, to: u64, from: u64, bytes: u64) {
        call.finish(|call, stream| call.copy_any(stream, to, from, bytes))
    }
    fn [cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000](call, to: u64, from: u64, bytes: u64, stream: cuda::Stream) {
        call.copy_any(stream, to, from, bytes)
    }
    fn [cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000](call, to: DevicePtr, from: In<u8>, bytes: u64) {
        call.finish(|call, stream| call.upload(stream, to, &from, bytes))
    }
    fn [cuMemcpyDtoH_v2 3020, cuMemcpyDtoH_v2_ptds 7000](call, to: u64, from: DevicePtr, bytes: u64) {
        call.finish(|call, stream| call.download(stream, to, from, bytes))
    }
    fn [cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000](call, to: DevicePtr, from: DevicePtr, bytes: u64) {
        call.check_span(to, bytes)?;
        call.issue_transfer(cuda::Stream::DEFAULT, Transfer::Copy { to, from, bytes })
    }
    fn [cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 7000](
        call, to: DevicePtr, from: In<u8>, bytes: u64, stream: cuda::Stream,
    ) {
        call.upload(stream, to, &from, bytes)
    }
    fn [cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000](
        call, to: u64, from: DevicePtr, bytes: u64, stream: cuda::Stream,
    ) {
        call.download(stream, to, from, bytes)
    }
    fn [cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 7000](
        call, to: DevicePtr, from: DevicePtr, bytes: u64, stream: cuda::Stream,
    ) {
        call.check_span(to, bytes)?;
        call.issue_transfer(stream, Transfer::Copy { to, from, bytes })
    }
    fn [cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000](call, to: DevicePtr, byte: u8, bytes: u64) {
        call.issue_transfer(cuda::Stream::DEFAULT, Transfer::Fill { to, byte, bytes })
    }
    fn [cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 7000](call, to: DevicePtr, word: u32, count: u64) {
        call.issue_transfer(cuda::Stream::DEFAULT, Transfer::Words { to, word, count })
    }
    fn [cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000](call, to: DevicePtr, byte: u8, bytes: u64, stream: cuda::Stream) {
        call.issue_transfer(stream, Transfer::Fill { to, byte, bytes })
    }
    fn [cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 7000](call, to: DevicePtr, word: u32, count: u64, stream: cuda::Stream) {
        call.issue_transfer(stream, Transfer::Words { to, word, count })
    }
    fn [
        cuStreamWriteValue32 8000, cuStreamWriteValue32_ptsz 8000,
        cuStreamWriteValue32_v2 11070, cuStreamWriteValue32_v2_ptsz 11070
    ](call, stream: cuda::Stream, to: DevicePtr, word: u32, _flags: u32) {
        call.issue_transfer(stream, Transfer::Words { to, word, count: 1 })
    }
    fn [
        cuStreamWaitValue32 8000, cuStreamWaitValue32_ptsz 8000,
        cuStreamWaitValue32_v2 11070, cuStreamWaitValue32_v2_ptsz 11070
    ](call, stream: cuda::Stream, address: DevicePtr, value: u32, flags: u32) {
        if flags != WAIT_AT_LEAST {
            return Err(Status::NOT_SUPPORTED);
        }
        call.read_word(address)?;
        call.issue(stream, Step::AwaitValue { address, value, busy: false })
    }
    fn [
        cuStreamWaitValue64 9000, cuStreamWaitValue64_ptsz 9000,
        cuStreamWaitValue64_v2 11070, cuStreamWaitValue64_v2_ptsz 11070
    ](call, stream: cuda::Stream, address: DevicePtr, bits: u64, flags: u32) {
        if flags != cuda::WAIT_VALUE_AND {
            return Err(Status::NOT_SUPPORTED);
        }
        call.read_long_word(address)?;
        call.issue(stream, Step::AwaitBits { address, bits })
    }
}
