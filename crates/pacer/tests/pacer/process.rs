//! A program that drives the pacer as the preload library does.

use std::collections::VecDeque;

use aliquot_pacer::*;

use crate::card::{Outcome, Program, START, TICK};

/// How long a sleeping thread takes to get going, in a virtual machine.
const WAKING: Nanos = 250 * MICROSECOND;
const LAUNCHES_PER_TICK: usize = 10;

pub struct Process<'a> {
    pub program: Program,
    pacer: Pacer,
    backlog: Backlog,
    costs: Costs,
    rule: LaunchRule,
    paced: bool,
    pub heartbeat: Option<[u8; HEARTBEAT_BYTES]>,
    pub next_step: Option<Nanos>,
    idle: bool,
    waiting: bool,
    /// The number of the launch before each marker, in the backlog and on the card.
    markers: VecDeque<(u64, u64)>,
    pub queue: VecDeque<Nanos>,
    /// The launches that have finished, and those that were not listed, whose numbers the backlog skips.
    pub finished: u64,
    unlisted: u64,
    pub ran_in_tick: Nanos,
    next_kernel: usize,
    step_began: Nanos,
    resumes: Nanos,
    pub outcome: Outcome,
    pub arbiter: Arbiter,
    seat: Option<Seat<'a>>,
    /// How many launches come before each.
    yield_points: VecDeque<u64>,
}

impl<'a> Process<'a> {
    pub fn new(program: &Program, board: &'a Board, number: u64, seed: u64, milliseconds: usize) -> Self {
        Self {
            pacer: Pacer::new(program.tenant as u64, (seed + number).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            backlog: Backlog::default(),
            costs: Costs::new().unwrap(),
            rule: if program.qos.is_some() { LaunchRule::FIRST } else { LaunchRule::FREE },
            paced: true,
            heartbeat: None,
            next_step: program.overlap.map(|_| START + program.joins),
            idle: true,
            waiting: false,
            markers: VecDeque::new(),
            queue: VecDeque::new(),
            finished: 0,
            unlisted: 0,
            ran_in_tick: 0,
            next_kernel: 0,
            step_began: START + program.starts,
            resumes: START + program.starts,
            outcome: Outcome::new(milliseconds),
            program: program.clone(),
            arbiter: Arbiter::new(program.tenant as u64),
            seat: program.overlap.and(program.qos).map(|_| Seat::new(board, number as usize)),
            yield_points: VecDeque::new(),
        }
    }

    /// Whether the card may run its next kernel.
    pub fn passes(&mut self) -> bool {
        if self.yield_points.front() == Some(&self.finished) {
            if self.seat.as_ref().is_some_and(|seat| seat.board().passing() & seat.bit() == 0) {
                return false;
            }
            self.yield_points.pop_front();
        }
        !self.queue.is_empty()
    }

    fn end_request(&self, now: Nanos) {
        self.seat.iter().filter(|seat| seat.has_request()).for_each(|seat| seat.end_request(now));
    }

    fn give_way(&mut self, now: Nanos) {
        match (self.rule.way, &self.seat) {
            (Way::Request, Some(seat)) => seat.begin_request(now),
            (Way::Yield(spacing), _) if self.backlog.take_yield_point(spacing) => {
                self.yield_points.push_back(self.finished + self.queue.len() as u64);
            }
            _ => {}
        }
    }

    fn room(&self) -> Room {
        self.backlog.room(&self.rule, [&self.backlog].into_iter())
    }

    fn poll(&mut self, now: Nanos) {
        while let Some(&(through, _)) = self.markers.front().filter(|&&(_, launch)| launch <= self.finished) {
            self.markers.pop_front();
            self.backlog.finish(through, &mut self.costs, now);
        }
    }

    pub fn run_host(&mut self, now: Nanos) {
        for _ in 0..LAUNCHES_PER_TICK {
            if self.next_kernel == self.program.kernels.len() {
                if self.program.pause.is_some() && !self.queue.is_empty() {
                    return;
                }
                self.end_request(now);
                self.outcome.steps.push((self.step_began - START, now - self.step_began));
                // Pauses vary a little, or steps would fall into line with the time slices.
                let pause = self.program.pause.unwrap_or(0);
                let spread = pause / 4 * (self.outcome.steps.len() as u64 * 37 % 100) / 100;
                (self.next_kernel, self.resumes) = (0, now + pause + spread);
                self.step_began = self.resumes;
            }
            if now < self.resumes || self.waiting || self.queue.len() >= 1024 {
                return;
            }
            if self.room() != Room::Free {
                self.poll(now);
            }
            if std::mem::take(&mut self.idle) {
                self.next_step = Some(now + TICK);
            }
            match self.room() {
                Room::Free => {}
                Room::OnTrial => return self.resumes = now + WAKING,
                Room::Soon(pause) => return self.resumes = now + pause,
                _ => return self.waiting = true,
            }
            self.give_way(now);
            let cost = self.program.kernels[self.next_kernel];
            let at_first = self.program.at_first.filter(|&(until, _)| now < START + until);
            self.queue.push_back(at_first.map_or(cost, |(_, times)| (cost as f64 * times) as Nanos));
            self.outcome.deepest = self.outcome.deepest.max(self.queue.len());
            if self.program.waits_elsewhere {
                self.end_request(now);
            }
            let function = self.program.functions.map_or(cost as usize, |count| self.next_kernel % count);
            let graph = self.program.graph_of.map(|kernels| Kernel::graph(function, kernels));
            let kernel = graph.unwrap_or(Kernel::new(function, 1));
            if !self.paced {
                self.backlog.push_unlisted();
                self.unlisted += 1;
            } else if self.backlog.push(kernel, &self.costs, &self.rule, || now) {
                let through = self.backlog.mark();
                self.markers.push_back((through, through + self.unlisted));
            }
            (self.next_kernel, self.resumes) = (self.next_kernel + 1, now + self.program.launch_gap);
        }
    }

    pub fn step(&mut self, now: Nanos, qos: Qos, account: &mut Account, others: &[Heartbeat]) {
        self.poll(now);
        if self.queue.is_empty() {
            self.backlog.finish(self.backlog.launched(), &mut self.costs, now);
            self.backlog.finish_unlisted(self.unlisted);
        }
        // The step falls somewhere in the last tick, and a kernel may have run for just a part of that.
        let in_flight = !self.queue.is_empty() || now / TICK * 7919 % TICK < self.ran_in_tick;
        let mut load = Load::new(in_flight, self.waiting);
        self.backlog.add_to(&mut load, now);
        let verdict =
            self.arbiter.step(now, qos, &mut load, self.rule.open, &mut self.costs, self.seat.as_ref());
        let charge = self.pacer.observe(now, qos, &load, [&mut self.backlog].into_iter(), others);
        let charge = verdict.charge(charge, qos);
        *account = Account {
            paid_until: charge.pay(account.paid_until),
            recent_use: charge.record(account.recent_use),
        };
        self.outcome.charged += charge.used;
        self.outcome.looks += 1;
        let decision = verdict.amend(self.pacer.decide(now, qos, &load, *account, others));
        if decision.forgive {
            account.paid_until = account.paid_until.min(now);
        }
        (self.rule, self.heartbeat) = (decision.rule, Some(decision.heartbeat.encode()));
        self.paced = decision.paced;
        self.idle = decision.next_step.is_none();
        self.next_step = decision.next_step.or(Some(now + 100 * MILLISECOND));
        if self.waiting && self.room() == Room::Free {
            (self.waiting, self.resumes) = (false, now + WAKING);
        }
    }
}
