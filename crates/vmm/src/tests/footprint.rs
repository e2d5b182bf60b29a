//! How much memory and remapping the pools need for programs shaped like training.

use super::card::Card;
use crate::{Block, Pools, Stream};

const LAYERS: usize = 6;

/// The allocations of one step of a transformer: activations that pile up, between temporaries.
fn train(pools: &Pools, batch: usize, length: usize) {
    let tensor = |floats: usize| pools.allocate(4 * floats, Stream::DEFAULT).unwrap();
    let (hidden, scores) = (batch * length * 512, batch * 8 * length * length);
    let mut saved: Vec<Block> = Vec::new();
    for _ in 0..LAYERS {
        saved.extend([tensor(batch * length), tensor(hidden), tensor(3 * hidden)]);
        let raw_scores = tensor(scores);
        saved.push(tensor(scores));
        drop(raw_scores);
        let projected = tensor(hidden);
        saved.extend([tensor(hidden), tensor(4 * hidden), tensor(4 * hidden)]);
        drop(projected);
    }
    let (mut upstream, mut gradients) = (tensor(hidden), Vec::new());
    while let Some(activation) = saved.pop() {
        upstream = tensor(activation.size() / 4);
        gradients.push(tensor(512 * 1024));
    }
    drop(upstream);
}

fn pools() -> Pools {
    let card = Card::default();
    card.books().is_prompt = true;
    Pools::new(&card.runtime(usize::MAX)).unwrap()
}

#[test]
fn changing_shapes_stay_within_five_percent_of_the_live_peak() {
    let pools = pools();
    for step in 0..100 {
        train(&pools, 4 + step * 7 % 29, 64 + step * 193 % 449);
    }
    let stats = pools.stats();
    assert!(stats.peak_physical_bytes <= stats.peak_live_bytes / 100 * 105, "{stats:?}");
}

#[test]
fn a_loop_stops_missing() {
    let pools = pools();
    (0..6).for_each(|_| train(&pools, 24, 333));
    let settled = pools.stats();
    (0..20).for_each(|_| train(&pools, 24, 333));
    assert_eq!(pools.stats().misses, settled.misses);
}
