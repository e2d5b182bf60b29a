//! Starts or joins the MPS daemon that one user's concurrent programs share.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use aliquot_mps::{CONTROL, Daemon, Options};
use anyhow::{Context, ensure};

/// Long enough for the next command of a script to find the server warm.
const LINGER_SECONDS: u64 = 2;
/// A socket's path has at most 107 bytes, and the daemon's names have up to 32.
const LONGEST_PATH: usize = 75;

pub struct Joined {
    pub pipes: PathBuf,
    _lease: File,
}

pub fn join() -> anyhow::Result<Joined> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::path::absolute(std::env::temp_dir())?.join(format!("aliquot-mps-{user}"));
    // The supervisor runs in another folder, where a relative entry of PATH would mean something else.
    let control = which::which(CONTROL).with_context(|| format!("cannot find {CONTROL} on PATH"))?;
    let control = std::path::absolute(control)?;
    let daemon = Daemon { folder: folder.clone(), control: control.clone() };
    let pipes = daemon.pipes();
    ensure!(
        pipes.as_os_str().len() <= LONGEST_PATH,
        "{pipes:?} is too long for sockets; set a shorter TMPDIR"
    );

    let make = |path| {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.with_context(|| format!("cannot make {path:?}; set TMPDIR"))
    };
    make(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "{folder:?} is not a private folder of yours; delete it, or set TMPDIR"
    );
    make(&pipes)?;

    let lease = daemon.lease()?;
    if !daemon.is_supervised()? {
        let options =
            Options { folder, control, linger_seconds: LINGER_SECONDS, node_card: None, libraries: None };
        // It outlives this process, so nobody here waits for it.
        options.command(&daemon)?.env_remove("LD_PRELOAD").spawn().context("cannot start MPS")?;
    }
    daemon.await_start()?;
    Ok(Joined { pipes, _lease: lease })
}
