//! Runs a command so that, to whoever signals or waits for this process, it is the command.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use libc::{SIG_BLOCK, SIG_DFL, SIG_SETMASK, SIG_UNBLOCK, c_int, sigset_t};

const FORWARDED: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];

/// The signals that are held back for [`supervise`], and the mask that the command should get.
pub struct HeldSignals {
    awaited: sigset_t,
    original: sigset_t,
}

/// Call it before any thread starts: one that does not block a signal would take it.
pub fn hold_signals() -> HeldSignals {
    let awaited = set_of(FORWARDED.into_iter().chain([libc::SIGCHLD]));
    HeldSignals { awaited, original: mask(SIG_BLOCK, &awaited) }
}

pub fn supervise(command: &mut Command, signals: HeldSignals) -> io::Result<ExitStatus> {
    let HeldSignals { awaited, original } = signals;
    // SAFETY: no handler is installed. An ignored SIGCHLD, if inherited, would discard the exit status.
    unsafe { libc::signal(libc::SIGCHLD, SIG_DFL) };
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            mask(SIG_SETMASK, &original);
            // SIGKILL cannot be forwarded, so the kernel does it.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // SAFETY: all zeroes are a valid siginfo_t, and both pointers outlive the call.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (libc::sigwaitinfo(&awaited, &mut info), info)
        };
        // The terminal sends Ctrl-C to both processes, and a second one often means "stop at once".
        let from_terminal = info.si_code == libc::SI_KERNEL && signal != libc::SIGHUP;
        if FORWARDED.contains(&signal) && !from_terminal {
            // SAFETY: it takes no pointer. The child has not been reaped, so the PID is still its own.
            unsafe { libc::kill(child.id().cast_signed(), signal) };
        }
    }
}

/// A shell stops a loop only if the program died of the signal, so 128 plus its number will not do.
pub fn end_as(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // SAFETY: none takes a pointer. The first keeps this process's core from replacing the command's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, SIG_DFL);
        libc::raise(signal);
    }
    mask(SIG_UNBLOCK, &set_of([signal]));
    // A container's first process cannot kill itself.
    ExitCode::from(128 + signal as u8)
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: all zeroes are a valid sigset_t, and the calls write only to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Returns the mask as it was.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both pointers are to valid sets that outlive the call.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}
