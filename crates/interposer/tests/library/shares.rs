//! Shares on the simulated card. The bounds are loose, since a busy machine starves these programs:
//! the pacer's own tests hold it to two points in simulated time.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::machine::{CARD, Machine, UUID};
use crate::puppet::Puppet;

/// The percent of a card that each process gets over a second.
pub fn shares<const N: usize>(machine: &Machine, card: usize, puppets: [&Puppet; N]) -> [u64; N] {
    let read = || {
        let processes = machine.rig.processes(card);
        puppets.map(|puppet| {
            processes.iter().find(|process| process.pid == Some(puppet.pid())).unwrap().gpu_time
        })
    };
    let (began, before) = (Instant::now(), read());
    thread::sleep(Duration::from_secs(1));
    let (after, elapsed) = (read(), began.elapsed());
    std::array::from_fn(|at| 100 * (after[at] - before[at]) / elapsed.as_nanos() as u64)
}

/// Waits for a condition on a second's shares to hold three times running, which luck does not bring about.
#[track_caller]
pub fn holds_steadily(what: &str, mut holds_for_a_second: impl FnMut() -> bool) {
    let mut seconds = Vec::new();
    while !seconds.ends_with(&[true; 3]) {
        assert!(seconds.len() < 30, "never for three seconds: {what}: {seconds:?}");
        seconds.push(holds_for_a_second());
    }
}

fn burner(machine: &Machine, container: &str, settings: &str, way: &str) -> Puppet {
    let mut puppet = machine.start(container, settings);
    puppet.must(&format!("burn {way} 5000"));
    puppet
}

#[test]
#[ignore = "needs `make test-crates`"]
fn every_way_to_launch_gets_the_same_share() {
    for way in ["plain", "in_step", "legacy", "ex", "cooperative", "per_thread", "graph", "new_streams"] {
        let machine = Machine::new(CARD);
        let puppet = burner(&machine, "a", "SM_LIMIT=25", way);
        holds_steadily(way, || (18..=32).contains(&shares(&machine, 0, [&puppet])[0]));
        let record = machine.record("a");
        assert!(record.gpu_nanos > 0 && record.waited_nanos > record.gpu_nanos / 2, "{way}: {record:?}");
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn every_way_to_copy_or_fill_on_the_card_keeps_the_cap() {
    let ways =
        "plain async unified unified_async ptds ptsz rows layers batch batch_3d fill fill_words fill_2d";
    for way in ways.split(' ') {
        let machine = Machine::new(CARD);
        let mut puppet = machine.start("a", "SM_LIMIT=35");
        puppet.must(&format!("copy {way}"));
        holds_steadily(way, || (20..=42).contains(&shares(&machine, 0, [&puppet])[0]));
        let record = machine.record("a");
        assert!(record.gpu_nanos > 0 && record.waited_nanos > record.gpu_nanos / 2, "{way}: {record:?}");
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn copies_to_and_from_the_host_pass_a_closed_gate() {
    let machine = Machine::new(CARD);
    let mut puppet = machine.start("a", "SM_LIMIT=1");
    puppet.must("take plain 2");
    // At this share, a kernel of two seconds closes the gate for longer than a test waits for an answer.
    puppet.must("spin 2000000");
    puppet.must("synchronize");
    assert_eq!(puppet.must("round_trip 77")[..2], [77, 77]);
    assert_eq!(machine.record("a").waited_nanos, 0);
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_slice_that_is_not_paced_records_its_time() {
    for (settings, way) in [
        ("SM_LIMIT=100", "plain"),
        ("SM_LIMIT=100 GPU_CORE_UTILIZATION_POLICY=burst", "in_step"),
        ("MEMORY_LIMIT=1g", "per_thread"),
        ("SM_LIMIT=20 GPU_CORE_UTILIZATION_POLICY=disable", "graph"),
        ("SM_LIMIT=20 ALIQUOT_MODE=observe", "legacy"),
    ] {
        let machine = Machine::new(CARD);
        let puppet = burner(&machine, "a", settings, way);
        holds_steadily(settings, || {
            let before = machine.record("a").gpu_nanos;
            let [got] = shares(&machine, 0, [&puppet]);
            got > 85 && got.abs_diff((machine.record("a").gpu_nanos - before) / 10_000_000) <= 10
        });
        assert!(machine.record("a").waited_nanos < 200_000_000, "{settings}");
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn unpaced_work_is_recorded_until_it_ends_and_no_longer() {
    let machine = Machine::new(CARD);
    let mut puppet = machine.start("a", "SM_LIMIT=20 GPU_CORE_UTILIZATION_POLICY=disable");
    for command in ["spin 1", "spin 1000000", "synchronize"] {
        puppet.must(command);
    }
    thread::sleep(Duration::from_secs(1));
    let milliseconds = machine.record("a").gpu_nanos / 1_000_000;
    assert!((500..=1100).contains(&milliseconds), "{milliseconds}");
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_crowd_of_streams_is_not_taken_for_a_deadlock() {
    let machine = Machine::new(CARD);
    let puppet = burner(&machine, "a", "SM_LIMIT=25", "new_streams");
    let seconds = [0; 6].map(|_| shares(&machine, 0, [&puppet])[0]);
    assert!((6 * 15..=6 * 35).contains(&seconds.iter().sum::<u64>()), "{seconds:?}");
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_containers_processes_and_threads_share_one_cap() {
    let machine = Machine::new(CARD);
    let mut puppets = [0; 3].map(|_| burner(&machine, "a", "SM_LIMIT=30", "plain"));
    puppets[0].must("burn in_step 2000");
    holds_steadily("30 in all", || {
        (22..=38).contains(&shares(&machine, 0, puppets.each_ref()).iter().sum::<u64>())
    });
    assert!(puppets.into_iter().all(Puppet::exits_cleanly));
}

#[test]
#[ignore = "needs `make test-crates`"]
fn idle_time_is_lent_and_taken_back() {
    let machine = Machine::new(CARD);
    let small = burner(&machine, "a", "SM_LIMIT=20 GPU_CORE_UTILIZATION_POLICY=burst", "plain");
    holds_steadily("all of it", || shares(&machine, 0, [&small])[0] > 85);
    let large = burner(&machine, "b", "SM_LIMIT=80 GPU_CORE_UTILIZATION_POLICY=burst", "plain");
    holds_steadily("20 and 80", || matches!(shares(&machine, 0, [&small, &large]), [12..=28, 68..=100]));
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_tenant_with_no_share_gets_what_is_left() {
    let machine = Machine::new(CARD);
    let unbooked = burner(&machine, "a", "MEMORY_LIMIT=1g", "in_step");
    let booked = burner(&machine, "b", "SM_LIMIT=75", "plain");
    holds_steadily("25 and 75", || matches!(shares(&machine, 0, [&unbooked, &booked]), [10..=32, 66..=82]));
}

#[test]
#[ignore = "needs `make test-crates`"]
fn spare_time_is_split_evenly_unless_a_tenant_may_take_it_first() {
    for (settings, least, most) in [
        ("SM_LIMIT=10", 48, 60),
        ("SM_LIMIT=1 CUDA_TASK_PRIORITY=0", 45, 57),
        ("SM_LIMIT=1 CUDA_TASK_PRIORITY=0 ALIQUOT_SPARE=first", 90, 100),
        ("SM_LIMIT=100", 90, 100),
    ] {
        let machine = Machine::new(CARD);
        let unbooked = burner(&machine, "a", "GPU_CORE_UTILIZATION_POLICY=burst", "in_step");
        let booked =
            burner(&machine, "b", &format!("{settings} GPU_CORE_UTILIZATION_POLICY=burst"), "in_step");
        holds_steadily(settings, || {
            let [left, got] = shares(&machine, 0, [&unbooked, &booked]);
            (least..=most).contains(&got) && left + got >= 90
        });
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_neighbour_that_stops_dies_or_scribbles_holds_up_nobody() {
    let machine = Machine::new(CARD);
    let own = burner(&machine, "a", "SM_LIMIT=10 GPU_CORE_UTILIZATION_POLICY=burst", "plain");
    for signal in [libc::SIGSTOP, libc::SIGKILL] {
        let neighbour = burner(&machine, "b", "SM_LIMIT=90", "plain");
        holds_steadily("it has the card", || shares(&machine, 0, [&own])[0] < 30);
        neighbour.signal(signal);
        holds_steadily("the card is back", || shares(&machine, 0, [&own])[0] > 85);
    }
    let page = machine.rig.dir().join(format!("aliquot-{UUID}.tenants"));
    for scribble in [vec![0xff; 1 << 20], vec![], vec![1; 100]] {
        fs::write(&page, scribble).unwrap();
        holds_steadily("it goes on", || shares(&machine, 0, [&own])[0] > 85);
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn capture_is_neither_charged_nor_invalidated() {
    let machine = Machine::new(CARD);
    let mut puppet = machine.start("a", "SM_LIMIT=10 MEMORY_LIMIT=1g");
    for mode in 0..3 {
        assert_eq!(puppet.must(&format!("capture {mode}"))[0], 101);
    }
    // The captures take 300 ms and more.
    assert!(machine.record("a").gpu_nanos < 200_000_000);
    puppet.must("burn plain 1000");
    for mode in 0..3 {
        assert_eq!(puppet.must(&format!("capture {mode}"))[0], 101);
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn kernels_that_wait_for_a_later_launch_do_not_deadlock() {
    let machine = Machine::new(CARD);
    let [mut waiter, mut other] = [0; 2].map(|_| machine.start("a", "SM_LIMIT=20"));
    for command in ["take plain 2", "share handle", "launch wait 1"] {
        waiter.must(command);
    }
    other.must("open handle");
    for value in [1, 2] {
        // By now the waiting kernel has used up the share, and the gate is closed.
        thread::sleep(Duration::from_millis(200));
        (if value == 1 { &mut waiter } else { &mut other }).must(&format!("launch store {value}"));
        waiter.must("synchronize");
        waiter.must(&format!("launch wait {}", value + 1));
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn one_cards_debt_does_not_stall_another() {
    let machine = Machine::new(&CARD.repeat(2));
    let mut puppet = machine.start("a", "SM_LIMIT_0=5 SM_LIMIT_1=80");
    for command in ["burn plain 200000", "start 1", "burn plain 5000"] {
        puppet.must(command);
    }
    holds_steadily("80 of the second", || (70..=88).contains(&shares(&machine, 1, [&puppet])[0]));
}
