//! One daemon's folder, and the commands that it takes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use aliquot_limits::env;
use anyhow::{Context, anyhow, bail, ensure};

use crate::Log;

/// Terminating a client takes the longest.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Both paths are as the caller reaches them.
#[derive(Clone, Debug)]
pub struct Daemon {
    pub folder: PathBuf,
    pub control: PathBuf,
}

/// The process that holds the card's context for the clients. The daemon starts it for the first one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub pid: u32,
    /// It takes no new client until those that it has have exited.
    pub has_fault: bool,
    pub clients: BTreeSet<u32>,
}

impl Daemon {
    pub fn pipes(&self) -> PathBuf {
        self.folder.join("pipes")
    }

    pub fn log(&self) -> Log {
        Log::at_end_of(self.log_path())
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.folder.join("log")
    }

    pub(crate) fn open_lock(&self, name: &str) -> anyhow::Result<File> {
        let path = self.folder.join(name);
        File::options().append(true).create(true).open(&path).with_context(|| format!("cannot open {path:?}"))
    }

    /// Keeps the daemon while the file is open. It waits for one that is being shut down.
    pub fn lease(&self) -> anyhow::Result<File> {
        let lease = self.open_lock("lease")?;
        lease.lock_shared()?;
        Ok(lease)
    }

    pub fn is_supervised(&self) -> anyhow::Result<bool> {
        Ok(self.open_lock("supervisor")?.try_lock_shared().is_err())
    }

    /// Waits until the daemon answers.
    pub fn await_start(&self) -> anyhow::Result<()> {
        let began = Instant::now();
        while let Err(error) = self.ask("get_server_list") {
            let is_missing = error.downcast_ref::<io::Error>().is_some();
            if is_missing || began.elapsed() > START_TIMEOUT {
                return Err(error
                    .context(format!("cannot use the MPS daemon of {:?}; see its log there", self.folder)));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    pub fn servers(&self) -> anyhow::Result<Vec<Server>> {
        let mut servers = Vec::new();
        for pid in pids(&self.ask("get_server_list")?) {
            let answer = self.ask(&format!("get_client_list {pid}\nget_server_status {pid}"))?;
            let has_fault = answer.lines().any(|line| line.trim() == "FAULT");
            servers.push(Server { pid, has_fault, clients: pids(&answer) });
        }
        Ok(servers)
    }

    /// Ends the work of clients, each given with its server. Their processes can then be killed with no harm to others.
    ///
    /// The replicas of one workload are killed at one moment, so none waits for another.
    pub fn terminate_all(&self, clients: &[(u32, u32)]) -> Vec<(u32, anyhow::Result<()>)> {
        thread::scope(|scope| {
            let start = |&(server, client)| (client, scope.spawn(move || self.terminate(server, client)));
            let calls = Vec::from_iter(clients.iter().map(start));
            let panicked = |_| Err(anyhow!("the call has panicked"));
            calls.into_iter().map(|(client, call)| (client, call.join().unwrap_or_else(panicked))).collect()
        })
    }

    fn terminate(&self, server: u32, client: u32) -> anyhow::Result<()> {
        let answer = self.ask(&format!("terminate_client {server} {client}"))?;
        // The last line is a CUDA status.
        ensure!(answer.lines().last().map(str::trim) == Some("0"), "MPS answers {:?}", answer.trim());
        Ok(())
    }

    pub(crate) fn quit(&self) -> anyhow::Result<()> {
        self.ask("quit -t 3").map(drop)
    }

    fn ask(&self, commands: &str) -> anyhow::Result<String> {
        let mut command = Command::new(&self.control);
        command.env(env::MPS_PIPES, self.pipes()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let spawned = command.stderr(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("cannot run {:?}", self.control))?;
        if let Some(mut input) = child.stdin.take() {
            // With no daemon it exits before it reads, and its status says so.
            let _ = writeln!(input, "{commands}");
        }
        let began = Instant::now();
        while child.try_wait()?.is_none() {
            if began.elapsed() > ANSWER_TIMEOUT {
                child.kill()?;
                child.wait()?;
                bail!("the MPS daemon does not answer");
            }
            thread::sleep(Duration::from_millis(2));
        }
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "MPS says: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

/// The lines that are a number. A refusal, such as `Server 5 not found`, also comes with status 0.
fn pids(answer: &str) -> BTreeSet<u32> {
    answer.lines().filter_map(|line| line.trim().parse().ok()).collect()
}
