//! Tenants of high priority, and their neighbours.

use super::*;

fn light(tenant: usize, qos: Option<Qos>) -> Program {
    Program { pause: Some(3 * MILLISECOND), ..program(Small, tenant, qos) }
}

#[test]
fn a_neighbour_of_high_priority_does_not_delay_a_waking() {
    let waker = Program { starts: SECOND, ..program(Products, 0, qos(25, Burst)) };
    let got = percents(&[waker, program(Training, 1, high(qos(75, Burst)))], 1200, 2000, 1);
    assert!(got[0] >= 23.0, "{got:.1?}");
}

#[test]
fn urgent_requests_wait_for_one_kernel_and_the_neighbour_keeps_the_rest() {
    let beside_training = |qos_of_light| {
        let outcomes = simulate(&[light(0, qos_of_light), program(Training, 1, qos(60, Burst))], 15_000, 1);
        (outcomes[0].slowest_percentile(SECOND), outcomes[1].percent(1000, 15_000))
    };
    let (slowest, neighbour) = beside_training(high(qos(40, Burst)));
    assert!(slowest <= 1400 * MICROSECOND && neighbour >= 72.0, "{slowest} ns and {neighbour:.1}");
    assert!(beside_training(qos(40, Burst)).0 > 3 * MILLISECOND);
}

#[test]
fn high_priority_takes_nothing_of_a_neighbours_share() {
    for greedy in [program(Products, 0, high(qos(10, Burst))), light(0, high(qos(10, Burst)))] {
        let alone = percents(std::slice::from_ref(&greedy), 0, 1000, 1)[0];
        let got = percents(&[greedy, program(Training, 1, qos(90, Burst))], 1000, 6000, 1);
        assert!(got[0] >= 0.08 * alone && got[1] >= 88.0, "{got:.1?}");
    }
}
