//! Turns samples of "is work in flight?" into the card's time.

use crate::{Load, Nanos, Notice};

/// Samples fall at times that the program cannot line up with, so their sum is unbiased however short
/// its kernels are.
pub(crate) struct Meter {
    random: u64,
    /// `None` while nothing is in flight.
    due: Option<Nanos>,
    sampled_at: Nanos,
    period: Nanos,
    /// The most that the work seen at and since the last sample should take.
    expected: Nanos,
    /// The cost of launches that have not been charged yet.
    unbilled: Nanos,
    density: u64,
}

impl Meter {
    pub fn new(seed: u64) -> Self {
        Self { random: seed | 1, due: None, sampled_at: 0, period: 0, expected: 0, unbilled: 0, density: 500 }
    }

    pub fn due(&self) -> Option<Nanos> {
        self.due
    }

    pub fn density(&self) -> u64 {
        self.density
    }

    /// Work begins now. The first sample falls anywhere in one period, and stands for a whole one.
    pub fn start(&mut self, now: Nanos, period: Nanos) {
        let due = now + self.random_below(period);
        (self.due, self.sampled_at, self.period) = (Some(due), due.saturating_sub(period), period);
    }

    pub fn stop(&mut self) {
        self.due = None;
    }

    pub fn schedule(&mut self, now: Nanos, period: Nanos) {
        (self.due, self.period) = (Some(now + period * 3 / 4 + self.random_below(period / 2)), period);
    }

    /// The card's time since the last sample, or `None` if none is due. `others` are the other processes with work in flight.
    pub fn sample<'a>(
        &mut self,
        now: Nanos,
        load: &Load,
        deep: bool,
        others: impl Iterator<Item = &'a Notice> + Clone,
    ) -> Option<Nanos> {
        self.expected = self.expected.saturating_add(load.launched);
        self.unbilled = self.unbilled.saturating_add(load.launched);
        self.due.filter(|&due| now >= due)?;
        let gap = now.saturating_sub(self.sampled_at);
        let on_time = gap.min(2 * self.period);
        // The process may have been frozen, so for the late part trust the costs and not the clock.
        let busy = if load.in_flight { on_time } else { 0 } + (gap - on_time).min(self.expected);
        (self.sampled_at, self.expected) = (now, load.remaining);

        let sharers = others.clone().count() as u64 + 1;
        let even = busy / sharers;
        let used = if sharers == 1 {
            busy
        } else if deep {
            // The driver slices evenly, but a shallow neighbour hands most of its slice back.
            let shallow = others.filter(|other| !other.deep).map(|other| other.density.min(1000 / sharers));
            let (count, taken) = shallow.fold((0, 0), |(count, sum), density| (count + 1, sum + density));
            busy * (1000 - taken) / 1000 / (sharers - count)
        } else {
            // Mostly waiting for the others' slices: charge what the launches cost when they ran alone.
            let used = self.unbilled.clamp(even / 2, even);
            if let Some(density) = (used * 1000).checked_div(busy) {
                self.density = (7 * self.density + density) / 8;
            }
            used
        };
        self.unbilled = self.unbilled.saturating_sub(used).min(2 * self.period);
        Some(used)
    }

    fn random_below(&mut self, bound: Nanos) -> Nanos {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.random % bound.max(1)
    }
}
