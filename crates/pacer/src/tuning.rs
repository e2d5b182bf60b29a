//! Every figure that tunes the pacer. Those that a stored format fixes are beside that format.

use crate::{MICROSECOND, MILLISECOND, Nanos, SECOND};

// Accounts

/// The share that keeps a tenant with none from starving.
pub const FLOOR_SHARE: u64 = 1;
/// How far back an idle tenant's unused share is kept, so that a light one never waits.
pub const IDLE_LAG: Nanos = 250 * MILLISECOND;
/// The longest that saved share lets a tenant run above its cap.
pub const LONGEST_SPRINT: Nanos = 400 * MILLISECOND;
/// How far back the share is kept for a tenant that is waiting for its turn.
pub const CONTENDED_LAG: Nanos = 600 * MILLISECOND;
/// On a full card everybody falls behind. Lag past this fades, so that each loses in proportion to its share.
pub const FADING_LAG: Nanos = 250 * MILLISECOND;
pub const FADE: Nanos = SECOND;
/// A stopped tenant starts again once it is owed this much of the card's time: each start wastes a little.
pub const SHORTEST_RUN: Nanos = 12 * MILLISECOND;
pub const SHORTEST_LAG: Nanos = 24 * MILLISECOND;
pub const LONGEST_DEBT: Nanos = 3600 * SECOND;
/// The recent use, in microseconds, of a tenant that has long had 1% of the card.
pub const POINT: u64 = 10_000;
/// Recent use falls no further below the share than this, so that time left unused earns no spare time later.
pub const MOST_UNUSED: u64 = 3 * POINT;

// Turns

/// A turn lasts at least this long, with its last queue, unless the tenant runs out of share.
pub const TURN: Nanos = 30 * MILLISECOND;
/// The next tenant starts this long before the last one's work ends: an overlap costs less than a gap.
pub const LEAD: Nanos = 2 * MILLISECOND;
/// Waiting tenants look no more often than this, so a turn is not given up with less work queued.
pub const WARNING: Nanos = 5 * MILLISECOND;
/// A turn of this age is given up however little is queued.
pub const LONGEST_TURN: Nanos = 2 * TURN;
/// A tenant that is owed time waits no longer than this, whatever the heartbeats say.
pub const STARVATION_TIMEOUT: Nanos = 250 * MILLISECOND;
/// A tenant of high priority goes before one that has been owed time for less than this.
pub const HEAD_START: Nanos = 100 * MILLISECOND;

// Steps

/// A process that is out of share looks at least this often, as its grant may change or a sibling stall.
pub const LONGEST_REST: Nanos = 100 * MILLISECOND;
/// A shorter break, such as one between two steps of a program, does not end a turn. Nobody else can use
/// that time, so it is charged, and so is this much of a longer pause.
pub const BREAK: Nanos = 1500 * MICROSECOND;
/// How long a rival is remembered after it last wanted the card.
pub const REMEMBERED: Nanos = SECOND;

// Sampling

/// A process that wants the card shows at least this often that it is alive.
pub const HEARTBEAT_EVERY: Nanos = 20 * MILLISECOND;
/// The mean time between samples.
pub const LOOSE_PERIOD: Nanos = 10 * MILLISECOND;
pub const USUAL_PERIOD: Nanos = 6 * MILLISECOND;
pub const URGENT_PERIOD: Nanos = 1250 * MICROSECOND;
/// How much work a stream may queue.
pub const LOOSE_HORIZON: Nanos = 60 * MILLISECOND;
pub const USUAL_HORIZON: Nanos = 20 * MILLISECOND;
pub const URGENT_HORIZON: Nanos = 2 * MILLISECOND;
/// The period at the end of a queue that nothing follows.
pub const LAST_PERIOD: Nanos = 3 * MILLISECOND;
/// What a process whose costs mislead shows of its last queue, so that the next in turn looks again soon.
pub const DOUBTFUL_DRAIN: Nanos = 7 * MILLISECOND;

// Charges

/// What switching to a shallow neighbour and back takes from a deep process.
pub const SWITCHING: u64 = 30;

// Activity

/// A process is deep if it queues this much, or finishes nothing for this long.
pub const DEEP_QUEUE: Nanos = 4 * MILLISECOND;
pub const DEEP_WAIT: Nanos = 30 * MILLISECOND;
pub const DEEP_FOR: Nanos = 200 * MILLISECOND;
/// A process is steady once it has wanted the card for this long with few breaks.
pub const STEADY: Nanos = 50 * MILLISECOND;
/// A queue that ends this much too soon shows that the costs are not to be trusted, for this long.
pub const TOO_SOON: Nanos = 4 * MILLISECOND;
pub const MISLED_FOR: Nanos = SECOND;
/// A neighbour takes about this long to yield: a look, and the queue that it has by then.
pub const BRIEF_REQUEST: Nanos = 4 * MILLISECOND;
pub const REQUESTS_AVERAGED: u64 = 16;
/// Of the last 32 samples behind an open gate.
pub const SELDOM_IDLE: u32 = 3;
pub const OFTEN_IDLE: u32 = 8;

// Queues

/// A marker follows this many launches, or this much work, so that progress can be seen.
pub const MARK_LAUNCHES: u64 = 128;
pub const MARK_COST: Nanos = 500 * MICROSECOND;
/// Below the driver's own queue, which blocks every other call to the driver while it is full.
pub const MOST_LAUNCHES: usize = 768;
/// Each stream has its own horizon, as it may hold what another waits for. Together they have this many.
pub const MOST_FULL_STREAMS: usize = 8;
/// Past this, launches are no longer listed one by one.
pub const MOST_LISTED: usize = 1 << 16;
/// Kernels of unknown cost that may be in flight at once.
pub const MOST_TRIALS: u32 = 2;
pub const TRIAL_COST: Nanos = MILLISECOND;
/// How long a kernel of unknown cost may turn out to take.
pub const LONGEST_TRIAL: Nanos = 300 * MILLISECOND;

// Costs

/// Costs are updated from this much time, which is enough for several samples.
pub const COST_UPDATE_SPAN: Nanos = 40 * MILLISECOND;

// Stalls

/// Work that is overdue by this much is stalled, and more launches escape each time that it passes again.
pub const STALL: Nanos = 100 * MILLISECOND;

// Heartbeats

/// A process that has been silent for longer is idle, stopped or dead, and nobody waits for it.
pub const FRESH: Nanos = 50 * MILLISECOND;
/// Even an idle process writes its heartbeat more often than this.
pub const PRESENT: Nanos = SECOND;
/// A queue that should have ended already is given this much longer.
pub const OVERDUE: Nanos = 2 * MILLISECOND;

// Concurrent sharing

/// The time between steps, while a process with peers wants the card.
pub const CONCURRENT_PERIOD: Nanos = 5 * MILLISECOND;
/// A process that is seen idle for this long is not steady.
pub const REST: Nanos = 2 * CONCURRENT_PERIOD;
/// A process asks for a turn once it is this much wall time behind its entitlement. It is never more behind than
/// the second figure.
pub const BEHIND: Nanos = 20 * MILLISECOND;
pub const LONGEST_LAG: Nanos = SECOND;
/// Urgent requests use up their allowance only while a rival is this far behind.
pub const FAR_BEHIND: Nanos = 2 * BEHIND;
/// Progress beyond the entitlement is remembered up to this much, or for this much wall time if made during a turn.
pub const MOST_AHEAD: Nanos = 20 * MILLISECOND;
pub const LONGEST_LEAD: Nanos = 3 * SECOND;
/// A turn lasts until the card has been clear for the first span, or until it is as old as the second.
pub const SHORTEST_TURN: Nanos = 10 * MILLISECOND;
pub const LONGEST_HANDOVER: Nanos = 50 * MILLISECOND;
/// Nobody waits any longer for a kernel of unknown cost, or a queue with no yield points, to stop.
pub const PERSISTENT: Nanos = 2 * SECOND;
/// The thousandths of the card by which a process may fall short. Without them, the tenants of a fully booked
/// card would take turns for ever, and never find that they do better together.
pub const SLACK: u64 = 5;
/// The thousandths of an estimate of progress that are not trusted: as a rule, and while a rival is short.
pub const DOUBT: u64 = 30;
pub const LEAST_DOUBT: u64 = 5;
/// What sharing a card under MPS adds to each kernel, even in the process's own turn, and the most thousandths of
/// its time that this is taken to be. A graph of 227 kernels takes 0.85 ms natively on an H200, and 1.02 ms in a turn.
pub const KERNEL_OVERHEAD: Nanos = 800;
pub const MOST_OVERHEAD: u64 = 200;
/// A process times its kernels alone for the first span, and checks them for the second. Somebody on the card
/// does so at about this interval.
pub const FIRST_TIMING: Nanos = 100 * MILLISECOND;
pub const LATER_TIMING: Nanos = 20 * MILLISECOND;
pub const TIMING_EVERY: Nanos = 5 * SECOND;
/// A card is contended while free running leaves somebody behind more often than this.
pub const CONTENTION_STEP: Nanos = 400 * MILLISECOND;
/// On such a card each process checks its own after it has been
/// entitled to this much progress, but no more often than the second figure.
pub const CONTENDED_TIMING_EVERY: Nanos = 250 * MILLISECOND;
pub const LEAST_TIMING_GAP: Nanos = SECOND;
/// The time between steps during a timing, which is known only to within one of them.
pub const TIMING_PERIOD: Nanos = 500 * MICROSECOND;
/// The thousandths by which a check may differ from the timings before they are replaced.
pub const TIMING_ERROR: u64 = 30;
/// The first span under a cap, which an error in either direction would miss.
pub const CAPPED_TIMING: Nanos = 400 * MILLISECOND;
/// Estimates of progress are wrong once they are this far ahead of the clock.
pub const LEEWAY: Nanos = 20 * MILLISECOND;
/// Older timings lose half their weight after this much new time.
pub const TIMING_MEMORY: Nanos = 250 * MILLISECOND;
/// The work between two yield points. Each costs the host and the card a few microseconds.
pub const USUAL_SPACING: Nanos = MILLISECOND;
pub const URGENT_SPACING: Nanos = 100 * MICROSECOND;
/// A launch counts for at least this much of that, in case its cost is far too low.
pub const LEAST_SPACED: Nanos = 20 * MICROSECOND;
/// Yield points stay close together for this long after an urgent request.
pub const URGENT_FOR: Nanos = 10 * SECOND;
/// Urgent requests may use up the share of the first span at once, but keep the card for no longer than the second.
pub const ALLOWANCE_SAVED: Nanos = 500 * MILLISECOND;
pub const LONGEST_URGENCY: Nanos = 100 * MILLISECOND;
/// With nothing in flight for this long after a launch, a request has ended even if nobody has waited for it.
pub const LAUNCH_PAUSE: Nanos = MILLISECOND;
