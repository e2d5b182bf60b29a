//! Shares rest on what each kernel has been timed to take alone.

use super::*;

/// Kernels that split the card evenly with others of their kind.
fn even(tenant: usize, share: u8, kernels: Vec<Nanos>) -> Program {
    let overlap = Some(Overlap { fills: 1.0, pull: 1.0 });
    Program { kernels, overlap, ..program(Long, tenant, qos(share, Burst)) }
}

/// They start slowly, so their first timings are wrong, and they are all due for a check at the same time.
#[test]
fn checks_of_timings_cost_copies_little_in_any_3_s() {
    for (model, seed) in [Graph, Training].into_iter().flat_map(|model| [(model, 1), (model, 2)]) {
        let copies = |qos| {
            let copy = |tenant| Program { at_first: Some((SECOND, 1.2)), ..program(model, tenant, qos) };
            simulate(&Vec::from_iter((0..4).map(copy)), 30_000, seed)
        };
        let total = |outcomes: &[Outcome], from| -> f64 {
            outcomes.iter().map(|outcome| outcome.percent(from, from + 3000)).sum()
        };
        let (shared, free) = (copies(qos(25, Burst)), copies(None));
        for from in (1000..27_000).step_by(500) {
            let part = total(&shared, from) / total(&free, from);
            assert!(part >= 0.97, "{model:?} from {from} ms: {part:.3}");
        }
    }
}

/// Kernels are often first timed while the program warms up, and programs change their sizes.
#[test]
fn shares_are_right_again_after_a_change_in_what_kernels_take() {
    for tenants in
        [[(Graph, 25), (Products, 75)], [(Small, 30), (Training, 70)], [(Training, 40), (Products, 60)]]
    {
        for (changing, times) in [(0, 1.15), (0, 2.0), (1, 1.15), (1, 1.4), (0, 0.7), (1, 0.7)] {
            let mut programs = bursting(&tenants);
            programs[changing].at_first = Some((SECOND, times));
            // A tenant that overrates its progress this much asks for no turn, and waits for its usual check.
            let from = if times < 2.0 { 3000 } else { 14_000 };
            let got = percents(&programs, from, from + 3000, 1);
            assert!(
                have_shares(&got, &tenants),
                "{got:.1?} for {tenants:?}, of which {changing} took {times}"
            );
        }
    }
}

#[test]
fn a_wrong_timing_is_found_for_kernels_that_are_longer_than_a_check() {
    for (milliseconds, seed) in [(20, 1), (20, 2), (44, 1), (44, 2)] {
        let (at_first, resize) = (Some((2 * SECOND, 2.0)), Some((4 * SECOND, 80)));
        let growing = Program { at_first, resize, ..even(0, 20, vec![milliseconds * MILLISECOND]) };
        let got = percents(&[growing, even(1, 20, vec![100 * MILLISECOND])], 25_000, 35_000, seed)[0];
        assert!(got >= 78.0, "kernels of {milliseconds} ms: {got:.1}");
    }
}

/// A process that is alone puts no yield points in its queue, and with no share it does not even list its launches.
#[test]
fn a_newcomer_is_not_timed_beside_work_that_was_queued_before_it_came() {
    for share_of_resident in [20, 0] {
        for comes in (1000..1800).step_by(70) {
            let joins = comes as Nanos * MILLISECOND;
            let newcomer = Program { joins, starts: joins, ..even(0, 20, vec![20 * MILLISECOND]) };
            let resident = even(1, share_of_resident, vec![100 * MILLISECOND; 8]);
            let outcome = &simulate(&[newcomer, resident], 5000, 1)[0];
            let (used, charged) = (outcome.percent(0, 5000) / 100.0 * 5.0, outcome.charged as f64 / 1e9);
            // Until it can be timed, which is up to a step of the resident's, only its turns are charged.
            assert!(
                (used - 0.8..used * 1.03).contains(&charged),
                "beside {share_of_resident} from {comes} ms: charged {charged:.2} s for {used:.2}"
            );
        }
    }
}

#[test]
fn a_kernel_that_never_ends_does_not_keep_the_others_from_running_at_once() {
    for share in [10, 0] {
        let overlap = Some(Overlap { fills: 0.02, pull: 0.02 });
        let persistent =
            Program { kernels: vec![1000 * SECOND], overlap, ..program(Long, 3, qos(share, Burst)) };
        let late =
            |tenant| Program { joins: SECOND, starts: SECOND, ..program(Small, tenant, qos(30, Burst)) };
        let got = percents(&[late(0), late(1), late(2), persistent], 5000, 10_000, 1);
        assert!(got[..3].iter().all(|&got| got >= 50.0), "{got:.1?} beside {share}");
    }
}

#[test]
fn kernels_that_are_about_as_long_as_a_turn_are_charged_in_full() {
    for (microseconds, policy) in [6500, 8000, 12_000].into_iter().flat_map(|us| [(us, Burst), (us, Force)]) {
        let long =
            Program { kernels: vec![microseconds * MICROSECOND; 8], ..program(Products, 0, qos(38, policy)) };
        let outcome = &simulate(&[long, program(Products, 1, qos(62, Burst))], 14_000, 1)[0];
        let (used, charged) = (outcome.percent(0, 14_000), outcome.charged as f64 / 14e7);
        assert!(
            (used - charged).abs() <= 1.5,
            "{microseconds} µs, {policy}: charged {charged:.1} for {used:.1}"
        );
    }
}

#[test]
fn a_cap_is_right_again_after_a_slow_start() {
    for (capped, other) in [(Training, Products), (Products, Training)] {
        let slow = Program { at_first: Some((SECOND, 1.2)), ..program(capped, 0, qos(60, Force)) };
        let got = percents(&[slow, program(other, 1, qos(25, Burst))], 3000, 8000, 1)[0];
        assert!((got - 60.0).abs() <= 3.0, "{capped:?}: {got:.1}");
    }
}
