//! Measures how far a concurrent process gets between two steps, as the time that this would take it alone.

use super::entitlement::WHOLE;
use super::solo::{Finished, SoloTimes};
use crate::Nanos;
use crate::tuning::{CONCURRENT_PERIOD, KERNEL_OVERHEAD, LEEWAY, MOST_OVERHEAD};

/// The time between two steps.
pub(super) struct Span<'a> {
    pub now: Nanos,
    /// Its length, less the urgent requests of others.
    pub length: Nanos,
    /// The part of that with work in flight.
    pub busy: Nanos,
    /// Its time with work in flight, during those requests too.
    pub in_flight: Nanos,
    /// No other process was on the card.
    pub is_clear: bool,
    /// The others were kept off, so the process pays for its idle time as well.
    pub is_turn: bool,
    pub is_capped: bool,
    /// The kernels are due to be timed.
    pub is_timing: bool,
    pub finished: &'a [Finished],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// By the clock, with a clear card.
    pub measured: Nanos,
    /// From what the kernels once took alone.
    pub estimated: Nanos,
    /// The rest of a turn: idle time, and work of which nothing is known. Others went without the card for it.
    pub withheld: Nanos,
    /// The part of the finished kernels' time that they would not have needed without MPS.
    pub overhead: Nanos,
}

#[derive(Default)]
pub(super) struct ProgressMeter {
    pub solo: SoloTimes,
    /// What has been counted already for work that has yet to finish.
    advance: Nanos,
    /// The most that this work can have gained since: its time in flight, and an eighth more for error.
    busy: Nanos,
    /// By how much estimates have lately been above that.
    excess: Nanos,
    /// All the kernels of the last batch had been timed.
    pub knows_kernels: bool,
}

impl ProgressMeter {
    pub fn observe(&mut self, span: &Span<'_>) -> Progress {
        let idle = if span.is_turn { span.length - span.busy } else { 0 };
        let measured = if span.is_clear { span.busy } else { 0 };
        let time = if span.is_clear { self.solo.time(span.busy, span.finished) } else { None };
        let is_biased =
            span.is_turn && !span.is_timing && has_long_kernel(span) && self.solo.knows(span.finished);
        if let Some(time) = time.filter(|_| !is_biased) {
            self.solo.learn(span.finished, time);
        }
        if span.is_clear && span.is_timing {
            self.solo.count_round(span.now, span.busy + idle, span.is_capped);
        }
        if span.is_clear {
            self.solo.age(span.now, span.is_timing);
        } else {
            self.solo.interrupt();
        }
        let unknown = if span.is_turn && !self.knows_kernels { span.busy - measured } else { 0 };
        self.advance = self.advance.saturating_add(measured + unknown);
        self.busy = self.busy.saturating_add(span.in_flight + span.in_flight / 8 - measured);
        let alone = self.solo.of(span.finished);
        let estimated = if span.finished.is_empty() {
            0
        } else {
            self.knows_kernels = self.solo.knows(span.finished);
            self.estimate(if time.is_some() { 0 } else { alone })
        };
        // The overhead is a guess, so it never raises a cap.
        let overhead = if span.is_capped { 0 } else { overhead(span.finished, alone) };
        Progress { measured, estimated, withheld: idle + unknown, overhead }
    }

    /// The progress of a batch that would take so long alone, beyond what has been measured.
    fn estimate(&mut self, alone: Nanos) -> Nanos {
        let estimate = alone.saturating_sub(core::mem::take(&mut self.advance));
        let most = self.busy + LEEWAY - self.excess;
        if estimate > most {
            self.solo.doubt();
        }
        let possible = estimate.min(most);
        self.excess = (self.excess + possible).saturating_sub(core::mem::take(&mut self.busy));
        possible
    }
}

/// Whether a kernel has ended that is too long to be timed by the usual steps of a turn. A turn is short, so the
/// kernels that fit into it are those that seemed quick. Checks replace no timing under a cap, so it takes more from turns.
fn has_long_kernel(span: &Span<'_>) -> bool {
    let shortest = if span.is_capped { CONCURRENT_PERIOD } else { CONCURRENT_PERIOD / 2 };
    span.finished.iter().any(|&(_, rough)| rough >= shortest)
}

/// What MPS adds to a batch that takes so long alone.
fn overhead(batch: &[Finished], alone: Nanos) -> Nanos {
    let kernels: u64 = batch.iter().map(|(kernel, _)| u64::from(kernel.count)).sum();
    (kernels * KERNEL_OVERHEAD).min(alone * MOST_OVERHEAD / WHOLE)
}
