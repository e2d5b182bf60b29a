//! Files, threads and memory, from libc.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;

use super::text::Text;

// Weak imports, which musl lacks. Rust cannot declare them, so it reads their addresses from here.
core::arch::global_asm!(
    ".weak dlvsym, __register_atfork",
    ".pushsection .data.rel.ro.aliquot_weak, \"aw\"",
    ".balign 8",
    ".globl aliquot_weak",
    ".hidden aliquot_weak",
    "aliquot_weak: .quad dlvsym, __register_atfork",
    ".popsection",
);

type ThreadMain = extern "C" fn(*mut c_void) -> *mut c_void;
type Handler = Option<extern "C" fn()>;

#[repr(C)]
pub struct WeakImports {
    pub dlvsym: Option<unsafe extern "C" fn(*mut c_void, *const i8, *const i8) -> *mut c_void>,
    register_at_fork: Option<extern "C" fn(Handler, Handler, Handler, usize) -> c_int>,
}

// SAFETY: the table above has this layout, and the loader fills it before any of our code runs.
unsafe extern "C" {
    #[link_name = "aliquot_weak"]
    pub safe static WEAK: WeakImports;
    safe fn __cxa_atexit(handler: extern "C" fn(usize), argument: usize, library: usize) -> c_int;
}

pub fn is_glibc() -> bool {
    WEAK.dlvsym.is_some()
}

pub fn at_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    if let Some(register) = WEAK.register_at_fork {
        register(Some(before), Some(in_parent), Some(in_child), 0);
    }
}

pub fn at_exit(handler: extern "C" fn(usize)) {
    __cxa_atexit(handler, 0, 0);
}

pub fn pid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::getpid() as u32 }
}

pub fn parent_pid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::getppid() as u32 }
}

pub fn user() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::geteuid() }
}

pub fn thread_id() -> usize {
    // SAFETY: takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

pub fn exists(path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::access(path.as_ptr(), libc::F_OK) == 0 }
}

/// Shows `visit` each name in a folder that is UTF-8.
pub fn list_folder(path: &CStr, mut visit: impl FnMut(&str)) {
    // SAFETY: the path is a C string, and so is an entry's name, which lasts until the next one is read.
    unsafe {
        let folder = libc::opendir(path.as_ptr());
        if folder.is_null() {
            return;
        }
        while let Some(entry) = ptr::NonNull::new(libc::readdir(folder)) {
            let name = CStr::from_ptr((&raw const (*entry.as_ptr()).d_name).cast());
            name.to_str().into_iter().for_each(&mut visit);
        }
        libc::closedir(folder);
    }
}

pub fn status_of(fd: c_int) -> Option<libc::stat> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the call fills the struct if it succeeds. Old C libraries export no `fstat`.
    unsafe { (libc::syscall(libc::SYS_fstat, fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: impl core::fmt::Display) -> Option<Text> {
    // SAFETY: the name is a C string, and so is the value, which is copied at once.
    let value =
        unsafe { libc::getenv(Text::of(name).as_c_str().as_ptr()).as_ref().map(|v| CStr::from_ptr(v)) };
    value.filter(|value| !value.is_empty()).map(|value| Text::from_bytes(value.to_bytes()))
}

/// An open file.
pub struct File(pub c_int);

impl File {
    pub fn open(path: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the path is a C string.
        let fd = unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC | libc::O_NONBLOCK) };
        (fd >= 0).then(|| Self(fd))
    }

    /// Opens or makes a file that is this user's alone.
    pub fn open_private(path: &CStr) -> Option<Self> {
        let flags = libc::O_RDWR | libc::O_CREAT | libc::O_NOFOLLOW | libc::O_CLOEXEC | libc::O_NONBLOCK;
        // SAFETY: the path is a C string.
        let fd = unsafe { libc::open(path.as_ptr(), flags, 0o600) };
        let is_private = |status: libc::stat| status.st_uid == user() && status.st_mode & 0o077 == 0;
        (fd >= 0).then(|| Self(fd)).filter(|file| status_of(file.0).is_some_and(is_private))
    }

    pub fn read_at<'a>(&self, buffer: &'a mut [u8], offset: usize) -> &'a [u8] {
        // SAFETY: the pointer and length are the buffer's.
        let count = unsafe { libc::pread(self.0, buffer.as_mut_ptr().cast(), buffer.len(), offset as _) };
        buffer.get(..count as usize).unwrap_or_default()
    }

    pub fn write_at(&self, bytes: &[u8], offset: usize) {
        // SAFETY: the pointer and length are the slice's.
        unsafe { libc::pwrite(self.0, bytes.as_ptr().cast(), bytes.len(), offset as _) };
    }
}

/// Sets or tests a lock on one byte. Gives the lock's kind afterwards, which a test changes.
pub fn lock_byte(fd: c_int, command: c_int, kind: c_int, offset: u64) -> Option<c_int> {
    let mut range = libc::flock { l_type: kind as _, l_whence: 0, l_start: offset as _, l_len: 1, l_pid: 0 };
    // SAFETY: the lock commands take a pointer to a `flock`.
    (unsafe { libc::fcntl(fd, command, &raw mut range) } == 0).then_some(range.l_type.into())
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::close(self.0) };
    }
}

/// Starts a thread that takes none of the program's signals, and says whether it could.
pub fn spawn<T: Sync>(main: extern "C" fn(&'static T) -> *mut c_void, argument: &'static T) -> bool {
    // SAFETY: a reference is passed as a pointer is, and the thread is given this one.
    let main = unsafe { core::mem::transmute::<extern "C" fn(&'static T) -> *mut c_void, ThreadMain>(main) };
    let argument = ptr::from_ref(argument).cast_mut().cast();
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let mut thread = 0;
    // SAFETY: every pointer is to a local, and each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let started = libc::pthread_create(&raw mut thread, ptr::null(), main, argument) == 0;
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        started
    }
}

pub fn name_this_thread(name: &CStr) {
    // SAFETY: this option reads a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Keeps a value for the life of the process. `None` if there is no memory for it.
pub fn leak<T>(value: T) -> Option<&'static T> {
    let mut home = Vec::new();
    home.try_reserve_exact(1).ok()?;
    home.push(value);
    Box::leak(home.into_boxed_slice()).first()
}

/// `count` default values. `None` if there is no memory for them.
pub fn defaults<T: Default>(count: usize) -> Option<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).ok()?;
    values.resize_with(count, T::default);
    Some(values)
}

/// Adds a value if there is memory for it, and says whether there was.
pub fn push<T>(values: &mut Vec<T>, value: T) -> bool {
    values.try_reserve(1).map(|()| values.push(value)).is_ok()
}
