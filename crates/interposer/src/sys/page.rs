//! The first page of a file, mapped for sharing.

use core::ptr;

use super::os::File;

pub struct SharedPage(u64);

impl SharedPage {
    pub const BYTES: usize = 4096;

    /// The file is lengthened if need be, and its room is taken now, so that touching the page cannot fail.
    pub fn of(file: &File) -> Option<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: neither call is given a pointer, and the kernel chooses the address.
        let start = unsafe {
            if libc::posix_fallocate(file.0, 0, Self::BYTES as _) != 0 {
                return None;
            }
            libc::mmap(ptr::null_mut(), Self::BYTES, access, libc::MAP_SHARED, file.0, 0)
        };
        (start != libc::MAP_FAILED).then(|| Self(start as u64))
    }

    pub fn address(&self) -> u64 {
        self.0
    }
}

impl Drop for SharedPage {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0 as *mut _, Self::BYTES) };
    }
}
