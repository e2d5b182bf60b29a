//! `aliquot run`: limits a program without Kubernetes.

mod child;
mod library;
mod mps;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::str::FromStr;

use aliquot_limits::{MIB, Mode, Policy, Priority, Sharing, env, paths};
use aliquot_model::{Memory, parse_percent};
use anyhow::{Context, bail, ensure};
use clap::ValueHint;

/// As `env` and `timeout` report them.
const FAILED_TO_PREPARE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Memory on each card: MiB, a size such as 4Gi, or a percentage such as 25%
    #[arg(long, value_name = "SIZE")]
    gpumem: Option<Memory>,
    /// Share of each card's time, in percent
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    gpucores: Option<u8>,
    /// What the share means: force (a cap, the default), burst (a floor; idle time is lent) or disable
    #[arg(long)]
    policy: Option<Policy>,
    /// high (served first within its share, and lent more spare time) or low (the default)
    #[arg(long)]
    priority: Option<Priority>,
    /// With high priority, take all the spare time that the program wants before others get any
    #[arg(long)]
    spare_first: bool,
    /// enforce (the default), or observe: log what would be refused, and hold nothing back
    #[arg(long)]
    mode: Option<Mode>,
    /// Let the memory be parked in host RAM while another elastic program needs the card
    #[arg(long)]
    elastic: bool,
    /// time-sliced (the default), or concurrent: run beside your other concurrent programs under MPS,
    /// where a fault in one ends the work of all
    #[arg(long)]
    sharing: Option<Sharing>,
    /// The preload library [default: libaliquot.so beside this program, or the one that it carries]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> ExitCode {
    let fail = |error: anyhow::Error| {
        eprintln!("aliquot: {error:#}");
        ExitCode::from(FAILED_TO_PREPARE)
    };
    // First, so that the daemon inherits no held signals.
    let mps = match (options.sharing == Some(Sharing::Concurrent)).then(mps::join).transpose() {
        Ok(joined) => joined,
        Err(error) => return fail(error),
    };
    let signals = child::hold_signals();
    let (mut command, ledger_dir) = match prepare(options) {
        Ok(prepared) => prepared,
        Err(error) => return fail(error),
    };
    if let Some(mps) = &mps {
        let priority = options.priority.or_else(|| inherited(env::PRIORITY)).unwrap_or_default();
        command.env(env::MPS_PIPES, &mps.pipes).env(env::MPS_PRIORITY, priority.to_string());
    } else if options.sharing.is_some() && inherited(env::SHARING) == Some(Sharing::Concurrent) {
        // The program would join the outer run's daemon, with nothing to drain its work when it is stopped.
        command.env_remove(env::MPS_PIPES).env_remove(env::MPS_PRIORITY);
    }
    let ended = child::supervise(&mut command, signals);
    drop(ledger_dir);
    match ended {
        Ok(status) => child::end_as(status),
        Err(error) => {
            eprintln!("aliquot: cannot run {:?}: {error}", command.get_program());
            if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into()
        }
    }
}

/// A setting from the environment. The library reports one that is not valid.
fn inherited<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

fn prepare(options: &Options) -> anyhow::Result<(Command, tempfile::TempDir)> {
    let (program, arguments) = options.command.split_first().context("no command was given")?;
    let mut command = Command::new(program);
    command.args(arguments);

    let memory = options.gpumem.map(memory_mib).transpose()?;
    let settings = [
        (env::MEMORY_LIMIT, memory.map(|mib| format!("{mib}m"))),
        (env::SHARE_LIMIT, options.gpucores.map(|share| share.to_string())),
        (env::POLICY, options.policy.map(|policy| policy.to_string())),
        (env::PRIORITY, options.priority.map(|priority| priority.to_string())),
        (env::SPARE, options.spare_first.then(|| "first".into())),
        (env::MODE, options.mode.map(|mode| mode.to_string())),
        (env::SHARING, options.sharing.map(|sharing| sharing.to_string())),
        (env::MEMORY_KIND, options.elastic.then(|| "elastic".into())),
    ];
    for (name, value) in settings.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        // An inherited limit for one card would win over the flag.
        let for_one_card = |key: &OsString| {
            key.to_str()
                .and_then(|key| key.strip_prefix(name)?.strip_prefix('_')?.parse::<u32>().ok())
                .is_some()
        };
        for key in std::env::vars_os().map(|(key, _)| key).filter(for_one_card) {
            command.env_remove(key);
        }
        command.env(name, value);
    }

    let mut builder = tempfile::Builder::new();
    // Whatever the umask, nobody else may replace the library that is put there.
    builder.prefix("aliquot-run-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755));
    let ledger_dir = builder.tempdir().or_else(|_| builder.tempdir_in("/dev/shm"));
    let ledger_dir = ledger_dir.context("cannot make a folder for the ledger; set TMPDIR")?;
    command.env(env::LEDGER, ledger_dir.path().join(paths::LEDGER_NAME));
    command.env("LD_PRELOAD", library::preload_list(options.library.as_deref(), ledger_dir.path())?);
    Ok((command, ledger_dir))
}

fn memory_mib(memory: Memory) -> anyhow::Result<u64> {
    let percent = match memory {
        Memory::Mib(mib) => return Ok(mib.into()),
        Memory::Percent(percent) => u64::from(percent),
    };
    let node = crate::block_on(aliquot_node::survey())?;
    let Some(first) = node.cards.first() else {
        let why = node.driver_error.unwrap_or("there is no card".into());
        bail!("--gpumem {percent}% needs the card's size: {why}");
    };
    ensure!(
        node.cards.iter().all(|card| card.memory_bytes / MIB == first.memory_bytes / MIB),
        "the cards differ in size, so give --gpumem as a size and not as {percent}%"
    );
    Ok(first.memory_bytes / MIB * percent / 100)
}
