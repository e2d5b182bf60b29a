use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::Router;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::status::{self, Status};
use crate::{Events, ReaderToken, Readiness, ServiceOptions, Shutdown, logs};

/// Well inside a pod's default grace period of 30 s.
const DRAIN_LIMIT: Duration = Duration::from_secs(15);

type Tasks = JoinSet<(&'static str, anyhow::Result<()>)>;

/// A long-running process: its tasks, probes and metrics.
pub struct Service {
    name: &'static str,
    tasks: Tasks,
    supporting: Tasks,
    stop: watch::Sender<bool>,
    signals: [Signal; 2],
    listener: TcpListener,
    registry: Registry,
    tenant_registry: Option<Registry>,
    reader_token: ReaderToken,
    conditions: Vec<Readiness>,
    routes: Router,
}

impl Service {
    /// `name` appears as the source of events, as in `aliquot-node`. Call it once in a process.
    pub async fn start(name: &'static str, options: &ServiceOptions) -> anyhow::Result<Self> {
        logs::init(options.log_format, &options.log_level)?;
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let listener = listen(options.status_address).await?;
        let version = env!("CARGO_PKG_VERSION");
        let mut registry = Registry::default();
        let build = Info::new([("component", name), ("version", version)]);
        registry.register("aliquot_build", "The release that is running", build);
        info!(service = name, version, status = %listener.local_addr()?, "starting");
        Ok(Self {
            name,
            tasks: Tasks::new(),
            supporting: Tasks::new(),
            stop: watch::Sender::new(false),
            signals,
            listener,
            registry,
            tenant_registry: None,
            reader_token: ReaderToken::in_file(&options.reader_token_file),
            conditions: Vec::new(),
            routes: Router::new(),
        })
    }

    /// What `/metrics` shows to anyone, so no label may name a namespace or a pod. Names get no prefix.
    pub fn registry(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// What `/metrics` adds for a reader who presents the token.
    pub fn tenant_registry(&mut self) -> &mut Registry {
        self.tenant_registry.get_or_insert_default()
    }

    /// Adds a condition: `/readyz` fails with "waiting for …" until it is set.
    pub fn readiness(&mut self, waiting_for: &'static str) -> Readiness {
        let condition = Readiness::new(waiting_for);
        self.conditions.push(condition.clone());
        condition
    }

    /// Adds pages to the status port, which anything in the cluster can reach.
    /// Their handlers get the [`ReaderToken`] as an extension.
    pub fn status_routes(&mut self, routes: Router) {
        self.routes = std::mem::take(&mut self.routes).merge(routes);
    }

    /// Starts posting events. It needs the right to `create` `events` in the core API group.
    pub fn events(&mut self, client: kube::Client) -> Events {
        let (events, poster) = Events::new(client, self.name);
        self.spawn_supporting("events", poster);
        events
    }

    pub fn shutdown(&self) -> Shutdown {
        Shutdown(self.stop.subscribe())
    }

    /// Runs a task that should never end. It is dropped when the service stops.
    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let shutdown = self.shutdown();
        self.spawn_draining(name, async move {
            tokio::select! {
                result = task => result,
                () = shutdown.requested() => Ok(()),
            }
        });
    }

    /// Runs a task that watches [`Service::shutdown`] itself, and gets 15 s to finish its work.
    pub fn spawn_draining(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        self.tasks.spawn(async move { (name, task.await) });
    }

    /// Runs a task that should never end, and that draining tasks rely on, such as a watch. It outlives them,
    /// so that their last answers are not given from a frozen cache.
    pub fn spawn_supporting(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        self.supporting.spawn(async move { (name, task.await) });
    }

    /// Serves the status port until a signal arrives, which is success, or a task ends, which is not.
    pub async fn run(self) -> anyhow::Result<()> {
        let own_routes = self.routes.layer(axum::Extension(self.reader_token.clone()));
        let status = Status {
            shutdown: Shutdown(self.stop.subscribe()),
            registry: self.registry,
            tenant_registry: self.tenant_registry,
            reader_token: self.reader_token,
            conditions: self.conditions,
        };
        let routes = status::routes(status).merge(own_routes);
        let (mut tasks, mut supporting) = (self.tasks, self.supporting);
        let [mut terminate, mut interrupt] = self.signals;
        let supervise = async {
            let outcome = tokio::select! {
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
                failure = first_end(&mut tasks) => Err(failure),
                failure = first_end(&mut supporting) => Err(failure),
            };
            info!("stopping");
            self.stop.send_replace(true);
            if tokio::time::timeout(DRAIN_LIMIT, drain(&mut tasks)).await.is_err() {
                warn!(tasks = tasks.len(), "some tasks did not stop in time");
            }
            outcome
        };
        tokio::select! {
            outcome = supervise => outcome,
            served = axum::serve(self.listener, routes) => served.context("the status port failed"),
        }
    }
}

/// `[::]` takes both IP families. A kernel without IPv6 gets the other alone.
pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let mut candidates = vec![address];
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        candidates.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    TcpListener::bind(&candidates[..]).await.with_context(|| format!("cannot listen on {address}"))
}

/// Waits for a task to end, which is a failure until the service stops.
async fn first_end(tasks: &mut Tasks) -> anyhow::Error {
    match tasks.join_next().await {
        Some(Ok((name, Ok(())))) => anyhow!("the task {name:?} ended"),
        Some(Ok((name, Err(error)))) => error.context(format!("the task {name:?} failed")),
        Some(Err(error)) => anyhow!("a task panicked: {error}"),
        None => std::future::pending().await,
    }
}

async fn drain(tasks: &mut Tasks) {
    while let Some(ended) = tasks.join_next().await {
        if let Ok((task, Err(error))) = ended {
            warn!(task, error = format!("{error:#}"), "a task failed while stopping");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;
    use crate::LogFormat;

    #[tokio::test]
    async fn a_draining_task_outlives_plain_ones_and_keeps_its_support() {
        let options = ServiceOptions {
            status_address: (Ipv4Addr::LOCALHOST, 0).into(),
            reader_token_file: "unread".into(),
            log_format: LogFormat::Text,
            log_level: "off".into(),
        };
        let mut service = Service::start("test", &options).await.unwrap();
        let (plain_lives, plain_ended) = oneshot::channel::<()>();
        let (ask, asked) = oneshot::channel();
        let (answer, answered) = oneshot::channel();
        let (report, mut reported) = oneshot::channel();
        service.spawn("plain", async move {
            let _held = plain_lives;
            pending().await
        });
        service.spawn_supporting("support", async move {
            answer.send(asked.await?).ok();
            pending().await
        });
        service.spawn_draining("draining", async move {
            plain_ended.await.ok();
            ask.send("still there").ok();
            report.send(answered.await?).ok();
            Ok(())
        });
        service.spawn_supporting("faulty", async { Ok(()) });

        assert_eq!(service.run().await.unwrap_err().to_string(), r#"the task "faulty" ended"#);
        assert_eq!(reported.try_recv(), Ok("still there"));
    }
}
