//! How `aliquot run --sharing concurrent` starts, shares and ends the simulated MPS daemon.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, Signal, kill_process};

use crate::concurrent::{assert_works, command, join, pipes, run, start};
use crate::machine::{CARD, Machine, eventually, provided};
use crate::puppet::{OUT_OF_MEMORY, Puppet};

fn daemon(machine: &Machine) -> Option<Pid> {
    let socket = UnixStream::connect(pipes(machine).join("control")).ok()?;
    Some(socket_peercred(socket).unwrap().pid)
}

fn parent(pid: Pid) -> Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    Pid::from_raw(field.trim().parse().unwrap()).unwrap()
}

/// What a command prints, which must succeed.
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs `make test-crates`"]
fn programs_share_one_daemon_keep_their_limits_and_leave_none_behind() {
    let machine = Machine::new(CARD);
    let mut puppets = ["1Gi", "2Gi"].map(|size| Puppet::new(command(&machine, &format!("--gpumem {size}"))));
    for (puppet, mib) in puppets.iter_mut().zip([1024, 2048]) {
        puppet.must("start 0");
        assert_eq!(puppet.status(&format!("take plain {mib}")), OUT_OF_MEMORY);
        puppet.must("take plain 512");
    }
    assert!(daemon(&machine).is_some());
    assert!(puppets.into_iter().all(Puppet::exits_cleanly));
    eventually("the daemon quits", || daemon(&machine).is_none());
    assert_works(&mut start(&machine, ""));
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_daemon_that_is_slow_to_answer_is_not_taken_to_have_no_clients() {
    let machine = Machine::new(CARD);
    let first = start(&machine, "");
    let mut client = join(&machine, "a", "");
    let daemon = daemon(&machine).unwrap();
    assert!(first.exits_cleanly());
    kill_process(daemon, Signal::STOP).unwrap();
    // Longer than the supervisor waits for an answer.
    thread::sleep(Duration::from_secs(7));
    kill_process(daemon, Signal::CONT).unwrap();
    (0..25).for_each(|_| assert_works(&mut client));
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_supervisor_that_is_asked_to_stop_waits_for_the_programs_and_leaves_no_daemon() {
    let machine = Machine::new(CARD);
    let mut program = start(&machine, "");
    kill_process(parent(daemon(&machine).unwrap()), Signal::TERM).unwrap();
    (0..50).for_each(|_| assert_works(&mut program));
    assert!(program.exits_cleanly());
    eventually("the daemon quits", || daemon(&machine).is_none());
}

#[test]
#[ignore = "needs `make test-crates`"]
fn the_daemon_holds_no_file_of_the_run_that_started_it() {
    let machine = Machine::new(CARD);
    let (lock, first) = (machine.rig.dir().join("lock"), run(&machine, "true"));
    let mut locked = Command::new("flock");
    locked.arg(&lock).arg(first.get_program()).args(first.get_args());
    printed(locked.envs(first.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    let _second = start(&machine, "");
    File::open(lock).unwrap().try_lock().unwrap();
}

#[test]
#[ignore = "needs `make test-crates`"]
fn the_control_program_may_be_in_a_relative_folder_of_path() {
    let machine = Machine::new(CARD);
    printed(run(&machine, "/bin/true").current_dir(provided("ALIQUOT_TEST_DIST")).env("PATH", "sim"));
}

#[test]
#[ignore = "needs `make test-crates`"]
fn mps_gets_the_priority_of_the_flag_or_else_of_the_variable() {
    let machine = Machine::new(CARD);
    for (flag, variable, expected) in [("", "1", "1"), ("", "0", "0"), ("--priority low", "0", "1")] {
        let mut command = run(&machine, &format!("{flag} printenv CUDA_MPS_CLIENT_PRIORITY"));
        assert_eq!(printed(command.env("CUDA_TASK_PRIORITY", variable)).trim(), expected);
    }
}

#[test]
#[ignore = "needs `make test-crates`"]
fn a_time_sliced_run_inside_a_concurrent_one_stays_outside_mps() {
    let machine = Machine::new(CARD);
    for (flags, is_joined) in [(&["--sharing", "time-sliced"][..], false), (&[], true)] {
        let mut nested = run(&machine, "");
        nested.arg(provided("ALIQUOT_TEST_DIST").join("aliquot")).arg("run").args(flags).arg("env");
        assert_eq!(printed(&mut nested).contains("CUDA_MPS_PIPE_DIRECTORY="), is_joined);
    }
}
