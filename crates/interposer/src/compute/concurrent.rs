//! How a concurrent process gives way to the others on its card, and takes the right of way.

use core::fmt::Display;

use aliquot_cuda_abi::cuda::Status;
use aliquot_pacer::{Arbiter, Way};

use crate::container::pacing::Stepper;
use crate::container::pacing::board::{self, BoardSeat};
use crate::container::pacing::streams::StreamKey;
use crate::container::{Card, Container};
use crate::sys::{self, File};

/// Seats the process on its first step. `None` if it is time-sliced, or has no seat.
pub fn seat(card: &'static Card, stepper: &mut Stepper) -> Option<&'static BoardSeat> {
    let (limits, membership) = (&card.container.limits, &card.container.membership);
    if limits.is_concurrent && stepper.arbiter.is_none() {
        stepper.arbiter = Some(Arbiter::new(membership.ledger.identity()));
        let path = board::path((!limits.in_pod).then_some(&limits.cards_folder), card.uuid);
        let file = match limits.in_pod {
            true => File::open(path.as_c_str(), libc::O_RDWR | libc::O_NOFOLLOW),
            false => File::open_private(path.as_c_str()),
        };
        card.pacing.board.set(file.and_then(BoardSeat::take));
        if card.pacing.board.get().is_none() {
            report_turns(format_args!("cannot use {path}"));
        }
    }
    card.pacing.board.get()
}

/// Comes between the gate and the launch.
#[inline(never)]
pub fn give_way(card: &'static Card, id: u64, key: StreamKey) {
    let Some(board) = card.pacing.board.get() else { return };
    let mut streams = card.pacing.streams.lock();
    let way = streams.rule.way;
    match way {
        Way::Request => board.seat.begin_request(sys::now()),
        Way::Yield(spacing)
            if streams.get(id).is_some_and(|tracked| tracked.backlog.take_yield_point(spacing)) =>
        {
            drop(streams);
            if let Err(status) = board.add_yield_point(key) {
                card.pacing.board.set(None);
                board.seat.leave();
                report_turns(format_args!("the card cannot wait on the board (CUDA error {})", status.0));
            }
        }
        Way::Yield(_) | Way::Ignore => {}
    }
}

/// Makes a call that waits for the card. A request has ended when its program has waited for it.
#[inline]
pub fn wait_for_card(container: &Container, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    if container.limits.is_concurrent {
        end_requests(container);
    }
    status
}

#[inline(never)]
fn end_requests(container: &Container) {
    let boards = container.cards().filter_map(|card| card.pacing.board.get());
    boards.filter(|board| board.seat.has_request()).for_each(|board| board.seat.end_request(sys::now()));
}

/// With no seat, the heartbeats still keep the shares.
fn report_turns(cause: impl Display) {
    report!(Warning, "{cause}, so this process takes turns with its neighbours as under time slices");
}
