//! Serves the probes and the metrics: `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    future::{pending, ready},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{gauges, state::AppState};
use crate::{k8s::Installation, webhook::serve_http};

/// This is enough for a kubelet and a few Prometheus servers.
const MOST_CONNECTIONS: usize = 64;
const ASK_FOR_REPLICAS_EVERY: Duration = Duration::from_secs(1);

pub struct Admin {
    pub app: Arc<AppState>,
    pub shutdown: CancellationToken,
    /// No other replica was ready while this one was filling its caches.
    pub is_ready_early: AtomicBool,
}

impl Admin {
    pub async fn serve(self: Arc<Self>, socket: TcpListener) -> anyhow::Result<Infallible> {
        let router = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self);
        serve_http(socket, MOST_CONNECTIONS, router, |_: &str| true, |plain| ready(Ok(plain)), pending()).await;
        anyhow::bail!("the admin server stopped")
    }

    /// Makes the replica ready before its caches are full if no other is ready, because writes then get no review at
    /// all. If another replica is ready, this one waits for its caches. Otherwise a rollout would replace a replica that
    /// can delay evictions with one that cannot yet.
    pub async fn become_ready_if_alone(self: Arc<Self>, installation: Installation) {
        while !self.app.has_synced_once() {
            if let Ok(Some(0)) = installation.ready_replicas().await {
                return self.is_ready_early.store(true, Relaxed);
            }
            sleep(ASK_FOR_REPLICAS_EVERY).await;
        }
    }
}

pub(super) async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    if admin.shutdown.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if !admin.app.has_synced_once() && !admin.is_ready_early.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "filling the caches\n")
    } else if admin.app.serving_certs.borrow().is_none() {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the leader to issue a certificate\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    gauges::update(&admin.app);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], admin.app.inputs.metrics.render())
}
