//! What each kernel takes when it has the card to itself. A concurrent process's progress is the sum of those times.
//!
//! Kernels are seen to finish in batches. A batch's time is split among its kernels, and each keeps the mean of
//! what it was given. One kernel's figure may be far off, but the sum over a program's step is what was measured.

use alloc::vec::Vec;

use super::entitlement::WHOLE;
use crate::tuning::{CAPPED_TIMING, FIRST_TIMING, LATER_TIMING, TIMING_ERROR, TIMING_MEMORY};
use crate::{Kernel, Nanos};

const MOST_KERNELS: usize = 1 << 14;

/// A kernel that has finished, with a rough cost.
pub(crate) type Finished = (Kernel, Nanos);

struct Timed {
    kernel: Kernel,
    mean: Nanos,
    /// How many runs the mean still stands for.
    runs: u64,
}

#[derive(Default)]
pub(super) struct SoloTimes {
    /// In order of kernel.
    table: Vec<Timed>,
    /// The busy time since a batch last finished, if the card has been clear ever since.
    batch_time: Option<Nanos>,
    /// Batches that are to be learnt together with the next, and their time.
    deferred: Vec<Finished>,
    deferred_time: Nanos,
    /// About the longest that a batch has lately taken.
    longest_batch: Nanos,
    trust: Trust,
    round: Round,
    /// The time that has been learnt from since the older runs last lost weight.
    learnt: Nanos,
}

#[derive(Clone, Copy, Default)]
enum Trust {
    /// The table is new, or far out.
    #[default]
    Unknown,
    /// The last round found it a little out.
    Drifted,
    /// It was found right, or was timed afresh, at this time.
    Since(Nanos),
}

/// Time with a clear card, and the batches in it: what they took, and what the table had said.
#[derive(Default)]
struct Round {
    length: Nanos,
    seen: Nanos,
    expected: Nanos,
}

impl SoloTimes {
    /// The time that a batch would have taken alone. Kernels that have never been timed count for nothing.
    pub fn of(&self, batch: &[Finished]) -> Nanos {
        batch.iter().filter_map(|&(kernel, _)| self.mean(kernel)).sum()
    }

    pub fn knows(&self, batch: &[Finished]) -> bool {
        batch.iter().all(|&(kernel, _)| self.mean(kernel).is_some())
    }

    /// Whether the process needs the card to itself, to time its kernels.
    pub fn is_due(&self, now: Nanos, interval: Nanos) -> bool {
        match self.trust {
            Trust::Unknown | Trust::Drifted => true,
            Trust::Since(at) => now.saturating_sub(at) >= interval,
        }
    }

    /// Whether its kernels end often enough for a short round to say anything.
    pub fn can_check_briefly(&self) -> bool {
        self.longest_batch < LATER_TIMING / 2
    }

    /// Other processes have been on the card.
    pub fn interrupt(&mut self) {
        (self.batch_time, self.deferred_time) = (None, 0);
        self.deferred.clear();
    }

    /// Notes busy time with a clear card, in which `batch` finished. Gives that batch's time, if all of it was seen.
    pub fn time(&mut self, busy: Nanos, batch: &[Finished]) -> Option<Nanos> {
        let time = self.batch_time.map(|time| time + busy);
        self.batch_time = if batch.is_empty() { time } else { Some(0) };
        time.filter(|_| !batch.is_empty())
    }

    /// Counts time with a clear card towards a round of timing, which is due.
    pub fn count_round(&mut self, now: Nanos, span: Nanos, is_capped: bool) {
        self.round.length += span;
        let length = match self.trust {
            Trust::Since(_) => LATER_TIMING,
            _ if is_capped => CAPPED_TIMING,
            Trust::Drifted => 2 * LATER_TIMING,
            Trust::Unknown => FIRST_TIMING,
        };
        // A round goes on until it has timed a long batch, which takes the end of one kernel and the whole of the next.
        let extra = if self.round.seen <= self.longest_batch / 2 { 3 * self.longest_batch } else { 0 };
        if self.round.length < length + extra {
            return;
        }
        let Round { seen, expected, .. } = core::mem::take(&mut self.round);
        let (less, more) = (seen.min(expected), seen.max(expected));
        let can_judge = matches!(self.trust, Trust::Since(_)) && more >= LATER_TIMING / 2;
        // Timing afresh under a cap holds the others up for too long to be done on so little evidence.
        let has_drifted = !is_capped && more - less > more * TIMING_ERROR / WHOLE;
        if can_judge && 2 * more > 3 * less {
            self.start_afresh(Trust::Unknown);
        } else if can_judge && has_drifted {
            self.start_afresh(Trust::Drifted);
        } else {
            self.trust = Trust::Since(now);
        }
    }

    /// Comes after each span with a clear card. Much new timing is as good as a round, but a little is not.
    pub fn age(&mut self, now: Nanos, is_round: bool) {
        if !is_round {
            self.round = Round::default();
        }
        if self.learnt < TIMING_MEMORY {
            return;
        }
        self.learnt = 0;
        self.table.iter_mut().for_each(|timed| timed.runs = timed.runs.div_ceil(2));
        if let Trust::Since(at) = &mut self.trust {
            *at = now;
        }
    }

    /// Has the kernels timed again, since a program may change what they do.
    pub fn doubt(&mut self) {
        if matches!(self.trust, Trust::Since(_)) {
            self.start_afresh(Trust::Unknown);
        }
    }

    fn start_afresh(&mut self, trust: Trust) {
        (self.trust, self.round) = (trust, Round::default());
        self.table.iter_mut().for_each(|timed| timed.runs = 0);
    }

    /// A batch that is far quicker than its timings may have been given a part of its neighbour's time. Correcting
    /// it alone would make their sum wrong, so it waits for the next.
    pub fn learn(&mut self, batch: &[Finished], time: Nanos) {
        let mut merged = core::mem::take(&mut self.deferred);
        let time = time + core::mem::take(&mut self.deferred_time);
        if merged.try_reserve(batch.len()).is_err() {
            return;
        }
        merged.extend_from_slice(batch);
        if time < LATER_TIMING / 2 && 4 * time < self.of(&merged) {
            self.deferred_time = time;
        } else {
            self.add(&merged, time);
            merged.clear();
        }
        self.deferred = merged;
    }

    fn add(&mut self, batch: &[Finished], time: Nanos) {
        self.longest_batch = time.max(self.longest_batch - self.longest_batch / 8);
        self.round.seen += time;
        self.round.expected += self.of(batch);
        let total: Nanos = batch.iter().map(|&(_, rough)| rough).sum();
        for &(kernel, rough) in batch {
            let part = (u128::from(time) * u128::from(rough) / u128::from(total.max(1))) as Nanos;
            if let Some(timed) = self.entry(kernel) {
                timed.mean = (timed.mean * timed.runs + part) / (timed.runs + 1);
                timed.runs += 1;
            }
        }
        self.learnt += time;
    }

    fn mean(&self, kernel: Kernel) -> Option<Nanos> {
        let place = self.table.binary_search_by_key(&kernel, |timed| timed.kernel).ok()?;
        Some(self.table.get(place)?.mean)
    }

    /// `None` if there is no memory for a new one. A full table is simply learnt again.
    fn entry(&mut self, kernel: Kernel) -> Option<&mut Timed> {
        if self.table.len() >= MOST_KERNELS {
            self.table.clear();
        }
        let found = self.table.binary_search_by_key(&kernel, |timed| timed.kernel);
        if let Err(place) = found {
            self.table.try_reserve(1).ok()?;
            self.table.insert(place, Timed { kernel, mean: 0, runs: 0 });
        }
        self.table.get_mut(found.unwrap_or_else(|place| place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MICROSECOND, MILLISECOND, SECOND};

    /// A fill and then a product of 44 ms, as cuBLAS launches them. Their rough costs are from a crowded start.
    fn timed_step() -> (SoloTimes, [Finished; 2]) {
        let step = [(Kernel::new(1, 1), 16 * MILLISECOND), (Kernel::new(2, 1), 28 * MILLISECOND)];
        let mut solo = SoloTimes::default();
        (0..3).for_each(|_| solo.learn(&step, 44 * MILLISECOND));
        solo.count_round(0, FIRST_TIMING, false);
        (solo, step)
    }

    #[test]
    fn seeing_the_quick_part_of_a_step_alone_leaves_the_steps_time_as_it_was() {
        let (mut solo, step) = timed_step();
        for _ in 0..10 {
            solo.learn(&step[..1], 500 * MICROSECOND);
            solo.interrupt();
        }
        assert_eq!(solo.of(&step), 44 * MILLISECOND);
        solo.learn(&step[..1], 500 * MICROSECOND);
        solo.learn(&step[1..], 43_500 * MICROSECOND);
        assert_eq!(solo.of(&step), 44 * MILLISECOND);
    }

    #[test]
    fn a_check_goes_on_until_it_has_seen_the_long_part() {
        let (mut solo, step) = timed_step();
        let (now, interval) = (20 * SECOND, 10 * SECOND);
        solo.learn(&[(Kernel::new(3, 1), MILLISECOND)], 500 * MICROSECOND);
        solo.count_round(now, 2 * LATER_TIMING, false);
        assert!(solo.is_due(now, interval) && !solo.can_check_briefly());
        solo.learn(&step, 44 * MILLISECOND);
        solo.count_round(now, 44 * MILLISECOND, false);
        assert!(!solo.is_due(now, interval));
    }
}
