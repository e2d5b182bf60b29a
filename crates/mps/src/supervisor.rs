//! Keeps one daemon running while it has a client or a lease, and shuts it down after that.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use aliquot_limits::{CardUuid, env};
use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::SIGTERM;

use crate::{Daemon, escape, log};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A daemon that runs and does not answer may have clients, so it is given this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The daemon's folder, which holds a folder `pipes`
    #[arg(long)]
    pub folder: PathBuf,
    /// NVIDIA's control program
    #[arg(long)]
    pub control: PathBuf,
    /// How long the daemon stays with no client and no lease
    #[arg(long)]
    pub linger_seconds: u64,
    /// Run on the node, outside this container, and serve this card to pods of any UID
    #[arg(long, value_name = "UUID")]
    pub node_card: Option<CardUuid>,
    /// The folder of the driver's libraries, if the loader may not know it
    #[arg(long)]
    pub libraries: Option<PathBuf>,
}

impl Options {
    /// The command that runs [`supervise`] in a new process. What it prints goes to the daemon's log.
    pub fn command(&self, daemon: &Daemon) -> anyhow::Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("aliquot");
        command.arg("supervise-mps").arg("--folder").arg(&self.folder).arg("--control").arg(&self.control);
        command.arg(format!("--linger-seconds={}", self.linger_seconds));
        command.args(self.node_card.map(|card| format!("--node-card={card}")));
        if let Some(libraries) = &self.libraries {
            command.arg("--libraries").arg(libraries);
        }
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(open_log(daemon)?);
        Ok(command)
    }
}

/// Returns at once if the daemon has a supervisor already.
pub fn supervise(options: &Options) -> anyhow::Result<()> {
    // Ctrl-C at a terminal is for the program that was started there.
    rustix::process::setsid().context("cannot start a session")?;
    close_inherited_files().context("cannot close inherited files")?;
    // It would leave the daemon behind. So it stays while that has clients, but starts no other.
    let is_stopping = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, is_stopping.clone()).context("cannot handle SIGTERM")?;
    if options.node_card.is_some() {
        escape::to_node()?;
    }
    let daemon = Daemon { folder: options.folder.clone(), control: options.control.clone() };
    let (claim, lease, log) =
        (daemon.open_lock("supervisor")?, daemon.open_lock("lease")?, open_log(&daemon)?);
    // Whoever asks whether there is a supervisor holds the lock for a moment.
    if claim.try_lock().is_err() {
        thread::sleep(LOOK_EVERY);
        if claim.try_lock().is_err() {
            return Ok(());
        }
    }
    let (mut child, mut wanted_at) = (None, Instant::now());
    loop {
        // One that answers and is no child was left by a supervisor that was killed.
        if !is_running(&mut child) && daemon.servers().is_err() {
            if is_stopping.load(Relaxed) {
                return Ok(());
            }
            child = Some(start(options, &daemon, &log)?);
        }
        thread::sleep(LOOK_EVERY);
        if claim.metadata()?.nlink() == 0 {
            // Nobody can reach a daemon whose folder was deleted, and a new folder there has another.
            return kill(child);
        }
        if log.metadata()?.len() > log::LARGEST {
            log.set_len(0)?;
        }
        if lease.try_lock().is_err() {
            wanted_at = Instant::now();
            continue;
        }
        let servers = daemon.servers();
        let is_silent = servers.is_err() && is_running(&mut child) && wanted_at.elapsed() < LONGEST_SILENCE;
        if servers.iter().flatten().any(|server| !server.clients.is_empty()) {
            wanted_at = Instant::now();
        } else if !is_silent && wanted_at.elapsed().as_secs() >= options.linger_seconds {
            break;
        }
        lease.unlock()?;
    }
    match (daemon.quit(), child) {
        (Ok(()), Some(mut child)) => drop(child.wait()?),
        (_, child) => kill(child)?,
    }
    // Before the lease, so that whoever waits for that starts a new supervisor.
    Ok(claim.unlock()?)
}

/// Otherwise a lock or a pipe of whoever came first would be held for as long as anybody uses the daemon.
#[allow(unsafe_code)]
fn close_inherited_files() -> io::Result<()> {
    let names =
        fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let files = names.iter().filter_map(|name| name.to_str()?.parse::<RawFd>().ok());
    for file in files.filter(|&file| file > libc::STDERR_FILENO) {
        // SAFETY: neither takes a pointer. Rust opens all its files with FD_CLOEXEC, so nothing here owns this one.
        unsafe {
            if libc::fcntl(file, libc::F_GETFD) == 0 {
                libc::close(file);
            }
        }
    }
    Ok(())
}

fn open_log(daemon: &Daemon) -> anyhow::Result<File> {
    let path = daemon.log_path();
    File::options().append(true).create(true).open(&path).with_context(|| format!("cannot open {path:?}"))
}

fn is_running(child: &mut Option<Child>) -> bool {
    child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
}

fn start(options: &Options, daemon: &Daemon, log: &File) -> anyhow::Result<Child> {
    let mut command = Command::new(&daemon.control);
    // The choices of whichever program came first must not bind those that join later.
    for (name, _) in std::env::vars_os() {
        if name == VISIBLE_DEVICES || name.as_encoded_bytes().starts_with(b"CUDA_MPS_") {
            command.env_remove(name);
        }
    }
    command.arg("-f").env(env::MPS_PIPES, daemon.pipes()).env("CUDA_MPS_LOG_DIRECTORY", &daemon.folder);
    if let Some(card) = options.node_card {
        command.arg("-M").env(VISIBLE_DEVICES, card.to_string());
    }
    if let Some(libraries) = &options.libraries {
        // The folder may hold a driver container's own libc, which the node's loader cannot use.
        command.env("LD_LIBRARY_PATH", link_driver(libraries, &daemon.folder.join("libraries"))?);
    }
    // A group of its own, by which its server can be killed with it.
    let spawned = command.process_group(0).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn();
    spawned.with_context(|| format!("cannot run {:?}", daemon.control))
}

/// Fills a folder with links to NVIDIA's libraries alone.
fn link_driver<'a>(libraries: &Path, links: &'a Path) -> anyhow::Result<&'a Path> {
    let _ = fs::remove_dir_all(links);
    fs::create_dir(links)?;
    for entry in fs::read_dir(libraries).with_context(|| format!("cannot read {libraries:?}"))? {
        let name = entry?.file_name();
        if ["libcuda", "libnvidia-"].iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        {
            symlink(libraries.join(&name), links.join(name))?;
        }
    }
    Ok(links)
}

/// Kills the daemon and its server.
fn kill(mut child: Option<Child>) -> anyhow::Result<()> {
    if let (true, Some(mut child)) = (is_running(&mut child), child) {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
    }
    Ok(())
}
