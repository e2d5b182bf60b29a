//! What the standard library would have supplied.

use core::alloc::{GlobalAlloc, Layout};

struct Malloc;

// SAFETY: malloc aligns to 16 bytes, and a request for more is refused.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any size may be asked for.
        if layout.align() <= 16 {
            unsafe { libc::malloc(layout.size()).cast() }
        } else {
            core::ptr::null_mut()
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, _: Layout) {
        // SAFETY: the caller got the pointer from `alloc`.
        unsafe { libc::free(pointer.cast()) }
    }
}

#[global_allocator]
static MALLOC: Malloc = Malloc;

/// Lints keep panics out of this crate. One that got through must not unwind into the program.
#[panic_handler]
fn stop(cause: &core::panic::PanicInfo<'_>) -> ! {
    report!(Error, "internal error: {cause}");
    // SAFETY: takes no arguments.
    unsafe { libc::abort() }
}

// The precompiled `core` and `alloc` name these two, though nothing unwinds.
core::arch::global_asm!(
    ".globl rust_eh_personality, _Unwind_Resume",
    ".hidden rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality:",
    "_Unwind_Resume:",
    "ud2",
);
