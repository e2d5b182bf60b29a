//! The commands that need no cluster, run as a user runs them.

mod mistakes;
mod plugin;
mod report;
mod run;

use std::process::{Command, Output};

const ALIQUOT: &str = env!("CARGO_BIN_EXE_aliquot");

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The exit code and standard error.
fn failure_of(command: &mut Command) -> (Option<i32>, String) {
    let Output { status, stderr, .. } = command.output().unwrap();
    (status.code(), String::from_utf8(stderr).unwrap())
}
