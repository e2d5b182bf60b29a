//! Tenants of high priority, and their neighbours.

use super::*;

#[test]
fn a_neighbour_of_high_priority_does_not_delay_a_waking() {
    let waker = Program { starts: SECOND, ..program(Products, 0, qos(25, Burst)) };
    let got = percents(&[waker, program(Training, 1, high(qos(75, Burst)))], 1200, 2000, 1);
    assert!(got[0] >= 23.0, "{got:.1?}");
}

#[test]
fn urgent_requests_wait_for_one_kernel_and_the_neighbour_keeps_the_rest() {
    let beside_training = |qos_of_light| {
        let outcomes =
            simulate(&[light(3, 0, qos_of_light), program(Training, 1, qos(60, Burst))], 15_000, 1);
        (outcomes[0].slowest_percentile(SECOND), outcomes[1].percent(1000, 15_000))
    };
    let (slowest, neighbour) = beside_training(high(qos(40, Burst)));
    assert!(slowest <= 1400 * MICROSECOND && neighbour >= 72.0, "{slowest} ns and {neighbour:.1}");
    assert!(beside_training(qos(40, Burst)).0 > 3 * MILLISECOND);
}

#[test]
fn high_priority_takes_nothing_of_a_neighbours_share() {
    for greedy in [program(Products, 0, high(qos(10, Burst))), light(3, 0, high(qos(10, Burst)))] {
        let alone = percents(std::slice::from_ref(&greedy), 0, 1000, 1)[0];
        let got = percents(&[greedy, program(Training, 1, qos(90, Burst))], 1000, 6000, 1);
        assert!(got[0] >= 0.08 * alone && got[1] >= 88.0, "{got:.1?}");
    }
}

/// The neighbour's kernel runs on into each request.
#[test]
fn urgent_requests_do_not_lift_a_neighbours_cap() {
    for (capped, share, servers) in
        [(Products, 60, 1), (Products, 30, 1), (Training, 40, 2), (Products, 40, 2)]
    {
        let mut programs = vec![program(capped, 0, qos(share, Force))];
        programs.extend((1..=servers).map(|tenant| light(3, tenant, high(qos(30, Burst)))));
        let got = percents(&programs, 3000, 12_000, 1)[0];
        assert!((got - f64::from(share)).abs() <= 3.0, "{capped:?}: {got:.1} for {share}");
    }
}

#[test]
fn a_wait_for_a_neighbours_kernel_does_not_cost_a_light_tenant_its_urgency() {
    for (pause, share) in [(3, 40), (8, 20), (15, 10)] {
        let programs =
            [light(pause, 0, high(qos(share, Burst))), program(Products, 1, qos(100 - share, Burst))];
        let outcomes = simulate(&programs, 15_000, 1);
        let (slowest, neighbour) =
            (outcomes[0].slowest_percentile(3 * SECOND), outcomes[1].percent(3000, 15_000));
        assert!(
            slowest <= 4 * MILLISECOND && neighbour >= f64::from(98 - share),
            "{slowest} ns and {neighbour:.1}"
        );
    }
}

#[test]
fn busy_tenants_that_all_have_high_priority_get_their_shares() {
    let cases: [&[(Model, u8)]; 3] =
        [&[(Products, 20); 4], &[(Training, 20); 4], &[(Small, 25), (Products, 75)]];
    for (tenants, policy) in cases.into_iter().flat_map(|tenants| [(tenants, Burst), (tenants, Force)]) {
        let start = |(tenant, &(model, share))| program(model, tenant, high(qos(share, policy)));
        let got = percents(&Vec::from_iter(tenants.iter().enumerate().map(start)), 3000, 15_000, 1);
        assert!(have_shares(&got, tenants), "{got:.1?} for {tenants:?} under {policy}");
    }
}
