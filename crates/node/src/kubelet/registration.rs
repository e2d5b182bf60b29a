//! Stays registered with kubelet: serve, register, and start over when the link breaks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use prometheus_client::metrics::counter::Counter;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Endpoint, Server};
use tracing::{info, warn};

use super::api::device_plugin_server::DevicePluginServer;
use super::api::registration_client::RegistrationClient;
use super::api::{DevicePluginOptions, RegisterRequest};
use super::checkpoint::CheckpointFile;
use super::plugin::Plugin;
use super::slots::{self, Slots};
use crate::store::Store;

const SOCKET: &str = "aliquot.sock";
/// Where NVIDIA's plugin and HAMi's serve [`NVIDIA_RESOURCE`].
const NVIDIA_SOCKET: &str = "nvidia-gpu.sock";
const NVIDIA_RESOURCE: &str = "nvidia.com/gpu";

const CHECK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(300);
/// How long kubelet may take to answer, and to record the slots.
const PATIENCE: Duration = Duration::from_secs(5);
/// A rival that took the resource may still be there, unseen, after the agent has taken it back.
const REMEMBER_RIVAL: Duration = Duration::from_secs(60);

/// How things stand with kubelet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Kubelet sends its `Allocate` calls here.
    pub serving: bool,
    /// Another plugin serves the same resource.
    pub rival: bool,
}

pub struct Registration {
    pub dir: PathBuf,
    pub resource: String,
    pub store: Arc<Store>,
    pub checkpoint: Arc<CheckpointFile>,
    pub slots: watch::Receiver<Slots>,
    pub link: watch::Sender<Link>,
    pub allocations: Counter,
}

impl Registration {
    /// Runs until `stop`, then removes the socket. A node without cards never registers.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            result = self.stay_registered() => result?,
            () = stop => {}
        }
        remove_socket(&self.dir.join(SOCKET))
    }

    async fn stay_registered(&mut self) -> anyhow::Result<()> {
        self.slots.wait_for(|slots| !slots.is_empty()).await?;
        let (mut displaced_at, mut last_cause) = (None, String::new());
        loop {
            let Err(cause) = self.serve(&mut displaced_at).await;
            let cause = format!("{cause:#}");
            if self.link.borrow().serving || cause != last_cause {
                warn!(cause, "not registered with kubelet; trying again");
            }
            self.link.send_if_modified(|link| std::mem::take(&mut link.serving));
            last_cause = cause;
            sleep(RETRY_AFTER).await;
        }
    }

    async fn serve(&self, displaced_at: &mut Option<Instant>) -> anyhow::Result<std::convert::Infallible> {
        let socket = self.dir.join(SOCKET);
        remove_socket(&socket)?;
        let listener = UnixListener::bind(&socket).with_context(|| format!("cannot listen on {socket:?}"))?;
        let closing = watch::Sender::new(false);
        let plugin = Plugin {
            store: self.store.clone(),
            slots: self.slots.clone(),
            closing: closing.clone(),
            allocations: self.allocations.clone(),
        };
        let server = Server::builder()
            .serve_with_incoming(DevicePluginServer::new(plugin), UnixListenerStream::new(listener));
        let ended = tokio::select! {
            served = server => served.context("the plugin's server failed").and_then(|()| bail!("the server ended")),
            ended = self.register_and_check(&socket, &closing, displaced_at) => ended,
        };
        closing.send_replace(true);
        ended
    }

    async fn register_and_check(
        &self,
        socket: &Path,
        streams: &watch::Sender<bool>,
        displaced_at: &mut Option<Instant>,
    ) -> anyhow::Result<std::convert::Infallible> {
        let inode = std::fs::metadata(socket)?.ino();
        let register = async {
            self.register().await?;
            while streams.receiver_count() == 0 {
                sleep(Duration::from_millis(20)).await;
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, register).await.context("kubelet does not answer")??;
        info!(resource = self.resource, slots = self.slots.borrow().len(), "registered with kubelet");
        let registered = Instant::now();
        loop {
            // Kubelet deletes every socket in the folder when it starts.
            if !std::fs::metadata(socket).is_ok_and(|now| now.ino() == inode) {
                bail!("the plugin's socket was deleted");
            }
            if registered.elapsed() > PATIENCE && self.is_displaced() {
                *displaced_at = Some(Instant::now());
                bail!("another device plugin registered {}", self.resource);
            }
            let rival =
                displaced_at.is_some_and(|at| at.elapsed() < REMEMBER_RIVAL) || self.nvidia_runs().await;
            let now = Link { serving: true, rival };
            self.link.send_if_modified(|link| std::mem::replace(link, now) != now);
            if timeout(CHECK_EVERY, streams.closed()).await.is_ok() {
                bail!("kubelet hung up");
            }
        }
    }

    async fn register(&self) -> anyhow::Result<()> {
        let kubelet = self.dir.join("kubelet.sock");
        let endpoint = Endpoint::from_shared(format!("unix://{}", kubelet.display()))?;
        let channel = endpoint.connect().await.map_err(|error| {
            anyhow!("cannot reach {kubelet:?}: {}", anyhow::Error::from(error).root_cause())
        })?;
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: SOCKET.into(),
            resource_name: self.resource.clone(),
            options: Some(DevicePluginOptions::default()),
        };
        RegistrationClient::new(channel).register(request).await.context("kubelet refused the plugin")?;
        Ok(())
    }

    /// Kubelet gives a resource to whoever registered last, and does not tell the loser.
    fn is_displaced(&self) -> bool {
        self.checkpoint
            .read()
            .is_some_and(|checkpoint| checkpoint.registered.iter().any(|id| !slots::is_ours(id)))
    }

    async fn nvidia_runs(&self) -> bool {
        self.resource == NVIDIA_RESOURCE && UnixStream::connect(self.dir.join(NVIDIA_SOCKET)).await.is_ok()
    }
}

fn remove_socket(socket: &Path) -> anyhow::Result<()> {
    match std::fs::remove_file(socket) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {socket:?}"))
        }
        _ => Ok(()),
    }
}
