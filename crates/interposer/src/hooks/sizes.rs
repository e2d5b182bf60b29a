//! Calls that report a card's size, in CUDA and in NVML.

use aliquot_cuda_abi::cuda::{Device, Status};

use super::Out;
use crate::memory::sizes::{self, Sizes};

hooks! {
    CUDA;

    cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) = |container, entry| entry.then(|| {
        let card = container.current_card()?;
        if let Some(slice) = sizes::slice(card, Sizes { total: card.size(), free: free.get() }) {
            free.set(slice.free);
            total.set(slice.total);
        }
        container.check()
    });
    cuDeviceTotalMem_v2(total: Out<u64>, device: Device) = |container, entry| entry.then(|| {
        container.check()?;
        total.set(total.get().min(container.card(device)?.limit().unwrap_or(u64::MAX)));
        Ok(())
    });

    cuMemGetInfo(free: Out<u32>, total: Out<u32>) = |container, entry| entry.then(|| {
        let card = container.current_card()?;
        if let Some(slice) = sizes::slice(card, Sizes { total: card.size(), free: free.get().into() }) {
            free.set(narrow(slice.free));
            total.set(narrow(slice.total));
        }
        container.check()
    });
    cuDeviceTotalMem(total: Out<u32>, device: Device) = |container, entry| entry.then(|| {
        total.set(total.get().min(container.card(device)?.limit().map_or(u32::MAX, narrow)));
        Ok(())
    });
}

fn narrow(bytes: u64) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

pub mod management {
    use aliquot_cuda_abi::nvml::{Card, Memory, MemoryV2, Status};

    use super::{Out, Sizes, sizes};
    use crate::container::Container;
    use crate::hooks::processes::card_of;

    hooks! {
        NVML;

        nvmlDeviceGetMemoryInfo(card: Card, memory: Out<Memory>) = |container, entry| {
            let whole = || Sizes { total: memory.get().total, free: memory.get().free };
            report(container, card, entry.call(), whole, |slice| {
                memory.set(Memory { total: slice.total, free: slice.free, used: slice.used() });
            })
        };
        nvmlDeviceGetMemoryInfo_v2(card: Card, memory: Out<MemoryV2>) = |container, entry| {
            let whole = || Sizes { total: memory.get().total, free: memory.get().free };
            report(container, card, entry.call(), whole, |slice| {
                memory.set(MemoryV2 { total: slice.total, reserved: 0, free: slice.free, used: slice.used(), ..memory.get() });
            })
        };
    }

    fn report(
        container: &'static Container,
        card: Card,
        status: Status,
        whole: impl FnOnce() -> Sizes,
        write: impl FnOnce(Sizes),
    ) -> Status {
        if !status.is_ok() {
            return status;
        }
        card_of(container, card).map(|card| sizes::slice(card, whole()).map(write)).err().unwrap_or(status)
    }
}
