//! `cuGetProcAddress`. The driver chooses the variant, and its address chooses the wrapper.

use core::ffi::{CStr, c_char};

use aliquot_cuda_abi::cuda::Status;

use super::{Hook, Opaque, Out};

// These two run before the program has started CUDA, and so must not set the process up.
hook!(CUDA, cuGetProcAddress, (name: *const c_char, found: Out<usize>, version: i32, flags: u64), entry,
    entry.then(|| wrap(name, found)));
hook!(CUDA, cuGetProcAddress_v2, (name: *const c_char, found: Out<usize>, version: i32, flags: u64, why: Opaque), entry,
    entry.then(|| wrap(name, found)));

pub static HOOKS: &[&Hook] = &[&cuGetProcAddress::HOOK, &cuGetProcAddress_v2::HOOK];

fn wrap(name: *const c_char, found: Out<usize>) -> Result<(), Status> {
    // SAFETY: the driver has just read it as a C string.
    let Some(name) = (unsafe { name.as_ref().map(|name| CStr::from_ptr(name).to_bytes()) }) else {
        return Ok(());
    };
    let mut variants = super::all().filter(|hook| hook.symbol.name.to_bytes().starts_with(name));
    if let Some(hook) = variants.find(|hook| hook.symbol.address() == Some(found.get())) {
        found.set((hook.wrapper)());
    }
    Ok(())
}
