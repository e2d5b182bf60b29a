//! Shares under the simulated MPS, where the card is split evenly unless somebody gives way. The bounds are loose:
//! the pacer's own tests hold it to two points in simulated time.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use crate::concurrent::{self, assert_works};
use crate::machine::{CARD, Machine, UUID, eventually};
use crate::puppet::Puppet;
use crate::shares::{holds_steadily, shares};

const NO_SEAT: &str = "takes turns with its neighbours";
const BURST: &str = "GPU_CORE_UTILIZATION_POLICY=burst";

/// A machine with a daemon, which an idle client keeps. Tenants are started directly, so that their PIDs are known.
struct Mps {
    _client: Puppet,
    machine: Machine,
}

impl Mps {
    fn new() -> Self {
        Self::on(Machine::new(CARD))
    }

    fn on(machine: Machine) -> Self {
        Self { _client: concurrent::start(&machine, ""), machine }
    }

    fn start(&self, container: &str, settings: &str) -> Puppet {
        concurrent::join(&self.machine, container, settings)
    }

    fn burner(&self, container: &str, settings: &str, way: &str) -> Puppet {
        let mut puppet = self.start(container, settings);
        puppet.must(&format!("burn {way} 5000"));
        puppet
    }

    /// Whether nobody has a request or a turn.
    fn is_free(&self) -> bool {
        fs::read(board_path(&self.machine)).unwrap()[8..24] == [0; 16]
    }

    /// Launches a kernel of 60 ms at high priority after a rest, until the process has the right of way for it.
    fn request(&self, urgent: &mut Puppet) {
        eventually("a request has the card", || {
            urgent.must("synchronize");
            thread::sleep(Duration::from_millis(200));
            urgent.must("spin 60000");
            !self.is_free()
        });
    }
}

fn user(machine: &Machine) -> u32 {
    fs::metadata(machine.rig.dir()).unwrap().uid()
}

fn board_path(machine: &Machine) -> PathBuf {
    machine.rig.dir().join(format!("aliquot-{UUID}.{}.board-1", user(machine)))
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_tenant_that_falls_behind_has_the_others_give_way() {
    for way in ["plain", "in_step", "graph", "per_thread"] {
        let mps = Mps::new();
        let small = mps.burner("a", &format!("SM_LIMIT=20 {BURST}"), way);
        let large = mps.burner("b", &format!("SM_LIMIT=80 {BURST}"), way);
        holds_steadily(way, || {
            let [small, large] = shares(&mps.machine, 0, [&small, &large]);
            small >= 10 && large >= 2 * small
        });
        eventually("somebody has a turn", || !mps.is_free());
        assert!(!small.errors().contains(NO_SEAT), "{}", small.errors());
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_cap_is_on_progress_and_not_on_time_in_flight() {
    let mps = Mps::new();
    let (capped, other) = (mps.burner("a", "SM_LIMIT=35", "plain"), mps.burner("b", BURST, "plain"));
    holds_steadily("35 beside a borrower", || {
        let [capped, other] = shares(&mps.machine, 0, [&capped, &other]);
        (26..=42).contains(&capped) && other >= 45
    });
}

#[test]
#[ignore = "needs `make test-crates`"]
fn an_urgent_request_has_the_card_until_it_ends_or_its_process_stops() {
    let mps = Mps::new();
    let mut neighbour = mps.start("a", &format!("SM_LIMIT=10 {BURST}"));
    let mut urgent = mps.start("b", &format!("SM_LIMIT=90 {BURST} CUDA_TASK_PRIORITY=0"));
    mps.request(&mut urgent);
    urgent.must("synchronize");
    assert!(mps.is_free());

    mps.request(&mut urgent);
    eventually("a request that nobody waits for ends", || mps.is_free());

    mps.request(&mut urgent);
    urgent.signal(libc::SIGSTOP);
    assert_works(&mut neighbour);
    eventually("a stopped process loses the right of way", || mps.is_free());
}

#[test]
#[ignore = "needs `make test-crates`"]
fn yield_points_outlast_a_reset_of_the_context() {
    let mps = Mps::new();
    let mut puppet = mps.start("a", &format!("SM_LIMIT=50 {BURST}"));
    for _ in 0..3 {
        (0..10).for_each(|_| assert_works(&mut puppet));
        puppet.must("reset");
        puppet.must("start 0");
    }
    assert!(!puppet.errors().contains(NO_SEAT), "{}", puppet.errors());
}

#[test]
#[ignore = "needs `make test-crates`"]
fn without_a_board_of_its_own_a_process_says_so_and_keeps_its_share() {
    let machine = Machine::new(CARD);
    let target = machine.rig.dir().join("somebody's file");
    fs::write(&target, "text").unwrap();
    symlink(&target, board_path(&machine)).unwrap();
    let mps = Mps::on(machine);
    let small = mps.burner("a", &format!("SM_LIMIT=20 {BURST}"), "plain");
    let large = mps.burner("b", &format!("SM_LIMIT=80 {BURST}"), "plain");
    holds_steadily("20 beside 80", || {
        let [small, large] = shares(&mps.machine, 0, [&small, &large]);
        small >= 10 && large >= 2 * small
    });
    assert!(small.errors().contains(NO_SEAT), "{}", small.errors());
    assert_eq!(fs::read_to_string(target).unwrap(), "text");
}
