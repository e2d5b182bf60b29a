//! Brings the ledger to the driver's own figures.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use aliquot_cuda_abi::nvml::ProcessInfoV1;
use aliquot_ledger::{Reading, Usage};

use super::{contexts, exports, identify};
use crate::card::Card;
use crate::{nvml, sys};

/// Drops dead processes, and measures every live one of the container, so that none waits for another.
///
/// Gives what the container really held at that moment. The ledger may say more, since an allocation that
/// is under way can be in both the driver's figure and its own reservation.
pub fn reconcile(card: &'static Card) -> u64 {
    let container = card.container;
    if container.check_now().is_err() {
        return u64::MAX;
    }
    exports::release_unreferenced(container);
    if let Some(slot) = container.slot() {
        container.ledger.keep_slot(slot);
    }
    container.ledger.reap(card.budget, container.slot());
    if card.unattributed().contexts > 0 {
        identify::find_self(card);
    }
    // Losing to another measurement is rare, and that one may have been made too early.
    let mut used = u64::MAX;
    for _ in 0..4 {
        let Some(measurement) = measure(card) else { return u64::MAX };
        used = measurement.used;
        if measurement.is_recorded {
            break;
        }
    }
    used
}

pub fn figure_of(processes: &[ProcessInfoV1], pid: u32) -> Option<u64> {
    processes.iter().filter(|process| process.pid == pid).map(|process| process.used_bytes).max()
}

struct Measurement {
    used: u64,
    is_recorded: bool,
}

/// A live process of the container.
struct Member<'a> {
    usage: &'a Usage,
    before: Reading,
    pid: Option<u32>,
    /// The ledger's figure, unless there is a better one.
    bytes: u64,
}

fn measure(card: &'static Card) -> Option<Measurement> {
    card.container.check().ok()?;
    let mut members = Vec::new();
    for (_, usage) in card.budget.live() {
        let before = usage.read();
        sys::push(&mut members, Member { usage, before, pid: usage.driver_pid(), bytes: before.bytes() });
    }
    let (asked, contexts) = (card.asked(), card.unattributed().contexts);
    let needs_list = members.iter().any(|member| member.pid.is_some());
    let processes = needs_list.then(|| nvml::processes(card.uuid)).flatten();
    card.container.check().ok()?;
    let measured = |usage: &Usage, pid: Option<u32>| {
        let is_own = card.usage().is_some_and(|own| core::ptr::eq(own, usage));
        match processes.as_ref().zip(pid).and_then(|(processes, pid)| figure_of(processes, pid)) {
            Some(bytes) if is_own && contexts > 0 => {
                // What was freed meanwhile may be missing from the figure.
                contexts::learn_cost(card, bytes.saturating_sub(asked.min(card.asked())) / contexts);
                Some(bytes)
            }
            // The driver lists no process that has no context. After one bad answer, the last good one stands.
            None if is_own && (pid.is_none() || contexts == 0) => {
                Some(asked.saturating_add(contexts * contexts::expected_cost(card)))
            }
            figure => figure,
        }
    };
    let mut used = 0u64;
    for member in &mut members {
        member.bytes = measured(member.usage, member.pid).unwrap_or(member.bytes);
        used = used.saturating_add(member.bytes).saturating_add(member.usage.unattributed());
    }
    // Shared memory passes from one process's figure to another's: raise before lowering.
    let mut is_recorded = true;
    for raising in [true, false] {
        for &Member { usage, before, bytes, .. } in &members {
            if bytes != before.bytes() && (bytes > before.bytes()) == raising {
                is_recorded &= usage.settle(before, bytes);
            }
        }
    }
    Some(Measurement { used, is_recorded })
}

pub fn warn_of_estimates(card: &Card) {
    if !card.holdings.warned.swap(true, Relaxed) {
        report!(
            Warning,
            "NVML gives no figure for this process on {}, so only what it asks for is counted",
            card.uuid
        );
    }
}
