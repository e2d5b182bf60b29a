//! Decides when a process may launch, so that its container gets its share of a card's time.
//!
//! A **tenant** is a container. Its processes share an [`Account`], and each has, for each card:
//!
//! - a [`Backlog`] for each stream: the launches that have not finished, with what each should cost;
//! - a [`Pacer`], which samples whether work is in flight, charges the account, and gives a [`LaunchRule`];
//! - a [`Heartbeat`], which it shows to every other process on the card.
//!
//! A process that shares under MPS also has an [`Arbiter`].
//!
//! Charges come from the samples. The learned [`Costs`] keep the queue short, so that closing the gate takes
//! effect soon, and say where few samples will do. Nothing here reads a clock or calls the driver: time is passed in.

#![no_std]

extern crate alloc;

mod account;
mod backlog;
mod concurrent;
mod costs;
mod heartbeat;
mod meter;
mod pacer;
mod phase;
mod profile;
mod record;
mod requests;
mod sampling;
mod stall;
mod tuning;
mod turn;

pub use account::{Account, Charge, Qos};
pub use backlog::{Backlog, Load, Room};
pub use concurrent::{Arbiter, Board, SEATS, Seat, Verdict, Way};
pub use costs::{Costs, Kernel};
pub use heartbeat::{HEARTBEAT_BYTES, Heartbeat};
pub use pacer::{Decision, LaunchRule, Pacer};
pub use record::Codec;
pub use stall::Escape;

/// A time on the monotonic clock, or a span of it.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;
