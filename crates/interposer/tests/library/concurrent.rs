//! Programs under `aliquot run --sharing concurrent`, with the simulated MPS daemon.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::machine::{CARD, Machine, eventually, provided};
use crate::puppet::Puppet;

const CONNECTION_FAILED: i64 = 805;
const RPC_FAILURE: i64 = 806;
const SERVER_NOT_READY: i64 = 807;

pub fn command(machine: &Machine, flags: &str) -> Command {
    let mut command = run(machine, flags);
    command.arg(machine.puppet);
    command
}

/// Lacks the program to run.
pub fn run(machine: &Machine, flags: &str) -> Command {
    let dist = provided("ALIQUOT_TEST_DIST");
    let mut command = Command::new(dist.join("aliquot"));
    command.args(["run", "--sharing", "concurrent"]).args(flags.split_whitespace());
    let path = format!("{}:{}", dist.join("sim").display(), env::var("PATH").unwrap());
    command.envs(machine.rig.env()).env("PATH", path);
    command.env("TMPDIR", machine.rig.dir()).env("ALIQUOT_CARDS_DIR", machine.rig.dir());
    command
}

pub fn start(machine: &Machine, flags: &str) -> Puppet {
    let mut puppet = Puppet::new(command(machine, flags));
    puppet.must("start 0");
    puppet
}

/// The pipes of the daemon that `aliquot run` has started.
pub fn pipes(machine: &Machine) -> PathBuf {
    let mut folders =
        fs::read_dir(machine.rig.dir()).unwrap().map(|entry| entry.unwrap().path().join("pipes"));
    folders.find(|path| path.exists()).unwrap()
}

/// Starts a client of that daemon directly, so that it holds no lease.
pub fn join(machine: &Machine, container: &str, settings: &str) -> Puppet {
    let joined = format!("ALIQUOT_SHARING=concurrent CUDA_MPS_PIPE_DIRECTORY={}", pipes(machine).display());
    machine.start(container, &format!("{settings} {joined}"))
}

#[track_caller]
pub fn assert_works(puppet: &mut Puppet) {
    puppet.must("spin 20000");
    puppet.must("synchronize");
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_concurrent_process_never_runs_outside_mps() {
    let machine = Machine::new(CARD);
    let mut puppet = machine.spawn("a", "ALIQUOT_SHARING=concurrent CUDA_MPS_PIPE_DIRECTORY=/nowhere");
    assert_eq!(puppet.status("init"), CONNECTION_FAILED);
    assert_eq!(puppet.status("retain 0"), CONNECTION_FAILED, "though the driver itself has started");
    assert!(puppet.errors().contains("no MPS daemon in /nowhere"), "{}", puppet.errors());

    let output = command(&machine, "").env("PATH", "/nowhere").output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(125) && error.contains("nvidia-cuda-mps-control"), "{error}");
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_busy_program_that_is_stopped_by_a_signal_dies_of_it_and_harms_nobody() {
    let machine = Machine::new(CARD);
    let mut neighbour = start(&machine, "");
    for (signal, flags, has_handler) in [
        (libc::SIGTERM, "", false),
        (libc::SIGHUP, "--gpucores 50", false),
        (libc::SIGINT, "--elastic", false),
        (libc::SIGINT, "--gpucores 30 --policy burst", true),
    ] {
        let mut busy = Puppet::new(command(&machine, flags));
        if has_handler {
            busy.must(&format!("handle {signal}"));
        }
        busy.must("start 0");
        busy.must("spin 400000");
        busy.must("burn stream 500");
        busy.signal(signal);
        assert_eq!(busy.fatal_signal(), Some(signal));
        assert_works(&mut neighbour);
    }
}

/// Python does this at the end of `asyncio.run`, and servers when they stop serving.
#[test]
#[ignore = "needs `make test-crates`"]
fn a_program_that_puts_back_a_signals_old_action_still_harms_nobody() {
    let machine = Machine::new(CARD);
    let mut neighbour = start(&machine, "");
    for (signal, action) in [(libc::SIGTERM, "unhandle"), (libc::SIGINT, "handle")] {
        let mut busy = Puppet::new(command(&machine, ""));
        busy.must(&format!("handle {}", libc::SIGINT));
        busy.must("start 0");
        busy.must(&format!("{action} {signal}"));
        eventually("the action is wrapped again", || busy.must(&format!("is_wrapped {signal}"))[0] == 1);
        busy.must("spin 400000");
        busy.signal(signal);
        assert_eq!(busy.fatal_signal(), Some(signal));
        assert_works(&mut neighbour);
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_program_that_exits_with_work_in_flight_harms_nobody() {
    let machine = Machine::new(CARD);
    let (mut neighbour, mut leaving) = (start(&machine, ""), Puppet::new(command(&machine, "--gpucores 90")));
    leaving.must("exit_slowly");
    leaving.must("start 0");
    leaving.must("spin 700000");
    leaving.must("burn stream 500");
    assert!(leaving.exits_cleanly());
    assert_works(&mut neighbour);
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_forked_child_dies_of_a_signal_as_usual() {
    let machine = Machine::new(CARD);
    let mut parent = start(&machine, "");
    for _ in 0..20 {
        assert_eq!(parent.must(&format!("signal_child {}", libc::SIGTERM))[0], libc::SIGTERM.into());
    }
    assert_works(&mut parent);
}

#[test]
#[ignore = "needs `make test-crates`"]
fn sigkill_in_mid_kernel_ends_the_work_of_concurrent_programs_alone() {
    let machine = Machine::new(CARD);
    let mut time_sliced = machine.start("a", "MEMORY_LIMIT=1g");
    let (mut neighbour, mut killed) = (start(&machine, ""), start(&machine, ""));
    killed.must("spin 60000000");
    killed.signal(libc::SIGKILL);
    eventually("the neighbour fails", || neighbour.status("synchronize") == RPC_FAILURE);
    assert_works(&mut time_sliced);
    let mut refused = Puppet::new(command(&machine, ""));
    assert_eq!(refused.status("init"), SERVER_NOT_READY);
    assert!(refused.errors().contains("must exit first"), "{}", refused.errors());
    drop(neighbour);
    eventually("the server takes clients again", || {
        Puppet::new(command(&machine, "")).status("start 0") == 0
    });
}
