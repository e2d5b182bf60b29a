//! Measures a container's use of a card's time, and holds it to its share.
//!
//! The decisions are the pacer crate's. Here launches wait at the [`gate`], and the monitor makes each
//! [`step()`], which exchanges heartbeats with the card's other processes.

pub mod captures;
pub mod concurrent;
pub mod gate;
mod step;
pub mod transfers;

use aliquot_cuda_abi::cuda::{Status, Stream};
pub use step::step;

use crate::container::Container;
use crate::driver;

/// A stream's work outlives it, and is followed by its last marker.
pub fn destroy_stream(container: &Container, stream: Stream, call: impl FnOnce() -> Status) -> Status {
    if !driver::is_default(stream) {
        for card in container.cards() {
            card.pacing.close_stream(stream, !container.captures.include(stream));
        }
    }
    container.captures.forget_stream(stream);
    call()
}

/// Which context a green one stands for is not known here, so every stream is followed afresh.
pub fn destroy_green_context(container: &Container, call: impl FnOnce() -> Status) -> Status {
    for card in container.cards() {
        let _asking = card.pacing.asking.lock();
        card.pacing.streams.lock().forget(|_| true);
        card.pacing.noted.clear();
    }
    container.contexts.forget();
    call()
}
