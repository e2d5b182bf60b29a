//! The streams that a process has launched on, and how far each has got.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use aliquot_cuda_abi::cuda::{Context, Event, Stream};
use aliquot_pacer::{Backlog, Costs, LaunchRule, Nanos, Room, SECOND};

use crate::sys;

/// A stream that has been idle for this long is dropped from the list.
const KEEP_IDLE: Nanos = 2 * SECOND;

/// Default streams differ by context, and per-thread ones by thread as well.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StreamKey {
    pub context: Context,
    pub stream: Stream,
    pub thread: usize,
}

pub struct Tracked {
    pub id: u64,
    pub key: StreamKey,
    pub backlog: Backlog,
    /// Each event follows the launch with that number.
    pub(super) markers: VecDeque<(u64, Event)>,
    /// Threads that are inside a launch, and that are waiting to make one.
    pub launching: u32,
    pub waiting: u32,
    pub(super) destroyed: bool,
    busy_at: Nanos,
    /// When the monitor last looked, and the number of the last launch then.
    pub(super) polled: (Nanos, u64),
}

pub struct Streams {
    pub list: Vec<Tracked>,
    pub costs: Option<Costs>,
    pub rule: LaunchRule,
    /// The monitor is asleep until it is woken.
    pub idle: bool,
    pub(super) spare_events: Vec<(Context, Event)>,
    last_id: u64,
}

/// A marker that has been numbered, and is to be recorded once the lock is let go.
pub struct Marker {
    pub(super) id: u64,
    pub(super) key: StreamKey,
    pub(super) through: u64,
    pub(super) event: Option<Event>,
}

impl Tracked {
    pub(super) fn may_be_busy(&self) -> bool {
        let has_work = !self.backlog.is_empty() || self.backlog.unlisted().is_some();
        has_work || !self.markers.is_empty() || self.launching > 0
    }
}

impl Default for Streams {
    fn default() -> Self {
        Self {
            list: Vec::new(),
            costs: None,
            rule: LaunchRule::FIRST,
            idle: true,
            spare_events: Vec::new(),
            last_id: 0,
        }
    }
}

impl Streams {
    /// `None` if there is no memory to follow the stream.
    #[inline]
    pub fn find_or_add(&mut self, key: StreamKey) -> Option<&mut Tracked> {
        let place = self.list.iter().position(|tracked| tracked.key == key && !tracked.destroyed);
        let place = place.or_else(|| self.add(key))?;
        self.list.get_mut(place)
    }

    /// `None` if there is no memory for them.
    pub fn costs(&mut self) -> Option<&mut Costs> {
        if self.costs.is_none() {
            self.costs = Costs::new();
        }
        self.costs.as_mut()
    }

    #[cold]
    fn add(&mut self, key: StreamKey) -> Option<usize> {
        self.costs()?;
        self.last_id += 1;
        let tracked = Tracked {
            id: self.last_id,
            key,
            backlog: Backlog::default(),
            markers: VecDeque::new(),
            launching: 0,
            waiting: 0,
            destroyed: false,
            busy_at: sys::now(),
            polled: (0, 0),
        };
        sys::push(&mut self.list, tracked).then(|| self.list.len() - 1)
    }

    #[inline]
    pub fn get(&mut self, id: u64) -> Option<&mut Tracked> {
        self.list.iter_mut().find(|tracked| tracked.id == id)
    }

    /// A stream that is no longer listed holds nothing back.
    #[inline]
    pub fn room(&self, id: u64) -> Room {
        let all = self.list.iter().map(|tracked| &tracked.backlog);
        let own = self.list.iter().find(|tracked| tracked.id == id);
        own.map_or(Room::Free, |tracked| tracked.backlog.room(&self.rule, all))
    }

    pub fn number_marker(&mut self, id: u64) -> Option<Marker> {
        let tracked = self.get(id)?;
        let (key, through) = (tracked.key, tracked.backlog.mark());
        let spare = self.spare_events.iter().rposition(|(context, _)| *context == key.context);
        Some(Marker { id, key, through, event: spare.map(|place| self.spare_events.swap_remove(place).1) })
    }

    /// Events end with their context, so they are simply dropped.
    pub fn forget(&mut self, has_ended: impl Fn(Context) -> bool) {
        self.list.retain(|tracked| !has_ended(tracked.key.context));
        self.spare_events.retain(|(context, _)| !has_ended(*context));
    }

    pub fn drop_idle(&mut self, now: Nanos) {
        self.list.retain_mut(|tracked| {
            if tracked.may_be_busy() || tracked.waiting > 0 {
                tracked.busy_at = now;
                return true;
            }
            !tracked.destroyed && now.saturating_sub(tracked.busy_at) < KEEP_IDLE
        });
    }

    pub(super) fn finish(&mut self, id: u64, through: u64) {
        let tracked = self.list.iter_mut().find(|tracked| tracked.id == id);
        let (Some(tracked), Some(costs)) = (tracked, &mut self.costs) else { return };
        tracked.backlog.finish(through, costs, sys::now());
        while let Some(&(_, event)) = tracked.markers.front().filter(|(number, _)| *number <= through) {
            tracked.markers.pop_front();
            sys::push(&mut self.spare_events, (tracked.key.context, event));
        }
    }
}
