//! The HTTP side of filter, prioritize, preempt and bind.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use crate::index::{ASSEMBLY, Bind, BindError, FilterResult, PodRef, Refusal, Write, Written};
use crate::leader::{Extender, LeaderSession};
use crate::objects::Pod;
use crate::wire::{
    self, ExtenderArgs, ExtenderBindingArgs, ExtenderBindingResult, ExtenderFilterResult,
    ExtenderPreemptionArgs, ExtenderPreemptionResult, Failed, HostPriority, Victim,
};
use crate::{agent_client, preemption, wording};

/// The largest pod that etcd takes, and 20,000 of the longest node names.
const MOST_BYTES: usize = 8 << 20;
/// A call that waits for a new leader's lists saves its pod a back-off. kube-scheduler waits 30 s.
const LIST_WAIT: Duration = Duration::from_secs(20);
/// A bind leaves kube-scheduler at once, unless it first waits for volumes.
const BIND_WAIT: Duration = Duration::from_millis(500);
const GANG_POLL: Duration = Duration::from_millis(50);
const GANG_MARGIN: Duration = Duration::from_secs(3);

type Body = Result<Bytes, BytesRejection>;

pub fn routes(extender: Arc<Extender>) -> Router {
    let unknown = async || {
        Failure(StatusCode::NOT_FOUND, "the verbs are /filter, /prioritize, /preempt and /bind".into())
    };
    Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/preempt", post(preempt))
        .route("/bind", post(bind))
        .fallback(unknown)
        .layer(DefaultBodyLimit::max(MOST_BYTES))
        .with_state(extender)
}

async fn filter(State(extender): State<Arc<Extender>>, body: Body) -> Result<Response, Failure> {
    let (body, _timer) = (body?, extender.metrics.time("filter"));
    let (pod, nodes) = pod_and_nodes(&body)?;
    let session = serving(&extender).await?;
    await_last_bind(&session, &pod).await;
    let result = session.index().filter(&pod, &nodes, Instant::now());
    let reason = match result {
        FilterResult::Fits(node_names) => {
            return Ok(
                Json(ExtenderFilterResult { node_names, ..ExtenderFilterResult::default() }).into_response()
            );
        }
        FilterResult::Refused(refusal) => refuse(&extender, session, PodRef::of(&pod), refusal),
    };
    // kube-scheduler's own preemption cannot help, but it must keep a nomination that it has made.
    let (nominated, others) =
        nodes.iter().partition(|&&node| Some(node) == pod.status.nominated_node_name.as_deref());
    let failed = |nodes| Failed { nodes, reason: &reason };
    let answer = ExtenderFilterResult {
        node_names: Vec::new(),
        failed_nodes: failed(nominated),
        failed_and_unresolvable_nodes: failed(others),
    };
    Ok(Json(answer).into_response())
}

async fn prioritize(State(extender): State<Arc<Extender>>, body: Body) -> Result<Response, Failure> {
    let (body, _timer) = (body?, extender.metrics.time("prioritize"));
    let (pod, nodes) = pod_and_nodes(&body)?;
    let scores = serving(&extender).await?.index().prioritize(&pod, &nodes);
    Ok(Json(Vec::from_iter(scores.into_iter().map(|(host, score)| HostPriority { host, score })))
        .into_response())
}

async fn preempt(
    State(extender): State<Arc<Extender>>,
    body: Body,
) -> Result<Json<ExtenderPreemptionResult>, Failure> {
    let (body, _timer) = (body?, extender.metrics.time("preempt"));
    let ExtenderPreemptionArgs { pod, node_name_to_meta_victims: mut by_node } = parse(&body)?;
    wire::check_pod(&PodRef::of(&pod)).map_err(Failure::malformed)?;
    let uids =
        |victims: &wire::Victims| victims.pods.iter().flatten().map(|victim| victim.uid.clone()).collect();
    let mut chosen: HashMap<_, _> =
        by_node.iter().map(|(node, victims)| (node.clone(), uids(victims))).collect();
    serving(&extender).await?.index().amend_victims(&pod, &mut chosen, Instant::now());
    by_node.retain(|node, victims| {
        victims.pods = chosen.remove(node).map(|uids| uids.into_iter().map(|uid| Victim { uid }).collect());
        victims.pods.is_some()
    });
    Ok(Json(ExtenderPreemptionResult { node_name_to_meta_victims: by_node }))
}

async fn bind(
    State(extender): State<Arc<Extender>>,
    body: Body,
) -> Result<Json<ExtenderBindingResult>, Failure> {
    let (body, _timer) = (body?, extender.metrics.time("bind"));
    let binding: ExtenderBindingArgs = parse(&body)?;
    let (pod, node) = (binding.pod(), binding.node);
    wire::check_pod(&pod).and_then(|()| wire::check_name("Node", &node)).map_err(Failure::malformed)?;
    let session = serving(&extender).await?;
    let outcome = match begin_bind(&session, &pod, &node).await {
        Ok(Bind::Done) => Ok(()),
        Ok(Bind::AwaitGang) => Err(BindError::GangIncomplete.to_string()),
        // In a task, so that the index hears how it ended even if kube-scheduler hangs up.
        Ok(Bind::Write(write)) => tokio::spawn(send_binding(extender.clone(), session, pod, node, write))
            .await
            .unwrap_or_else(|error| Err(error.to_string())),
        Err(error) => {
            let reason = error.to_string();
            warn!(%pod, node, reason, "cannot bind");
            extender.metrics.binds.count("refused");
            Err(reason)
        }
    };
    Ok(Json(ExtenderBindingResult { error: outcome.err().unwrap_or_default() }))
}

/// Repeats the call while the pod's gang assembles. The index ends that wait, unless its leader session is over.
async fn begin_bind(session: &LeaderSession, pod: &PodRef, node: &str) -> Result<Bind, BindError> {
    let deadline = Instant::now() + ASSEMBLY + GANG_MARGIN;
    let mut begun = session.index().begin_bind(pod, node, Instant::now());
    session.bind_arrived.notify_waiters();
    while begun == Ok(Bind::AwaitGang) && Instant::now() < deadline {
        tokio::time::sleep(GANG_POLL).await;
        begun = session.index().begin_bind(pod, node, Instant::now());
    }
    begun
}

async fn send_binding(
    extender: Arc<Extender>,
    session: Arc<LeaderSession>,
    pod: PodRef,
    node: String,
    write: Write,
) -> Result<(), String> {
    let has_gpu = !write.request.containers.is_empty();
    if has_gpu && !agent_is_ready(&session, &node).await {
        session.index().end_bind(&pod.uid, Written::No, Instant::now());
        warn!(%pod, node, "cannot bind while the node's agent is down");
        extender.metrics.binds.count("refused");
        return Err(format!("the agent of {node} is not ready"));
    }
    let turn = extender.writer.turn().await;
    if !extender.is_serving(&session) {
        return Err("this replica no longer leads".into());
    }
    let result = turn.bind(&pod, &node, &write.annotations).await;
    let written = match result.as_ref().map_err(|error| error.code()) {
        Ok(()) => Written::Yes,
        // A conflict may mean that it is bound already.
        Err(Some(400..=407 | 410..=499)) => Written::No,
        Err(_) => Written::Perhaps,
    };
    session.index().end_bind(&pod.uid, written, Instant::now());
    if let Err(error) = result {
        if error.code() == Some(404) {
            session.index().vanished(&pod.uid);
        }
        warn!(%pod, node, %error, "cannot bind");
        extender.metrics.binds.count("failed");
        return Err(error.to_string());
    }
    extender.metrics.binds.count("done");
    if has_gpu {
        let request = write.request.to_string();
        let cards = wording::cards(write.cards.iter().map(|card| card.index));
        let (left, why) = (wording::left(&write.cards), wording::why(&write));
        info!(%pod, request, %node, on = cards, left, why, "placed");
        extender.events.routine(
            pod.object(),
            "Granted",
            format!("{request} on {node} {cards}, leaving {left}: {why}"),
        );
    }
    Ok(())
}

async fn agent_is_ready(session: &LeaderSession, node: &str) -> bool {
    let check = session.index().agent_check(node);
    if let Some(check) = check {
        agent_client::ask(session, check).await;
    }
    !session.index().is_agent_down(node)
}

/// Tells of a refusal and starts its evictions. Returns the reason for kube-scheduler.
fn refuse(extender: &Arc<Extender>, session: Arc<LeaderSession>, pod: PodRef, refusal: Refusal) -> String {
    let reason = refusal.reason.to_string();
    extender.metrics.refusals.inc();
    if refusal.is_news {
        info!(%pod, request = refusal.request.to_string(), reason, "nothing fits");
        extender.events.warning(pod.object(), "NoRoom", reason.as_str());
    }
    if !refusal.evictions.is_empty() {
        tokio::spawn(preemption::evict(extender.clone(), session, pod, refusal));
    }
    reason
}

async fn serving(extender: &Extender) -> Result<Arc<LeaderSession>, Failure> {
    let mut serving = extender.serving.subscribe();
    let session = timeout(LIST_WAIT, serving.wait_for(Option::is_some))
        .await
        .ok()
        .and_then(|session| session.ok()?.clone());
    session.ok_or_else(|| {
        Failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "this replica does not lead, or is still listing the cluster".into(),
        )
    })
}

async fn await_last_bind(session: &LeaderSession, pod: &Pod) {
    let decided = async {
        loop {
            let mut arrived = pin!(session.bind_arrived.notified());
            arrived.as_mut().enable();
            if !session.index().is_undecided(pod) {
                break;
            }
            arrived.await;
        }
    };
    if timeout(BIND_WAIT, decided).await.is_err() {
        debug!("going on without the last pod's bind");
    }
}

fn pod_and_nodes(body: &[u8]) -> Result<(Pod, Vec<&str>), Failure> {
    let ExtenderArgs { pod, node_names } = parse(body)?;
    wire::check_pod(&PodRef::of(&pod)).map_err(Failure::malformed)?;
    let missing = || Failure::malformed("it has no NodeNames; set nodeCacheCapable: true for this extender");
    Ok((pod, node_names.ok_or_else(missing)?))
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(Failure::malformed)
}

/// A call that changed nothing. kube-scheduler shows only the status, so the cause is logged too.
struct Failure(StatusCode, String);

impl Failure {
    fn malformed(cause: impl ToString) -> Self {
        let cause: String = cause.to_string().chars().take(400).collect();
        Self(StatusCode::BAD_REQUEST, format!("the call is malformed: {cause}"))
    }
}

impl From<BytesRejection> for Failure {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Self(status, format!("the call is larger than {} MiB", MOST_BYTES >> 20))
            }
            status => Self(status, rejection.body_text()),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        warn!(status = status.as_u16(), error, "refused a call");
        (status, Json(ExtenderBindingResult { error })).into_response()
    }
}
