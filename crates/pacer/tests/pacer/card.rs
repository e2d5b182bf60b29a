//! A card in simulated time, which is time-sliced unless its programs are concurrent.

use aliquot_limits::{Policy, Priority};
use aliquot_pacer::*;

use crate::process::Process;

pub const TICK: Nanos = 50 * MICROSECOND;
const SLICE: Nanos = 2 * MILLISECOND;
/// With this, two busy processes get 45% each, as on a real card.
pub const SWITCH: Nanos = 200 * MICROSECOND;
/// What a graph of small kernels keeps of its native speed under MPS, as on a real card.
const GRAPH_SPEED: f64 = 0.84;
pub const START: Nanos = 1000 * SECOND;

#[derive(Clone, Debug)]
pub struct Program {
    pub tenant: usize,
    pub qos: Option<Qos>,
    /// One step: kernels by their true cost.
    pub kernels: Vec<Nanos>,
    /// If set, the launches cycle through this many functions, whose costs then vary.
    pub functions: Option<usize>,
    /// If set, each launch is a graph of this many kernels.
    pub graph_of: Option<u32>,
    /// Waits for each step to finish, and then this much longer.
    pub pause: Option<Nanos>,
    /// Host time for each launch.
    pub launch_gap: Nanos,
    /// When a concurrent process takes its seat.
    pub joins: Nanos,
    pub starts: Nanos,
    pub frozen_from: Nanos,
    /// When its share changes, and to what.
    pub resize: Option<(Nanos, u8)>,
    /// Until when its kernels take longer or shorter, and how many times as long.
    pub at_first: Option<(Nanos, f64)>,
    /// After each launch it waits for something else, which has ended already.
    pub waits_elsewhere: bool,
    /// If set, its kernels run beside the others'.
    pub overlap: Option<Overlap>,
}

/// How a program's kernels compete for multiprocessors.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    /// The part of the card that they can use. Above 1, running beside others loses time.
    pub fills: f64,
    /// The card is split in proportion to this, which is high for large kernels.
    pub pull: f64,
}

pub fn qos(share: u8, policy: Policy) -> Option<Qos> {
    Some(Qos { share, policy, priority: Priority::Low, spare_first: false })
}

impl Program {
    pub fn busy(tenant: usize, qos: Option<Qos>, kernels: Vec<Nanos>) -> Self {
        Self {
            tenant,
            qos,
            kernels,
            functions: None,
            graph_of: None,
            pause: Some(0),
            launch_gap: 0,
            joins: 0,
            starts: 0,
            frozen_from: Nanos::MAX,
            resize: None,
            at_first: None,
            waits_elsewhere: false,
            overlap: None,
        }
    }
}

#[derive(Default)]
pub struct Outcome {
    /// The card's time that the program got in each millisecond.
    used: Vec<Nanos>,
    /// The time that the card spent switching to the program in each millisecond.
    switching: Vec<Nanos>,
    /// When each step began, and how long it took.
    pub steps: Vec<(Nanos, Nanos)>,
    pub charged: Nanos,
    /// How often the pacer was stepped, which is what pacing costs the host.
    pub looks: usize,
    /// The most launches that it had on the card at once.
    pub deepest: usize,
}

impl Outcome {
    pub fn new(milliseconds: usize) -> Self {
        Self { used: vec![0; milliseconds], switching: vec![0; milliseconds], ..Self::default() }
    }

    pub fn percent(&self, from_ms: usize, to_ms: usize) -> f64 {
        self.used[from_ms..to_ms].iter().sum::<Nanos>() as f64 / (to_ms - from_ms) as f64 / 1e4
    }

    pub fn percent_with_switching(&self, from_ms: usize, to_ms: usize) -> f64 {
        let switching = self.switching[from_ms..to_ms].iter().sum::<Nanos>();
        self.percent(from_ms, to_ms) + switching as f64 / (to_ms - from_ms) as f64 / 1e4
    }

    pub fn slowest_percentile(&self, from: Nanos) -> Nanos {
        let mut times: Vec<_> = self.steps.iter().filter(|step| step.0 >= from).map(|step| step.1).collect();
        times.sort_unstable();
        times[times.len() * 99 / 100]
    }
}

#[derive(Default)]
struct Card {
    running: usize,
    slice_left: Nanos,
    switching: Nanos,
}

impl Card {
    fn run(&mut self, processes: &mut [Process], millisecond: usize) {
        processes.iter_mut().for_each(|process| process.ran_in_tick = 0);
        let mut left = TICK;
        while left > 0 {
            if self.slice_left == 0 || processes[self.running].queue.is_empty() {
                let mut order = (1..=processes.len()).map(|step| (self.running + step) % processes.len());
                let Some(next) = order.find(|&next| !processes[next].queue.is_empty()) else { return };
                self.switching = if next == self.running { 0 } else { SWITCH };
                (self.running, self.slice_left) = (next, SLICE);
            }
            let lost = self.switching.min(left);
            (self.switching, left) = (self.switching - lost, left - lost);
            let process = &mut processes[self.running];
            let ran = left.min(self.slice_left).min(process.queue[0]);
            (left, self.slice_left) = (left - ran, self.slice_left - ran);
            process.outcome.switching[millisecond] += lost;
            advance(process, ran, millisecond);
        }
    }
}

/// Runs all the kernels that may pass at once.
fn run_concurrently(processes: &mut [Process], millisecond: usize) {
    processes.iter_mut().for_each(|process| process.ran_in_tick = 0);
    let passing = processes.iter_mut().filter_map(|process| process.passes().then_some(process));
    let running: Vec<_> = passing.map(|process| (process.program.overlap.unwrap(), process)).collect();
    let pulls: f64 = running.iter().map(|(overlap, _)| overlap.pull).sum();
    for (Overlap { fills, pull }, process) in running {
        let part = if pull < pulls { (pull / pulls / fills).min(1.0) } else { 1.0 };
        let speed = if process.program.graph_of.is_some() { GRAPH_SPEED } else { 1.0 };
        let mut left = (TICK as f64 * part * speed).round() as Nanos;
        while left > 0 && process.passes() {
            let ran = left.min(process.queue[0]);
            left -= ran;
            advance(process, ran, millisecond);
        }
        process.ran_in_tick = TICK - left;
    }
}

fn advance(process: &mut Process, ran: Nanos, millisecond: usize) {
    process.outcome.used[millisecond] += ran;
    process.ran_in_tick += ran;
    process.queue[0] -= ran;
    if process.queue[0] == 0 {
        process.queue.pop_front();
        process.finished += 1;
    }
}

pub fn simulate(programs: &[Program], milliseconds: usize, seed: u64) -> Vec<Outcome> {
    let (board, is_concurrent) = (Board::default(), programs.iter().all(|program| program.overlap.is_some()));
    let mut accounts = vec![Account::default(); programs.len()];
    let mut processes: Vec<_> = (programs.iter().zip(1..))
        .map(|(program, number)| Process::new(program, &board, number, seed, milliseconds))
        .collect();
    let mut card = Card::default();
    for elapsed in (0..milliseconds as Nanos * MILLISECOND).step_by(TICK as usize) {
        let now = START + elapsed;
        for index in 0..processes.len() {
            let process = &processes[index];
            if elapsed >= process.program.frozen_from {
                continue;
            }
            if let Some(qos) = process.program.qos
                && process.next_step.is_some_and(|due| now >= due)
            {
                let others = processes.iter().enumerate().filter(|(other, _)| *other != index);
                let mut others: Vec<_> =
                    others.filter_map(|(_, other)| Heartbeat::decode(&other.heartbeat?, now)).collect();
                others.retain(|other| !process.arbiter.covers(other));
                let resize = process.program.resize.filter(|&(at, _)| elapsed >= at);
                let qos = resize.map_or(qos, |(_, share)| Qos { share, ..qos });
                let account = &mut accounts[process.program.tenant];
                processes[index].step(now, qos, account, &others);
            }
            processes[index].run_host(now);
        }
        let millisecond = (elapsed / MILLISECOND) as usize;
        if is_concurrent {
            run_concurrently(&mut processes, millisecond);
        } else {
            card.run(&mut processes, millisecond);
        }
    }
    processes.into_iter().map(|process| process.outcome).collect()
}
