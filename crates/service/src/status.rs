//! The probes and the metrics page.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::registry::Registry;

use crate::Shutdown;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// One condition of `/readyz`. It starts unmet.
#[derive(Clone)]
pub struct Readiness {
    waiting_for: &'static str,
    met: Arc<AtomicBool>,
}

impl Readiness {
    pub fn new(waiting_for: &'static str) -> Self {
        Self { waiting_for, met: Arc::default() }
    }

    pub fn set(&self, met: bool) {
        self.met.store(met, Ordering::Release);
    }

    pub fn is_met(&self) -> bool {
        self.met.load(Ordering::Acquire)
    }
}

pub(crate) struct Status {
    pub registry: Registry,
    pub conditions: Vec<Readiness>,
    pub shutdown: Shutdown,
}

pub(crate) fn routes(status: Status) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(status))
}

async fn ready(State(status): State<Arc<Status>>) -> (StatusCode, String) {
    if status.shutdown.is_requested() {
        return (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into());
    }
    match status.conditions.iter().find(|condition| !condition.is_met()) {
        Some(unmet) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {}\n", unmet.waiting_for)),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(status): State<Arc<Status>>) -> Response {
    let mut page = String::new();
    match prometheus_client::encoding::text::encode(&mut page, &status.registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], page).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n").into_response(),
    }
}
