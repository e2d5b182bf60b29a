//! Each thing that the default policy weighs, where a policy blind to it would choose otherwise.

use aliquot_model::ModelPattern;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{LeastWaste, Scorer, fits};

const NO_HOST: Host = Host { cpu_milli: 0, memory_mib: 0 };

/// The node and first card that the policy chooses after 20 pods of each `seen` kind.
fn choice(nodes: &[Node], seen: &[(&PodRequest, Host)], request: &PodRequest, host: Host) -> (usize, usize) {
    let mut scorer = LeastWaste::default();
    for &(request, host) in seen.iter().cycle().take(20 * seen.len()) {
        scorer.observe(&Demand::new(request, host));
    }
    let demand = Demand::new(request, host);
    scorer.observe(&demand);
    scorer.survey(&mut nodes.iter());
    let placements =
        nodes.iter().enumerate().filter_map(|(at, node)| Some((at, place(node, &demand, &mut scorer)?)));
    let (at, placement) = placements.min_by_key(|(_, placement)| placement.cost).unwrap();
    (at, placement.cards.first().and_then(|set| set.iter().next()).unwrap_or(0))
}

fn whole(cards: u32) -> PodRequest {
    pod([ContainerRequest::whole("main", cards)])
}

#[test]
fn with_nothing_learnt_it_keeps_idle_cards_idle() {
    let nodes = [node_with(&[(0, 0), (0, 0)]), node_with(&[(0, 0), (4096, 30)])];
    assert_eq!(choice(&nodes, &[], &pod([slice(8192, 50)]), NO_HOST), (1, 1));
}

#[test]
fn a_gap_that_a_common_slice_fills_is_kept_for_it() {
    let by_memory =
        (node_with(&[(50_000, 0), (38_000, 0)]), pod([slice(30_000, 0)]), pod([slice(12_000, 0)]));
    let by_share = (node_with(&[(1000, 60), (1000, 48)]), pod([slice(1000, 40)]), pod([slice(1000, 12)]));
    for (node, common, small) in [by_memory, by_share] {
        assert_eq!(cards_for(&node, &small), Some(vec![vec![0]]), "binpack spoils the gap");
        assert_eq!(choice(&[node], &[(&common, NO_HOST)], &small, NO_HOST), (0, 1));
    }
}

#[test]
fn cards_are_not_stranded_without_cpu_or_host_memory() {
    let cpu: fn(u64) -> Host = |units| Host { cpu_milli: units * 1000, memory_mib: 0 };
    let memory: fn(u64) -> Host = |units| Host { cpu_milli: 0, memory_mib: units * 4096 };
    for host in [cpu, memory] {
        let nodes = [Node::new((0..2).map(card), host(20)), Node::new((0..4).map(card), host(100))];
        let one = whole(1);
        assert_eq!(choice(&nodes, &[(&one, host(8))], &one, host(16)).0, 1);
        assert_eq!(choice(&nodes, &[(&one, host(8))], &pod([]), host(16)).0, 1);
    }
}

#[test]
fn a_set_of_idle_cards_is_kept_for_the_pods_that_need_one() {
    let nodes = [node_with(&[(0, 0); 4]), node_with(&[(0, 0); 6])];
    assert_eq!(choice(&nodes, &[], &whole(1), NO_HOST).0, 0);
    assert_eq!(choice(&nodes, &[(&whole(4), NO_HOST)], &whole(1), NO_HOST).0, 1);
}

#[test]
fn a_model_that_others_insist_on_is_left_to_them() {
    let nodes = [node_with(&[(0, 0)]), node_of([Card { model: "NVIDIA H100".into(), ..card(0) }])];
    for (model, other) in [("A100", 1), ("H100", 0)] {
        let mut choosy = whole(1);
        choosy.selection.use_models.extend(ModelPattern::new(model));
        assert_eq!(choice(&nodes, &[(&choosy, NO_HOST)], &whole(1), NO_HOST).0, other);
    }
}

#[test]
fn a_small_pod_takes_the_small_card() {
    let nodes = [node_with(&[(0, 0)]), node_of([Card { memory_mib: 16_000, ..card(0) }])];
    let large = pod([slice(75_000, 0)]);
    assert_eq!(choice(&nodes, &[(&large, NO_HOST)], &pod([slice(8000, 0)]), NO_HOST).0, 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_never_refuses_a_pod_that_fits_and_a_cost_depends_on_no_earlier_question(
        sizes in vec(prop::sample::select(vec![0, 1, 16_000, CARD_MIB, u32::MAX]), 4),
        arrivals in vec((1..50_000u32, 0..=100u8, 1..=2u32, prop::sample::select(vec![0, 1, 4000, u64::MAX])), 1..20),
    ) {
        let host = Host { cpu_milli: 16_000, memory_mib: 0 };
        let sized = |(index, &memory_mib)| Card { memory_mib, ..card(index) };
        let mut nodes = [Node::new((0..).zip(&sizes).map(sized), host), Node::new((0..2).map(card), host)];
        let mut scorer = LeastWaste::default();
        for (mib, share, cards, cpu_milli) in arrivals {
            let request = pod([ContainerRequest { cards, ..slice(mib, share) }]);
            let demand = Demand::new(&request, Host { cpu_milli, memory_mib: 0 });
            scorer.observe(&demand);
            scorer.survey(&mut nodes.iter());
            let found = [0, 1].map(|at| place(&nodes[at], &demand, &mut scorer));
            for at in [1, 0] {
                prop_assert_eq!(found[at].is_some(), fits(&nodes[at], &demand));
                prop_assert_eq!(&found[at], &place(&nodes[at], &demand, &mut scorer));
            }
            if let Some(at) = found.iter().position(Option::is_some) {
                nodes[at].book(&demand, found[at].as_ref().unwrap());
            }
        }
    }
}
