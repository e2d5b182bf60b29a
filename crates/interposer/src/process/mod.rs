//! Sets a process up on its first hooked call, and again in a forked child.

mod drain;
mod monitor;
mod signals;
mod state;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use aliquot_cuda_abi::cuda::Status;
use state::STATE;
pub use state::{State, current};

use crate::container::monitor::Monitor;
use crate::container::settings::{Fault, Settings};
use crate::container::{Container, Pager};
use crate::driver::nvml;
use crate::elastic::{Elastic, Heap};
use crate::sys::{self, Mutex, Once};

static ELASTIC: Once<Elastic> = Once::new();
static STARTING: Mutex<()> = Mutex::new(());

/// Sets the process up on its first call.
#[inline]
pub fn state() -> &'static State {
    STATE.get().unwrap_or_else(start)
}

/// `None` if the process's memory is fixed, or it has made no context yet.
#[inline(always)]
pub fn elastic_heap() -> Option<&'static Heap> {
    ELASTIC.get()?.heap()
}

/// Makes the call that starts CUDA. A concurrent process must then be a client of MPS.
pub fn start_cuda(container: &'static Container, call: impl FnOnce() -> Status) -> Result<(), Status> {
    container.join()?;
    call().result().inspect_err(|&status| explain_refusal(status))?;
    if container.limits.is_concurrent {
        container.check_sharing(0)?;
        signals::start_delaying(container)?;
    }
    Ok(())
}

fn explain_refusal(status: Status) {
    match status {
        Status::MPS_SERVER_NOT_READY => report!(
            Error,
            "MPS takes no new client now; after a fault, all of the card's concurrent programs must exit first"
        ),
        Status::MPS_MAX_CLIENTS_REACHED => {
            report!(Error, "the card has as many concurrent processes as MPS takes")
        }
        _ => {}
    }
}

#[cold]
fn start() -> &'static State {
    static HANDLING_FORKS: AtomicBool = AtomicBool::new(false);
    if !HANDLING_FORKS.swap(true, Relaxed) {
        sys::at_fork(before_fork, after_fork, in_child);
    }
    let _starting = STARTING.lock();
    STATE.get().unwrap_or_else(|| {
        let state = match Settings::load() {
            Ok(None) => State::Unlimited,
            Ok(Some(settings)) => open(settings).map_or_else(State::Failed, State::Limited),
            Err(Fault::NoGrant) => State::Failed(Status::NO_DEVICE),
            Err(Fault::Unreadable) => State::Failed(Status::INVALID_VALUE),
        };
        let state = sys::leak(state);
        STATE.set(state);
        state.unwrap_or(&State::Failed(Status::OUT_OF_MEMORY))
    })
}

fn open(settings: Settings) -> Result<&'static Container, Status> {
    let mut pager: Option<&'static Pager> = None;
    if settings.is_elastic() {
        let elastic = sys::leak(Elastic::default()).ok_or(Status::OUT_OF_MEMORY)?;
        ELASTIC.set(Some(elastic));
        pager = Some(elastic);
    }
    Container::open(settings, pager, Monitor::new(monitor::spawn))
}

extern "C" fn before_fork() {
    // A child must not inherit either lock, or NVML's own, from a thread that it does not have.
    core::mem::forget((STARTING.lock(), nvml::CLIENT.lock()));
}

extern "C" fn after_fork() {
    // SAFETY: `before_fork` took both on this thread, and forgot the guards.
    unsafe {
        nvml::CLIENT.unlock();
        STARTING.unlock();
    }
}

/// The child starts afresh, with a slot of its own, and so can never refund its parent.
extern "C" fn in_child() {
    STATE.set(None);
    ELASTIC.set(None);
    after_fork();
}
