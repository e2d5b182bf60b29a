//! Programs whose kernels run side by side.

mod priority;
mod timing;

use aliquot_limits::Policy::{Burst, Force};
use aliquot_pacer::{MICROSECOND, MILLISECOND, Nanos, Qos, SECOND};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::card::{Outcome, Overlap, Program, qos, simulate};
use crate::shares::{high, products, training};

/// The figures give about the speeds that such programs have beside each other on a real card.
#[derive(Clone, Copy, Debug)]
enum Model {
    /// Leaves much of the card idle.
    Small,
    /// The same, as a graph of kernels so short that MPS slows them.
    Graph,
    /// A graph of wider kernels, which gains nothing from running beside large ones.
    Encoder,
    Training,
    Products,
    Long,
}

use Model::*;

fn program(model: Model, tenant: usize, qos: Option<Qos>) -> Program {
    let (kernels, fills, pull) = match model {
        Small => (vec![MILLISECOND], 0.53, 1.0),
        Graph => (vec![840 * MICROSECOND], 0.64, 4.5),
        Encoder => (vec![504 * MICROSECOND], 1.0, 2.0),
        Training => (training(), 0.81, 7.0),
        Products => (products(), 0.96, 40.0),
        Long => (vec![120 * MILLISECOND], 1.0, 100.0),
    };
    // A process takes its seat when it makes its context, some time before it launches.
    Program {
        overlap: Some(Overlap { fills, pull }),
        graph_of: match model {
            Graph => Some(227),
            Encoder => Some(100),
            _ => None,
        },
        starts: 150 * MILLISECOND,
        ..Program::busy(tenant, qos, kernels)
    }
}

/// A server that pauses for so long after each request.
fn light(pause_ms: Nanos, tenant: usize, qos: Option<Qos>) -> Program {
    Program { pause: Some(pause_ms * MILLISECOND), ..program(Small, tenant, qos) }
}

fn percents(programs: &[Program], from_ms: usize, to_ms: usize, seed: u64) -> Vec<f64> {
    simulate(programs, to_ms, seed).iter().map(|outcome| outcome.percent(from_ms, to_ms)).collect()
}

/// One tenant for each model that has a share.
fn bursting(tenants: &[(Model, u8)]) -> Vec<Program> {
    let present = tenants.iter().filter(|(_, share)| *share > 0).enumerate();
    present.map(|(tenant, &(model, share))| program(model, tenant, qos(share, Burst))).collect()
}

fn have_shares(got: &[f64], tenants: &[(Model, u8)]) -> bool {
    got.iter().zip(tenants).all(|(got, (_, share))| *got >= f64::from(*share) - 2.0)
}

fn model() -> impl Strategy<Value = Model> {
    prop_oneof![Just(Small), Just(Training), Just(Products)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, failure_persistence: None, ..Default::default() })]

    #[test]
    fn everyone_gets_its_share_of_a_full_card(
        models in [model(), model(), model()], first in 5..=85u8, second in 0..=1u8, seed: u32,
    ) {
        let second = second * (100 - first) / 3;
        let shares = [first, 100 - first - second, second];
        let tenants = Vec::from_iter(models.into_iter().zip(shares));
        let got = percents(&bursting(&tenants), 1000, 5000, seed.into());
        prop_assert!(have_shares(&got, &tenants), "{got:.1?} for {tenants:?}");
    }

    #[test]
    fn what_mps_costs_a_graph_is_never_taken_from_a_neighbours_share(
        graph in prop_oneof![Just(Graph), Just(Encoder)], others in [model(), model()], share in 10..=90u8,
        third in 0..=1u8, seed: u32,
    ) {
        let third = third * (100 - share) / 2;
        let tenants = [(graph, share), (others[0], 100 - share - third), (others[1], third)];
        let got = percents(&bursting(&tenants), 1000, 5000, seed.into());
        prop_assert!(have_shares(&got[1..], &tenants[1..]), "{got:.1?} for {tenants:?}");
    }

    #[test]
    fn a_busy_tenant_of_high_priority_and_its_neighbour_both_get_their_shares(
        milliseconds in 1..=40u64, waits: bool, share in 10..=90u8, other in model(), is_capped: bool, seed: u32,
    ) {
        let busy = Program {
            kernels: vec![milliseconds * MILLISECOND; 8],
            pause: waits.then_some(0),
            ..program(Products, 0, high(qos(share, Burst)))
        };
        let neighbour = program(other, 1, qos(100 - share, if is_capped { Force } else { Burst }));
        let got = percents(&[busy, neighbour], 2000, 14_000, seed.into());
        let (beyond, neighbours_beyond) = (got[0] - f64::from(share), got[1] - f64::from(100 - share));
        let most = if is_capped { 3.0 } else { 100.0 };
        prop_assert!(beyond >= -2.0 && (-2.0..=most).contains(&neighbours_beyond), "{got:.1?} for {share}");
    }

    #[test]
    fn a_cap_holds_beside_any_neighbour(
        capped in prop_oneof![Just(Training), Just(Products)], other in model(), share in 10..=80u8, seed: u32,
    ) {
        let programs = [program(capped, 0, qos(share, Force)), program(other, 1, qos(100 - share, Burst))];
        let got = percents(&programs, 1000, 4000, seed.into())[0];
        prop_assert!((got - f64::from(share)).abs() <= 3.0, "{got:.1} for {share}");
    }
}

#[test]
fn copies_that_keep_up_run_as_freely_as_with_no_shares_at_all() {
    for model in [Small, Graph, Training, Products] {
        let total = |qos| -> f64 {
            percents(&Vec::from_iter((0..4).map(|tenant| program(model, tenant, qos))), 700, 25_000, 1)
                .iter()
                .sum()
        };
        let (shared, free) = (total(qos(25, Burst)), total(None));
        assert!(free > 103.0 && shared >= 0.98 * free, "{model:?}: {shared:.1} of {free:.1}");
    }
}

#[test]
fn a_graph_gets_its_share_of_native_speed_where_its_neighbours_have_more_than_theirs() {
    let cases: [&[(Model, u8)]; 4] = [
        &[(Graph, 25), (Products, 75)],
        &[(Graph, 65), (Training, 35)],
        &[(Graph, 75), (Graph, 25)],
        &[(Graph, 15), (Graph, 15), (Products, 70)],
    ];
    for tenants in cases {
        let got = percents(&bursting(tenants), 1000, 5000, 1);
        assert!(have_shares(&got, tenants), "{got:.1?} for {tenants:?}");
    }
}

#[test]
fn a_neighbour_keeps_little_beyond_its_share_while_a_graph_is_short_of_its_own() {
    let programs = bursting(&[(Encoder, 25), (Products, 75)]);
    let mean = (1..=8).map(|seed| percents(&programs, 1000, 5000, seed)[1]).sum::<f64>() / 8.0;
    assert!((mean - 75.0).abs() <= 1.0, "{mean:.1}");
}

#[test]
fn a_busy_graph_does_not_stall_a_light_neighbour_that_is_within_its_share() {
    let server = light(20, 1, qos(10, Burst));
    let outcomes = simulate(&[program(Graph, 0, qos(90, Burst)), server], 15_000, 1);
    let slowest = outcomes[1].slowest_percentile(SECOND);
    assert!(slowest < 45 * MILLISECOND, "{slowest} ns");
}

#[test]
fn without_shares_large_kernels_starve_small_ones_and_with_none_booked_they_do_not() {
    let pair = |qos| percents(&[program(Small, 0, qos), program(Products, 1, qos)], 1000, 4000, 1);
    assert!(pair(None)[0] < 6.0);
    assert!(pair(qos(0, Burst)).iter().all(|&got| got >= 48.0), "{:.1?}", pair(qos(0, Burst)));
}

#[test]
fn idle_capacity_is_lent_and_taken_back_within_200_ms() {
    for (waker, borrower) in
        [(Small, Products), (Products, Products), (Training, Products), (Products, Small)]
    {
        let waker = Program { starts: SECOND, ..program(waker, 0, qos(75, Burst)) };
        let outcomes = simulate(&[waker, program(borrower, 1, qos(25, Burst))], 2000, 1);
        let (lent, back) = (outcomes[1].percent(200, 1000), outcomes[0].percent(1200, 2000));
        assert!(lent >= 97.0 && back >= 73.0, "{lent:.1} and {back:.1}");
    }
}

#[test]
fn share_saved_while_idle_does_not_keep_a_tenant_above_its_cap() {
    let programs = [program(Products, 0, qos(50, Force)), program(Training, 1, qos(25, Burst))];
    let mean = (1..=8).map(|seed| percents(&programs, 1000, 4000, seed)[0]).sum::<f64>() / 8.0;
    assert!((mean - 50.0).abs() <= 1.0, "{mean:.1}");
}

#[test]
fn a_containers_processes_split_one_share() {
    let own = program(Products, 0, qos(30, Burst));
    let got = percents(&[own.clone(), own.clone(), own, program(Small, 1, qos(70, Burst))], 1500, 6000, 1);
    assert!(got[..3].iter().sum::<f64>() >= 28.0 && got[3] >= 68.0, "{got:.1?}");
}

#[test]
fn a_process_that_freezes_with_the_right_of_way_holds_nobody_for_long() {
    for (qos_of_frozen, at) in [(qos(90, Burst), 1000), (high(qos(90, Burst)), 250)] {
        let frozen =
            Program { frozen_from: at as Nanos * MILLISECOND, ..program(Training, 0, qos_of_frozen) };
        let outcomes = simulate(&[frozen, program(Products, 1, qos(10, Burst))], 2000, 1);
        let (before, after) = (outcomes[1].percent(at - 100, at), outcomes[1].percent(at + 60, at + 600));
        assert!(before < 30.0 && after >= 90.0, "{before:.1}, then {after:.1}");
    }
}

/// A kernel cannot be stopped, so each holds the others up for its whole length, and shares even out slowly.
#[test]
fn shares_hold_over_a_longer_time_beside_long_kernels() {
    for (other, policy, share) in
        [(Small, Burst, 75), (Training, Force, 21), (Products, Force, 77), (Long, Burst, 10)]
    {
        let programs = [program(other, 0, qos(share, policy)), program(Long, 1, qos(100 - share, Burst))];
        let got = percents(&programs, 150, 60_000, 1);
        assert!(
            (got[0] - f64::from(share)).abs() <= 2.0 && got[1] >= f64::from(98 - share),
            "{other:?}: {got:.1?}"
        );
    }
}

/// Each moment in which nobody has the turn lets a whole long kernel start.
#[test]
fn a_break_between_two_steps_does_not_give_a_share_away_to_long_kernels() {
    for model in [Products, Training] {
        let stepping = Program { pause: Some(600 * MICROSECOND), ..program(model, 0, qos(75, Burst)) };
        let long = Program { kernels: vec![44 * MILLISECOND], ..program(Long, 1, qos(25, Burst)) };
        let got = percents(&[stepping, long], 1000, 21_000, 1);
        assert!((23.0..=27.0).contains(&got[1]), "{model:?}: {got:.1?}");
    }
}

#[test]
fn a_cap_holds_for_kernels_that_are_always_new_and_for_requests_that_end_early() {
    let capped = program(Products, 0, qos(30, Force));
    let always_new =
        Program { kernels: vec![3 * MILLISECOND; 9000], functions: Some(9000), ..capped.clone() };
    let ending_early = Program { waits_elsewhere: true, qos: high(capped.qos), ..capped };
    for capped in [always_new, ending_early] {
        let got = percents(&[capped, program(Training, 1, qos(20, Burst))], 1000, 6000, 1);
        assert!((20.0..=33.0).contains(&got[0]) && got[1] >= 68.0, "{got:.1?}");
    }
}

#[test]
fn a_queue_stays_short_while_it_is_held_at_a_yield_point() {
    let held = Program { pause: None, ..program(Products, 0, qos(0, Burst)) };
    let outcomes = simulate(&[held, program(Products, 1, qos(100, Burst))], 8000, 1);
    let got = outcomes[0].percent(1000, 8000);
    assert!(outcomes[0].deepest < 60 && got >= 0.5, "{} launches, and {got:.1}", outcomes[0].deepest);
}

/// These lose so much to each other that neither ever catches up.
#[test]
fn tenants_that_stay_behind_keep_the_ratio_of_their_shares() {
    let clashing = |tenant, share| Program {
        overlap: Some(Overlap { fills: 4.0, pull: 1.0 }),
        ..program(Products, tenant, qos(share, Burst))
    };
    let got = percents(&[clashing(0, 20), clashing(1, 80)], 50_000, 60_000, 1);
    assert!((3.6..=4.4).contains(&(got[1] / got[0])), "{got:.1?}");
}

#[test]
fn a_resize_takes_effect_within_200_ms() {
    for policy in [Burst, Force] {
        let resized = |model, tenant, from, to| Program {
            resize: Some((3 * SECOND, to)),
            ..program(model, tenant, qos(from, policy))
        };
        let outcomes = simulate(&[resized(Small, 0, 20, 70), resized(Products, 1, 80, 30)], 5200, 1);
        let (before, after) = (outcomes[0].percent(1000, 3000), outcomes[0].percent(3200, 5200));
        assert!(
            (before - 20.0).abs() <= 2.0 && (after - 70.0).abs() <= 2.0,
            "{policy}: {before:.1}, then {after:.1}"
        );
    }
}
