//! The driver functions that the library stands in front of, each declared once.
//!
//! A declaration makes a wrapper for each copy of the driver, which every look-up gives in place of the
//! driver's own address, and an export that leads linked programs to it. Its body runs only in a process
//! that has limits.

#![allow(non_snake_case, clippy::too_many_arguments)]

use core::ffi::CStr;

use aliquot_cuda_abi::cuda::{self, Stream};
use aliquot_cuda_abi::nvml;

use self::hook::Hook;
use crate::driver::library::Library;
use crate::sys::{In, Out};

macro_rules! hooks {
    ($library:ident; $($($name:ident)|+ ($($arguments:tt)*) = |$container:ident, $entry:ident| $body:expr;)*) => {
        $(hooks!(@each $library, $($name)+, ($($arguments)*), $container, $entry, $body);)*

        pub static HOOKS: &[&$crate::hooks::Hook] = &[$($(&$name::HOOK),+),*];
    };
    (@each $library:ident, $($name:ident)+, $arguments:tt, $container:ident, $entry:ident, $body:expr) => {
        $(hook!($library, $name, $arguments, $entry, match *$crate::hooks::switch::state_for(&$crate::driver::library::$library, $entry.copy) {
            $crate::process::State::Limited($container) => $body,
            $crate::process::State::Unlimited => $entry.call(),
            $crate::process::State::Failed(status) => $crate::hooks::Answer::for_failure(status),
        });)+
    };
}

/// The addresses of the caller's `wrapper`, one for each copy.
macro_rules! wrappers {
    () => {
        || {
            [wrapper::<0> as Signature, wrapper::<1>, wrapper::<2>, wrapper::<3>]
                .map(|wrapper| wrapper as usize)
        }
    };
}

macro_rules! hook {
    ($library:ident, $name:ident, ($($argument:ident: $type:ty),* $(,)?), $entry:ident, $body:expr) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        extern "C" fn $name($($argument: $type),*) -> Status {
            let Some(next) = $name::HOOK.next() else { return $crate::hooks::Answer::for_missing_function() };
            // SAFETY: it is a function of this name.
            unsafe { core::mem::transmute::<usize, $name::Signature>(next)($($argument),*) }
        }

        mod $name {
            use super::*;

            pub type Signature = extern "C" fn($($type),*) -> Status;

            pub static HOOK: $crate::hooks::Hook = $crate::hooks::Hook::new(
                &$crate::driver::library::$library,
                $crate::driver::library::name!($name),
                wrappers!(),
                &[$(size_of::<$type>()),*],
            );

            extern "C" fn wrapper<const COPY: usize>($($argument: $type),*) -> Status {
                run($($argument,)* COPY)
            }

            #[inline(never)]
            fn run($($argument: $type,)* in_copy: usize) -> Status {
                let Some(address) = HOOK.real(in_copy) else { return $crate::hooks::Answer::for_missing_function() };
                // SAFETY: it is the function of this name, and a test checks the signature against the header.
                let real = unsafe { core::mem::transmute::<usize, Signature>(address) };
                let $entry = $crate::hooks::Entry {
                    real,
                    copy: in_copy,
                    with_own_arguments: move || real($($argument),*),
                    per_thread: const { matches!(stringify!($name).as_bytes(), [.., b'_', b'p', b't', _, _]) },
                };
                $body
            }
        }
    };
}

mod adopt;
mod code;
mod contexts;
mod copies;
mod dlsym;
#[cfg(test)]
mod header_check;
mod hook;
mod launches;
mod lookup;
mod mappings;
mod memory;
mod pointers;
mod pools;
mod process_list;
mod processes;
mod sizes;
mod switch;
mod touches;
mod unknown;
mod waits;

/// The driver's side of one hooked call.
pub struct Entry<Real, Call> {
    real: Real,
    /// Which copy of the driver was called.
    copy: usize,
    with_own_arguments: Call,
    per_thread: bool,
}

/// A status of either library.
trait Answer {
    fn for_missing_function() -> Self;
    fn for_failure(status: cuda::Status) -> Self;
}

/// A pointer that is only passed on.
type Opaque = usize;

fn all() -> impl Iterator<Item = &'static Hook> {
    let groups = [
        code::HOOKS,
        contexts::HOOKS,
        copies::HOOKS,
        launches::HOOKS,
        lookup::HOOKS,
        mappings::HOOKS,
        memory::HOOKS,
        pointers::HOOKS,
        pools::HOOKS,
        processes::HOOKS,
        sizes::HOOKS,
        sizes::management::HOOKS,
        touches::HOOKS,
        waits::HOOKS,
    ];
    groups.into_iter().flatten().copied()
}

fn of(library: &Library) -> impl Iterator<Item = &'static Hook> {
    all().filter(|hook| hook.library.is(library))
}

/// Whether a name has the form of the driver's.
fn may_be_named(name: &CStr) -> bool {
    matches!(name.to_bytes(), [b'c', b'u', b'A'..=b'Z', ..] | [b'n', b'v', b'm', b'l', ..])
}

fn named(name: &CStr) -> Option<&'static Hook> {
    if may_be_named(name) { all().find(|hook| hook.name == name) } else { None }
}

impl<Real, Status, Call: Fn() -> Status + Copy> Entry<Real, Call> {
    #[inline]
    fn call(&self) -> Status {
        (self.with_own_arguments)()
    }

    #[inline]
    fn later(&self) -> Call {
        self.with_own_arguments
    }

    /// Names the default stream so that it means the same to any entry point.
    #[inline]
    fn stream(&self, stream: Stream) -> Stream {
        match stream {
            Stream::DEFAULT if self.per_thread => Stream::PER_THREAD,
            Stream::DEFAULT => Stream::LEGACY,
            named => named,
        }
    }

    /// The stream of a call that names none.
    #[inline]
    fn default_stream(&self) -> Stream {
        self.stream(Stream::DEFAULT)
    }
}

impl<Real, Call: Fn() -> cuda::Status + Copy> Entry<Real, Call> {
    /// Makes the call, and goes on only if it succeeds.
    fn then(&self, after: impl FnOnce() -> Result<(), cuda::Status>) -> cuda::Status {
        self.call().result().and_then(|()| after()).err().unwrap_or(cuda::Status::SUCCESS)
    }
}

impl Answer for cuda::Status {
    fn for_missing_function() -> Self {
        Self::NOT_FOUND
    }

    fn for_failure(status: cuda::Status) -> Self {
        status
    }
}

impl Answer for nvml::Status {
    fn for_missing_function() -> Self {
        Self::FUNCTION_NOT_FOUND
    }

    fn for_failure(_: cuda::Status) -> Self {
        Self::NO_PERMISSION
    }
}
