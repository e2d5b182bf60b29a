use aliquot_limits::Policy::{Burst, Disable, Force};
use aliquot_limits::{Policy, Priority};
use aliquot_pacer::{MICROSECOND, MILLISECOND, Nanos, Qos, SECOND};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::card::{Program, SWITCH, qos, simulate};

pub fn products() -> Vec<Nanos> {
    vec![2700 * MICROSECOND; 8]
}

pub fn training() -> Vec<Nanos> {
    (0..900u64).map(|layer| (5 + layer % 40 * (layer % 40) / 5) * MICROSECOND).collect()
}

fn inference(tenant: usize, qos: Option<Qos>, pause: Nanos) -> Program {
    let kernels = (0..120).map(|layer| (4 + layer % 13) * MICROSECOND).collect();
    Program { pause: Some(pause), launch_gap: 50 * MICROSECOND, ..Program::busy(tenant, qos, kernels) }
}

pub fn high(qos: Option<Qos>) -> Option<Qos> {
    qos.map(|qos| Qos { priority: Priority::High, ..qos })
}

fn heavy_step() -> impl Strategy<Value = Vec<Nanos>> {
    prop_oneof![
        Just(products()),
        Just(training()),
        (5..60u64).prop_map(|length| vec![length * MILLISECOND]),
        (20..400u64).prop_map(|length| vec![length * MICROSECOND; 500]),
    ]
}

#[track_caller]
fn assert_shares(programs: &[Program], from_ms: usize, expected: &[f64], within: f64) {
    let outcomes = simulate(programs, from_ms + 4000, 1);
    let got: Vec<_> = outcomes.iter().map(|outcome| outcome.percent(from_ms, from_ms + 4000)).collect();
    assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() <= within), "{got:.1?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_cap_holds_alone(share in 5..=95u8, kernels in heavy_step(), synchronises: bool, seed: u32) {
        let program = Program { pause: synchronises.then_some(0), ..Program::busy(0, qos(share, Force), kernels) };
        let got = simulate(&[program], 5000, seed.into())[0].percent(1000, 5000);
        prop_assert!((got - f64::from(share)).abs() <= 2.0, "{got:.1} for {share}");
    }

    #[test]
    fn caps_hold_side_by_side(tenants in prop::collection::vec((5..=33u8, heavy_step()), 2..=3), seed: u32) {
        let programs: Vec<_> = (tenants.iter().cloned().enumerate())
            .map(|(tenant, (share, kernels))| Program::busy(tenant, qos(share, Force), kernels))
            .collect();
        for (outcome, (share, _)) in simulate(&programs, 5000, seed.into()).iter().zip(&tenants) {
            let got = outcome.percent(1000, 5000);
            prop_assert!((got - f64::from(*share)).abs() <= 2.0, "{got:.1} for {share}");
        }
    }

    #[test]
    fn spare_time_is_split_evenly(a in (1..=50u8, heavy_step()), b in (0..=50u8, heavy_step()), seed: u32) {
        let expected = f64::from(a.0) + f64::from(100 - a.0 - b.0) / 2.0;
        let programs = [Program::busy(0, qos(a.0, Burst), a.1), Program::busy(1, qos(b.0, Burst), b.1)];
        let outcomes = simulate(&programs, 5000, seed.into());
        let (first, second) = (outcomes[0].percent(1000, 5000), outcomes[1].percent(1000, 5000));
        prop_assert!((first - expected).abs() <= 5.0 && first + second >= 93.0, "{first:.1} for {expected:.1}, {second:.1}");
    }
}

#[test]
fn without_the_pacer_the_card_slices_evenly() {
    assert_shares(&[0, 1].map(|tenant| Program::busy(tenant, None, products())), 0, &[45.0, 45.0], 1.0);
}

fn side_by_side(shares: &[u8], policy: Policy) -> Vec<Program> {
    let program = |(tenant, &share)| Program::busy(tenant, qos(share, policy), products());
    shares.iter().enumerate().map(program).collect()
}

#[test]
fn shares_that_fill_the_card_are_met() {
    for shares in [&[25, 75][..], &[50, 50], &[10, 90], &[20, 30, 50]] {
        let expected: Vec<_> = shares.iter().copied().map(f64::from).collect();
        for policy in [Force, Burst] {
            assert_shares(&side_by_side(shares, policy), 1000, &expected, 2.0);
        }
    }
}

#[test]
fn on_an_overbooked_card_each_loses_in_proportion() {
    assert_shares(&side_by_side(&[40, 80], Force), 10_000, &[33.0, 66.0], 2.0);
}

#[test]
fn a_cap_holds_where_one_kernel_has_unlike_costs() {
    let kernels = [vec![6 * MILLISECOND; 3], vec![500 * MICROSECOND; 8]].concat();
    for pause in [None, Some(0), Some(4 * MILLISECOND)] {
        let program =
            Program { functions: Some(1), pause, ..Program::busy(0, qos(60, Force), kernels.clone()) };
        // Part of each pause is charged as a break.
        let with_breaks = if pause > Some(0) { 58.0 } else { 60.0 };
        assert_shares(&[program], 1000, &[with_breaks], 2.0);
    }
}

#[test]
fn a_short_break_between_steps_counts_as_the_tenants_time() {
    let percent = |qos| {
        let program = Program { pause: Some(MILLISECOND), ..Program::busy(0, qos, products()) };
        simulate(&[program], 9000, 1)[0].percent(1000, 9000)
    };
    let speed = 100.0 * percent(qos(80, Force)) / percent(None);
    assert!((speed - 80.0).abs() <= 1.0, "{speed:.1}");
}

#[test]
fn the_pacer_looks_fewer_than_150_times_a_second() {
    let light = inference(0, qos(40, Force), 15 * MILLISECOND);
    let heavy = Program::busy(1, qos(60, Burst), training());
    for programs in [side_by_side(&[90], Force), side_by_side(&[25, 75], Force), vec![light, heavy]] {
        for outcome in simulate(&programs, 4000, 1) {
            assert!((4..4 * 150).contains(&outcome.looks), "{} for {:?}", outcome.looks / 4, programs[0].qos);
        }
    }
}

#[test]
fn the_processes_of_a_container_share_one_cap() {
    let outcomes =
        simulate(&[0, 0, 0].map(|tenant| Program::busy(tenant, qos(30, Force), products())), 5000, 1);
    let total: f64 = outcomes.iter().map(|outcome| outcome.percent_with_switching(1000, 5000)).sum();
    assert!((total - 30.0).abs() <= 2.0, "{total:.1}");
}

/// What the first `count` programs get together, and what the rest get.
fn totals(programs: &[Program], count: usize) -> (f64, f64) {
    let got: Vec<_> = simulate(programs, 9000, 1).iter().map(|outcome| outcome.percent(3000, 9000)).collect();
    (got[..count].iter().sum(), got[count..].iter().sum())
}

/// The time that the card spends on one tenant, in running its processes and in switching to them.
fn occupied_by(tenant: usize, programs: &[Program]) -> f64 {
    let outcomes = simulate(programs, 9000, 1);
    let own = outcomes.iter().zip(programs).filter(|(_, program)| program.tenant == tenant);
    own.map(|(outcome, _)| outcome.percent_with_switching(3000, 9000)).sum()
}

#[test]
fn the_processes_of_a_container_share_one_cap_and_pay_for_their_own_switching() {
    for kernels in [products(), vec![40 * MILLISECOND]] {
        let mut programs = vec![Program::busy(0, qos(40, Force), kernels); 3];
        programs.push(Program::busy(1, qos(40, Force), products()));
        let (own, neighbour) = totals(&programs, 3);
        assert!((35.0..=42.0).contains(&own) && (neighbour - 40.0).abs() <= 2.0, "{own:.1} {neighbour:.1}");
        let occupied = occupied_by(0, &programs);
        assert!((occupied - 40.0).abs() <= 2.0, "{occupied:.1}");
    }
}

#[test]
fn many_light_processes_do_not_escape_their_cap() {
    let busy = Program::busy(0, qos(70, Force), vec![20 * MICROSECOND; 100]);
    let programs = vec![Program { pause: None, launch_gap: 100 * MICROSECOND, ..busy }; 8];
    let (got, occupied) = (totals(&programs, 8).0, occupied_by(0, &programs));
    // The share pays for switching too, which is all that the work may fall short by.
    assert!((occupied - 70.0).abs() <= 2.0 && got >= 55.0, "{occupied:.1}, of which work {got:.1}");
}

#[test]
fn an_idle_process_costs_its_container_nothing() {
    let mut programs = side_by_side(&[40, 80], Force);
    programs.push(Program { pause: Some(100 * SECOND), ..programs[1].clone() });
    assert_shares(&programs, 10_000, &[33.0, 66.0, 0.0], 2.0);
}

#[test]
fn a_program_that_often_waits_for_its_host_gets_its_whole_share() {
    let kernels = [vec![10 * MILLISECOND], vec![40 * MICROSECOND; 400]].concat();
    let program = Program { launch_gap: 100 * MICROSECOND, ..Program::busy(0, qos(30, Force), kernels) };
    assert_shares(&[program], 2000, &[30.0], 3.0);
}

#[test]
fn long_kernels_queued_far_ahead_are_capped() {
    let program = Program { pause: None, ..Program::busy(0, qos(25, Force), vec![300 * MILLISECOND]) };
    let got = simulate(&[program], 26_400, 1)[0].percent(2400, 26_400);
    assert!((got - 25.0).abs() <= 2.0, "{got:.1}");
}

#[test]
fn the_charge_is_the_time_used() {
    let [outcome] = &simulate(&[inference(0, qos(90, Force), 0)], 8000, 1)[..] else { unreachable!() };
    let [heavy] = &simulate(&[Program::busy(0, qos(40, Force), training())], 8000, 1)[..] else {
        unreachable!()
    };
    assert!((heavy.charged as f64 / 8e7 - heavy.percent(0, 8000)).abs() < 1.0);
    assert!((outcome.charged as f64 / 8e7 - outcome.percent(0, 8000)).abs() < 3.0);
}

#[test]
fn a_borrower_alone_gets_the_card() {
    for kernels in [products(), training(), vec![40 * MILLISECOND]] {
        assert_shares(&[Program::busy(0, qos(10, Burst), kernels)], 500, &[100.0], 1.5);
    }
}

#[test]
fn a_waking_neighbour_gets_its_share_within_200_ms() {
    let waker = Program { starts: SECOND, ..Program::busy(1, qos(75, Burst), products()) };
    let outcomes = simulate(&[Program::busy(0, qos(25, Burst), products()), waker], 1400, 1);
    assert!(outcomes[1].percent(1200, 1400) >= 70.0, "{:.1}", outcomes[1].percent(1200, 1400));
}

#[test]
fn each_gets_its_share_and_an_even_part_of_the_rest() {
    for (shares, expected) in [
        (&[10, 0][..], &[55.0, 45.0][..]),
        (&[25, 0], &[62.5, 37.5]),
        (&[60, 0], &[80.0, 20.0]),
        (&[10, 50], &[30.0, 70.0]),
        (&[40, 0, 0], &[60.0, 20.0, 20.0]),
    ] {
        assert_shares(&side_by_side(shares, Burst), 1000, expected, 2.0);
    }
}

#[test]
fn spare_time_goes_only_to_those_who_want_it() {
    let mut programs = side_by_side(&[10, 0, 20, 30], Burst);
    programs[2].qos = qos(20, Force);
    programs[3].pause = Some(100 * SECOND);
    assert_shares(&programs, 2000, &[45.0, 35.0, 20.0, 0.0], 2.0);
}

#[test]
fn booking_more_never_gets_less() {
    for (neighbour, shares) in [(0, &[0, 1, 10, 25, 50, 75, 90, 100][..]), (30, &[0, 10, 25, 50, 70])] {
        let got =
            |&share| simulate(&side_by_side(&[share, neighbour], Burst), 5000, 1)[0].percent(1000, 5000);
        let got: Vec<_> = shares.iter().map(got).collect();
        assert!(got.is_sorted(), "beside {neighbour}: {got:.1?}");
    }
}

#[test]
fn high_priority_gets_at_most_twice_the_spare_time_and_its_share_more() {
    for (shares, expected) in
        [([1, 30], [36.0, 64.0]), ([0, 30], [35.0, 65.0]), ([10, 0], [60.0, 40.0]), ([40, 0], [80.0, 20.0])]
    {
        let mut programs = side_by_side(&shares, Burst);
        programs[0].qos = high(programs[0].qos);
        assert_shares(&programs, 1000, &expected, 2.0);
    }
}

#[test]
fn a_light_tenant_takes_no_more_than_its_share_from_a_neighbour_by_high_priority() {
    for (share, neighbour) in [(1, 30), (10, 30), (40, 0)] {
        let left_by = |light| {
            totals(&[inference(0, light, 0), Program::busy(1, qos(neighbour, Burst), products())], 1).1
        };
        let (by_low, by_high) = (left_by(qos(share, Burst)), left_by(high(qos(share, Burst))));
        assert!(by_high >= (by_low - f64::from(share) - 2.0).max(20.0), "{share}: {by_low:.1} {by_high:.1}");
    }
}

#[test]
fn high_priority_borrows_first_where_the_operator_allows_it() {
    let mut programs = side_by_side(&[20, 30], Burst);
    programs[0].qos = programs[0].qos.map(|qos| Qos { spare_first: true, ..qos });
    assert_shares(&programs, 1000, &[45.0, 55.0], 2.0);
    programs[0].qos = high(programs[0].qos);
    assert_shares(&programs, 1000, &[69.0, 30.0], 2.5);
}

#[test]
fn no_share_gets_what_a_cap_leaves_and_never_starves() {
    assert_shares(&side_by_side(&[60, 0], Force), 1000, &[60.0, 38.0], 2.0);
    for policy in [Force, Burst] {
        let (booked, left) = totals(&side_by_side(&[100, 0], policy), 1);
        assert!(booked >= 96.0 && (0.5..3.0).contains(&left), "{booked:.1} {left:.1}");
    }
}

#[test]
fn a_light_tenant_with_no_share_is_served_beside_a_heavy_one() {
    for pause in [0, 15 * MILLISECOND] {
        let steps = |light, heavy| {
            let programs = [inference(0, light, pause), Program::busy(1, heavy, products())];
            simulate(&programs, 6000, 1)[0].steps.len()
        };
        let (paced, plain) = (steps(qos(0, Burst), qos(25, Burst)), steps(None, None));
        assert!(paced * 100 >= plain * 90, "{paced} for {plain}");
    }
}

#[test]
fn a_tenant_that_is_not_paced_is_measured_and_not_slowed() {
    for qos in [qos(100, Force), qos(100, Burst), qos(0, Force), qos(30, Disable)] {
        let resting = Program { pause: Some(20 * MILLISECOND), ..Program::busy(0, qos, products()) };
        for program in [Program::busy(0, qos, training()), resting, inference(0, qos, 0)] {
            let native = simulate(&[Program { qos: None, ..program.clone() }], 8000, 1)[0].percent(0, 8000);
            let [outcome] = &simulate(&[program], 8000, 1)[..] else { unreachable!() };
            let (charged, got) = (outcome.charged as f64 / 8e7, outcome.percent(0, 8000));
            assert!((charged - got).abs() < 3.0 && got > native - 0.5, "{qos:?}: {charged:.1} {got:.1}");
        }
    }
}

#[test]
fn tenants_that_are_not_paced_split_the_charge() {
    for outcome in simulate(&side_by_side(&[10, 60], Disable), 4000, 1) {
        let (charged, got) = (outcome.charged as f64 / 4e7, outcome.percent(0, 4000));
        assert!((charged - 50.0).abs() < 3.0 && (got - 45.0).abs() < 1.0, "{charged:.1} {got:.1}");
    }
}

#[test]
fn a_frozen_neighbour_holds_nobody_for_100_ms() {
    for frozen_ms in (1000..1100).step_by(10) {
        let frozen =
            Program { frozen_from: frozen_ms * MILLISECOND, ..Program::busy(0, qos(70, Burst), products()) };
        let outcomes = simulate(&[frozen, Program::busy(1, qos(30, Burst), products())], 1300, 1);
        assert!(outcomes[1].percent(frozen_ms as usize + 100, 1300) > 97.0);
    }
}

#[test]
fn a_light_tenant_is_not_slowed() {
    for pause in [0, 15 * MILLISECOND] {
        let steps = |qos| simulate(&[inference(0, qos, pause)], 3000, 1)[0].steps.len();
        assert!(steps(qos(40, Force)) * 100 >= steps(None) * 97);
    }
}

#[test]
fn a_light_tenant_waits_no_longer_than_under_time_slicing() {
    for (policy, pause) in [(Force, 15 * MILLISECOND), (Burst, 15 * MILLISECOND), (Burst, 0)] {
        let slowest = |light, heavy| {
            simulate(&[inference(0, light, pause), Program::busy(1, heavy, products())], 6000, 1)[0]
                .slowest_percentile(SECOND)
        };
        let plain = slowest(None, None);
        let paced = slowest(qos(40, policy), qos(60, policy));
        let favoured = slowest(high(qos(40, policy)), qos(60, policy));
        assert!(paced.max(favoured) <= plain + SWITCH, "{plain} {paced} {favoured}");
        if policy == Burst && pause > 0 {
            assert!(favoured < plain * 9 / 10, "{plain} {favoured}");
        }
    }
}

#[test]
fn high_priority_shortens_a_request_or_costs_the_neighbour_nothing() {
    for (length, can_be_helped) in [(1, false), (2, false), (5, true), (10, true)] {
        let [(low_p99, left_by_low), (high_p99, left_by_high)] =
            [qos(40, Burst), high(qos(40, Burst))].map(|own| {
                let request = vec![length * MILLISECOND];
                let light =
                    Program { pause: Some(3 * length * MILLISECOND), ..Program::busy(0, own, request) };
                let outcomes = simulate(&[light, Program::busy(1, qos(60, Burst), training())], 6000, 1);
                (outcomes[0].slowest_percentile(SECOND), outcomes[1].percent(1000, 6000))
            });
        if can_be_helped {
            assert!(high_p99 < low_p99 * 9 / 10, "{length} ms: {low_p99} {high_p99}");
        } else {
            assert!(left_by_high > left_by_low - 0.5, "{length} ms: {left_by_low:.1} {left_by_high:.1}");
        }
    }
}
