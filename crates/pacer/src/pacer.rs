//! One process on one card. Each step is [`Pacer::observe`], then the charge, then [`Pacer::decide`].

use crate::meter::Meter;
use crate::turn::{self, Standing, Turn};
use crate::{Account, Backlog, Charge, Load, MICROSECOND, MILLISECOND, Nanos, Notice, SECOND, Terms};

/// The mean time between samples: alone, in company, and where one tenant is urgent.
const PERIODS: [Nanos; 3] = [4 * MILLISECOND, 3500 * MICROSECOND, 1250 * MICROSECOND];
/// How much work a stream may queue in each of those cases, when the tenant can borrow.
const HORIZONS: [Nanos; 3] = [40 * MILLISECOND, 12 * MILLISECOND, 2 * MILLISECOND];
/// A waiting process shows at least this often that it is alive.
const HEARTBEAT: Nanos = 20 * MILLISECOND;
/// A process is deep if it queues this much, or finishes nothing for this long.
const DEEP_QUEUE: Nanos = 4 * MILLISECOND;
const DEEP_WAIT: Nanos = 14 * MILLISECOND;
const DEEP_FOR: Nanos = 200 * MILLISECOND;
/// A process is steady once it has wanted the card for this long with few breaks.
const STEADY: Nanos = 50 * MILLISECOND;
/// A shorter break, such as one between two steps of a program, does not end a turn.
const BREAK: Nanos = 1500 * MICROSECOND;
/// Work that is overdue by this much is stalled, and more launches escape each time that it passes again.
const STALL: Nanos = 100 * MILLISECOND;

/// What launches may do until the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub open: bool,
    /// The most work that a stream may queue.
    pub horizon: Option<Nanos>,
    pub escape: Escape,
}

/// Launches that each stream may make in spite of everything, as work in flight may be waiting for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Escape {
    pub(crate) round: u32,
    pub(crate) launches: u32,
}

pub struct Decision {
    pub verdict: Verdict,
    pub notice: Notice,
    /// The time that the tenant borrowed was spare: `paid_until` comes back to now.
    pub forgive: bool,
    /// When to step next. `None` if the process is idle, and its next launch or wait should cause a step.
    pub next_step: Option<Nanos>,
}

#[derive(Clone, Copy)]
enum Company {
    Alone,
    Shared,
    Urgent,
}

pub struct Pacer {
    tenant: u64,
    meter: Meter,
    sampled: bool,
    launched_since_sample: bool,
    stepped_at: Nanos,
    active_at: Nanos,
    deep_until: Nanos,
    appetite: Nanos,
    wanted: bool,
    open: bool,
    held_back: bool,
    held_since: Option<Nanos>,
    seized: bool,
    owed_wait_since: Option<Nanos>,
    debt_when_moving: Nanos,
    stalled: bool,
    escape: Escape,
    escaped_at: Nanos,
}

impl Verdict {
    /// Holds nothing back.
    pub const FREE: Self = Self { open: true, horizon: None, escape: Escape { round: 0, launches: 0 } };
    /// For launches made before the first step.
    pub const FIRST: Self = Self { horizon: Some(HORIZONS[Company::Shared as usize]), ..Self::FREE };
}

impl Pacer {
    /// `tenant` is the same for all processes of a container, and `seed` is not.
    pub fn new(tenant: u64, seed: u64) -> Self {
        Self {
            tenant,
            meter: Meter::new(seed),
            sampled: false,
            launched_since_sample: false,
            stepped_at: 0,
            active_at: 0,
            deep_until: 0,
            appetite: 0,
            wanted: false,
            open: true,
            held_back: false,
            held_since: None,
            seized: false,
            owed_wait_since: None,
            debt_when_moving: 0,
            stalled: false,
            escape: Escape::default(),
            escaped_at: 0,
        }
    }

    /// Measures the time since the last step. `others` are the notices of all other processes on the card.
    pub fn observe<'a>(
        &mut self,
        now: Nanos,
        terms: Terms,
        load: &Load,
        backlogs: impl Iterator<Item = &'a mut Backlog>,
        others: &[Notice],
    ) -> Charge {
        let gap = now.saturating_sub(core::mem::replace(&mut self.stepped_at, now));
        if load.in_flight || load.launched > 0 {
            self.active_at = now;
        }
        self.launched_since_sample |= load.launched > 0;
        if load.remaining >= DEEP_QUEUE || load.stuck >= DEEP_WAIT || (load.waiting && self.open) {
            self.deep_until = now + DEEP_FOR;
        }
        let busy = others.iter().filter(|other| other.in_flight && other.is_fresh(now));
        let deep = now < self.deep_until;
        let is_unseen = !deep && busy.clone().next().is_some();
        let sample = self.meter.sample(now, load, deep, busy);
        self.sampled = sample.is_some();
        let used = sample.unwrap_or(0);
        // A shallow process that is never alone cannot see its costs. They drift down until a neighbour,
        // charged for the rest, stands back and lets them be measured.
        let served = if is_unseen { used * 3 / 4 } else { used };
        backlogs.for_each(|backlog| backlog.serve(served, self.stalled));

        let wanted = core::mem::replace(&mut self.wanted, load.in_flight || load.waiting);
        self.appetite = if wanted {
            (self.appetite + gap.min(HEARTBEAT)).min(2 * STEADY)
        } else {
            self.appetite.saturating_sub(gap.saturating_mul(3))
        };
        let contended =
            self.appetite > 0 && self.rivals(now, others).any(|rival| rival.claims || rival.in_flight);
        Charge {
            used,
            waited: if self.held_back { gap.min(2 * HEARTBEAT) } else { 0 },
            now,
            paid_for: terms.wall_time_for(used),
            oldest_owed: now.saturating_sub(terms.longest_lag(contended)),
        }
    }

    /// `account` includes the charge from [`Self::observe`].
    pub fn decide(
        &mut self,
        now: Nanos,
        terms: Terms,
        load: &Load,
        account: Account,
        others: &[Notice],
    ) -> Decision {
        let company = self.company(terms, others);
        // With no share on the card there is nothing to guarantee, and the driver's own slicing is fair.
        let unruled = terms.share == 0 && !others.iter().any(Notice::has_share);
        let owed_at = account.paid_until.saturating_add(if self.open { 0 } else { terms.lag_to_resume() });
        let owed = now >= owed_at;
        let eligible = owed || terms.borrows();
        let (deep, steady) = (now < self.deep_until, self.appetite >= STEADY);
        let takes_turns = deep && (steady || !owed) && !unruled;

        let active = load.waiting || now.saturating_sub(self.active_at) < BREAK;
        let rank = turn::rank(now, terms, account, owed, takes_turns);
        let standing = Standing {
            tenant: self.tenant,
            rank,
            owed,
            takes_turns,
            held_since: self.held_since,
            seized: self.seized,
            waited: self.owed_wait_since.map_or(0, |since| now.saturating_sub(since)),
        };
        let turn = match (unruled, eligible) {
            (true, _) => Turn::First,
            (false, true) => turn::decide(now, standing, self.rivals(now, others)),
            (false, false) => Turn::Wait,
        };

        self.open = matches!(turn, Turn::First | Turn::Allowed | Turn::Seize);
        self.held_since = (self.open && takes_turns && active).then(|| self.held_since.unwrap_or(now));
        self.seized = self.held_since.is_some() && (self.seized || turn == Turn::Seize);
        self.held_back = load.waiting && !self.open;
        self.owed_wait_since = (self.held_back && owed).then(|| self.owed_wait_since.unwrap_or(now));
        self.watch_for_stall(now, terms, load, account, others);

        let starting = self.open && load.waiting;
        let is_urgent = terms.is_high() && !takes_turns;
        let period = PERIODS[match company {
            // Its neighbours stand back until it sees that its request has ended.
            Company::Shared if is_urgent => Company::Urgent,
            _ => company,
        } as usize];
        self.keep_meter(now, period, load, starting);
        let retry_at = match turn {
            _ if !self.held_back => None,
            Turn::Next(free_at) => Some(free_at.min(now + HEARTBEAT)),
            _ if eligible => Some(now + period),
            _ => Some(owed_at.min(now + HEARTBEAT)),
        };
        let next_step = self.meter.due().into_iter().chain(retry_at).min();
        self.wanted &= next_step.is_some();
        let awake = next_step.is_some();
        let horizon =
            if terms.borrows() { HORIZONS[company as usize] } else { HORIZONS[(company as usize).max(1)] };
        Decision {
            verdict: Verdict { open: self.open, horizon: (!unruled).then_some(horizon), escape: self.escape },
            notice: Notice {
                tenant: self.tenant,
                written_at: now,
                rank,
                held_since: self.held_since.filter(|_| awake).unwrap_or(0),
                drains_at: if takes_turns && load.in_flight { now + load.remaining } else { 0 },
                density: self.meter.density(),
                has_share: terms.share > 0,
                in_flight: load.in_flight || starting,
                deep,
                claims: eligible && active && awake && (takes_turns || steady || terms.is_high()),
                urgent: is_urgent && now.saturating_sub(self.active_at) < SECOND,
                stalled: self.stalled,
            },
            forgive: terms.borrows() && turn == Turn::First,
            next_step,
        }
    }

    fn rivals<'a>(
        &self,
        now: Nanos,
        others: &'a [Notice],
    ) -> impl Iterator<Item = &'a Notice> + Clone + use<'a> {
        let tenant = self.tenant;
        others.iter().filter(move |other| other.tenant != tenant && other.is_fresh(now))
    }

    fn company(&self, terms: Terms, others: &[Notice]) -> Company {
        let mut neighbours = others.iter().filter(|other| other.tenant != self.tenant).peekable();
        if neighbours.peek().is_none() {
            Company::Alone
        } else if !terms.is_high() && neighbours.any(|neighbour| neighbour.urgent) {
            Company::Urgent
        } else {
            Company::Shared
        }
    }

    fn keep_meter(&mut self, now: Nanos, period: Nanos, load: &Load, starting: bool) {
        if self.sampled {
            let launching = core::mem::take(&mut self.launched_since_sample) && self.open;
            if load.in_flight || launching {
                self.meter.schedule(now, period);
            } else {
                self.meter.stop();
            }
        }
        if self.meter.due().is_none() && (starting || load.in_flight || self.launched_since_sample) {
            self.meter.start(now, period);
        }
    }

    /// A kernel may wait for one that has not been launched, in this process or another of the tenant's.
    fn watch_for_stall(
        &mut self,
        now: Nanos,
        terms: Terms,
        load: &Load,
        account: Account,
        others: &[Notice],
    ) {
        if load.stuck < DEEP_WAIT {
            self.debt_when_moving = account.paid_until.saturating_sub(now) / 100 * terms.weight();
        }
        // Debt raises the bar, or a run of long kernels could escape for ever.
        let allowed = STALL + (3 * load.longest_running).min(2 * SECOND) + 2 * self.debt_when_moving;
        self.stalled = load.in_flight && load.stuck > allowed;
        let sibling_stalled = others.iter().any(|o| o.tenant == self.tenant && o.stalled && o.is_fresh(now));
        if !self.stalled && !sibling_stalled {
            self.escape.launches = 0;
        } else if load.waiting && now.saturating_sub(self.escaped_at) >= STALL {
            let launches = self.escape.launches.saturating_mul(2).max(1);
            (self.escape, self.escaped_at) =
                (Escape { round: self.escape.round.wrapping_add(1), launches }, now);
        }
    }
}
