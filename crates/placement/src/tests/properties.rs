//! The searches, against trying everything.

use aliquot_model::ContainerKind;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::preemption::{node_holding, tenant};
use super::*;
use crate::{CardSet, Placement, Tenant, fits, victims};

fn containers() -> impl Strategy<Value = Vec<ContainerRequest>> {
    let kind = prop::sample::select(vec![ContainerKind::Init, ContainerKind::Sidecar, ContainerKind::App]);
    let share = prop::sample::select(vec![0u8, 0, 30, 50, 100]);
    let container = (kind, 1..=2u32, 1..=6u32, share);
    vec(container, 1..=3).prop_map(|list| {
        let make =
            |(kind, cards, size, share)| ContainerRequest { kind, cards, ..slice(size * 10_000, share) };
        let mut containers: Vec<_> = list.into_iter().map(make).collect();
        containers.sort_by_key(|container| container.kind == ContainerKind::App);
        containers
    })
}

fn is_valid(node: &Node, request: &PodRequest, cards: &[CardSet]) -> bool {
    let placement = Placement { cards: cards.to_vec(), cost: 0 };
    let one_numa = |set: &CardSet| set.iter().all(|a| set.iter().all(|b| a / 2 == b / 2));
    request.containers.iter().zip(cards).all(|(container, set)| set.len() == container.cards as usize)
        && (!request.numa_bind || cards.iter().all(one_numa))
        && placement.loads(node, &demand(request)).iter().all(|&(at, load)| node.cards()[at].holds(load))
}

fn subset(bits: usize, of: usize) -> impl Iterator<Item = usize> + Clone {
    (0..of).filter(move |at| bits >> at & 1 == 1)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_pod_is_placed_exactly_when_some_choice_of_cards_fits(
        booked in vec((0..=6u32, 0..=1u8), 4),
        containers in containers(),
        numa_bind: bool,
        topology_aware: bool,
    ) {
        let mut node = node_of((0..4).map(|index| Card { numa_node: Some(index / 2), ..card(index) }));
        for (at, &(size, half)) in booked.iter().enumerate().filter(|(_, pair)| pair.0 > 0) {
            node.book_card(at, Load::of_container(size * 10_000, half * 50));
        }
        let mut request = PodRequest { numa_bind, ..pod(containers) };
        request.card_policy.topology_aware = topology_aware;
        let count = request.containers.len();
        let possible = (0..1usize << (4 * count)).any(|bits| {
            let sets: Vec<CardSet> = (0..count).map(|which| subset(bits >> (4 * which), 4).collect()).collect();
            is_valid(&node, &request, &sets)
        });
        let found = place(&node, &demand(&request), &mut Binpack);
        prop_assert_eq!((found.is_some(), fits(&node, &demand(&request))), (possible, possible));
        prop_assert!(found.is_none_or(|found| is_valid(&node, &request, &found.cards)));
    }

    #[test]
    fn no_set_of_victims_is_lower_or_smaller_than_the_one_chosen(
        listed in vec((1..=4u32, 0..3i32, any::<bool>()), 8),
        size in 3..=8u32,
        budget in 0..3u32,
    ) {
        let make = |(at, &(size, priority, covered)): (usize, &(u32, i32, bool))| Tenant {
            budgets: if covered { vec![0] } else { vec![] },
            ..tenant(at % 2, size * 5000, priority)
        };
        let tenants: Vec<_> = listed.iter().enumerate().map(make).collect();
        let request = pod([slice(size * 10_000, 0)]);
        let rank = |set: &[usize]| (set.iter().map(|&who| tenants[who].priority).max(), set.len());
        let least = (0..1 << 8).filter_map(|bits| {
            let staying: Vec<_> = subset(!bits, 8).map(|who| tenants[who].clone()).collect();
            let set: Vec<_> = subset(bits, 8).collect();
            let spent = set.iter().filter(|&&who| listed[who].2).count();
            (spent <= budget as usize && fits(&node_holding(2, &staying), &demand(&request))).then(|| rank(&set))
        }).min();
        let found = victims(&node_holding(2, &tenants), &demand(&request), &tenants, &[budget]);
        prop_assert_eq!(found.map(|found| rank(&found.victims)), least);
    }
}
