//! Finds the driver's functions, and answers `dlsym` for the hooked ones.
//!
//! This runs inside every `dlsym` call of the process, so it takes no lock and allocates nothing.

use core::ffi::{CStr, c_char, c_void};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::{hooks, sys};

const MISSING: usize = 1;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// A shared library, known by its name.
pub struct Library {
    name: &'static CStr,
    handle: AtomicUsize,
}

pub static CUDA: Library = Library { name: c"libcuda.so.1", handle: AtomicUsize::new(0) };
pub static NVML: Library = Library { name: c"libnvidia-ml.so.1", handle: AtomicUsize::new(0) };

static LIBDL: Library = Library { name: c"libdl.so.2", handle: AtomicUsize::new(0) };

/// A function of the driver's, looked up on first use.
pub struct Symbol {
    library: &'static Library,
    pub name: &'static CStr,
    address: AtomicUsize,
    next: AtomicUsize,
}

/// Makes a [`Symbol`] from a function's name.
macro_rules! symbol {
    ($library:ident, $name:ident) => {
        $crate::loader::Symbol::new(&$crate::loader::$library, concat!(stringify!($name), "\0"))
    };
}
pub(crate) use symbol;

fn real_dlsym() -> Option<Dlsym> {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    let mut address = REAL.load(Acquire);
    if address == 0 {
        let dlvsym = sys::WEAK.dlvsym?;
        // SAFETY: both are C strings. Every glibc for x86-64 has this version.
        address = unsafe { dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()) } as usize;
        REAL.store(address, Release);
    }
    // SAFETY: the address is null or that of `dlsym`.
    unsafe { core::mem::transmute::<usize, Option<Dlsym>>(address) }
}

/// A look-up of our own, which leaves no error behind for the program to find.
fn find(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string, and the handle is the loader's or the program's own.
    let address = unsafe { real_dlsym()?(handle, name.as_ptr()) };
    if address.is_null() {
        // SAFETY: takes no arguments.
        unsafe { libc::dlerror() };
    }
    (!address.is_null()).then_some(address as usize)
}

impl Library {
    /// Loads the library if the program has not, and says whether it is there.
    pub fn load(&self) -> bool {
        self.open(0).is_some()
    }

    pub fn loaded(&self) -> Option<*mut c_void> {
        self.open(libc::RTLD_NOLOAD)
    }

    /// The handle is never closed, so the addresses found through it stay good.
    fn open(&self, flags: i32) -> Option<*mut c_void> {
        if self.handle.load(Acquire) == 0 {
            // SAFETY: the name is a C string.
            let handle = unsafe { libc::dlopen(self.name.as_ptr(), libc::RTLD_LAZY | flags) };
            if handle.is_null() {
                // SAFETY: takes no arguments.
                unsafe { libc::dlerror() };
                return None;
            }
            self.handle.store(handle as usize, Release);
        }
        Some(self.handle.load(Acquire) as *mut c_void)
    }
}

impl Symbol {
    pub const fn new(library: &'static Library, name: &'static str) -> Self {
        let name = if let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) { name } else { c"" };
        Self { library, name, address: AtomicUsize::new(0), next: AtomicUsize::new(0) }
    }

    /// The function in the driver itself.
    #[inline]
    pub fn address(&self) -> Option<usize> {
        match self.address.load(Acquire) {
            0 => self.resolve(),
            MISSING => None,
            address => Some(address),
        }
    }

    /// What a linked call would have reached without us: another preload's wrapper, or else the driver.
    #[inline]
    pub fn next(&self) -> Option<usize> {
        match self.next.load(Acquire) {
            0 => self.resolve_next(),
            address => Some(address),
        }
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        let address = find(self.library.loaded()?, self.name);
        self.address.store(address.unwrap_or(MISSING), Release);
        address
    }

    #[cold]
    fn resolve_next(&self) -> Option<usize> {
        let in_driver = self.address();
        find(libc::RTLD_NEXT, self.name).or(in_driver).inspect(|&address| self.next.store(address, Release))
    }
}

/// Returned in two registers. If `real` is not null, `dlsym` jumps to it instead of answering.
#[repr(C)]
struct Route {
    answer: *mut c_void,
    real: Option<Dlsym>,
}

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Route {
    let pass = Route { answer: ptr::null_mut(), real: real_dlsym() };
    // SAFETY: `dlsym` takes a C string.
    let Some(hook) = unsafe { name.as_ref().map(|name| CStr::from_ptr(name)) }.and_then(hooks::named) else {
        return pass;
    };
    let (Some(real), name) = (pass.real, hook.symbol.name) else { return pass };
    if handle == libc::RTLD_NEXT && find(libc::RTLD_NEXT, name).is_some() {
        return pass;
    }
    let found = find(if handle == libc::RTLD_NEXT { libc::RTLD_DEFAULT } else { handle }, name);
    let answer = match (found, hook.symbol.address()) {
        (Some(found), Some(in_driver)) if found == in_driver && handle != libc::RTLD_NEXT => (hook.wrapper)(),
        // Our export must not make it seem that there is a driver, or that it has this function.
        (Some(found), None) if is_ours(found) => {
            let lacking =
                if handle == libc::RTLD_NEXT { handle } else { LIBDL.loaded().unwrap_or(libc::RTLD_NEXT) };
            // SAFETY: the name is a C string. This look-up leaves the error that the program expects.
            unsafe { real(lacking, name.as_ptr()) as usize }
        }
        _ => return pass,
    };
    Route { answer: answer as *mut c_void, real: None }
}

fn is_ours(address: usize) -> bool {
    let base_of = |address: usize| {
        let mut info = core::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the call takes any address, and fills the struct if it succeeds.
        unsafe { (libc::dladdr(address as _, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
    };
    base_of(address) == base_of(is_ours as fn(usize) -> bool as usize)
}

// `dlsym` learns who called it from its return address, so the real one is jumped to and never called.
// It is exported under no default version, which keeps musl's loader from binding it.
#[cfg(not(test))]
core::arch::global_asm!(
    ".text",
    ".globl aliquot_dlsym",
    ".type aliquot_dlsym, @function",
    "aliquot_dlsym:",
    ".cfi_startproc",
    "endbr64",
    "push rdi",
    "push rsi",
    "push rax",
    ".cfi_adjust_cfa_offset 24",
    "call {route}",
    "pop rcx",
    "pop rsi",
    "pop rdi",
    ".cfi_adjust_cfa_offset -24",
    "test rdx, rdx",
    "jz 2f",
    "jmp rdx",
    "2: ret",
    ".cfi_endproc",
    ".symver aliquot_dlsym, dlsym@GLIBC_2.2.5",
    ".symver aliquot_dlsym, dlsym@GLIBC_2.34",
    route = sym route,
);

#[cfg(test)]
const _: unsafe extern "C" fn(*mut c_void, *const c_char) -> Route = route;
