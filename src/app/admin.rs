//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use super::sync_statuses::SyncStatuses;
use crate::{
    controller::{IdleAt, Inputs, Progress, SyncStatus},
    k8s::Objects,
    policy::api::PolicyStatus,
    tls::ServingCerts,
    webhook::serve_http,
};

/// A kubelet and a few Prometheuses.
const MOST_CONNECTIONS: usize = 64;

pub struct Admin {
    pub inputs: Inputs,
    /// This has the progress of every controller, also of those without findings.
    pub progress: Vec<watch::Receiver<Progress>>,
    pub sync_statuses: Arc<SyncStatuses>,
    pub serving_certs: ServingCerts,
    pub leaving: CancellationToken,
    /// Once true, this stays true: the list for a new policy must not take every replica out of the Service at once.
    pub has_been_warm: AtomicBool,
}

impl Admin {
    /// Whether this replica has acted on every event so far. Writes that wait for a retry do not count.
    fn is_idle(&self) -> bool {
        let (Inputs { caches, metrics, .. }, own) = (&self.inputs, &self.sync_statuses);
        let (event_count, is_leader) = (caches.event_count(), metrics.leader.get() == 1);
        // This is read before the revision, because the tracker publishes a policy set before it counts the event.
        let has_every_policy = *own.policy_events.borrow() == Some(event_count);
        let (_, version) = self.inputs.current();
        let idle_at = Some(IdleAt { revision: version.revision, event_count, is_leader });
        has_every_policy
            && self.inputs.is_warm()
            && self.progress.iter().all(|progress| progress.borrow().idle_at == idle_at)
            && (!is_leader || *own.policy_statuses.borrow() == SyncStatus::Current(version))
            && caches.event_count() == event_count
    }

    pub async fn serve(self, socket: TcpListener) -> anyhow::Result<Infallible> {
        let router = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(Arc::new(self));
        serve_http(socket, MOST_CONNECTIONS, router, |plain| ready(Ok(plain)), CancellationToken::new()).await;
        anyhow::bail!("the admin server stopped")
    }
}

async fn readiness(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    admin.has_been_warm.fetch_or(admin.inputs.is_warm(), Relaxed);
    let obstacles = [
        (admin.leaving.is_cancelled(), "stopping\n"),
        (!admin.has_been_warm.load(Relaxed), "filling the caches\n"),
        (admin.serving_certs.borrow().is_none(), "waiting for the leader to issue a certificate\n"),
    ];
    obstacles
        .into_iter()
        .find(|(holds, _)| *holds)
        .map_or((StatusCode::OK, "ok\n"), |(_, why)| (StatusCode::SERVICE_UNAVAILABLE, why))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let Inputs { caches, metrics, .. } = &admin.inputs;
    caches.measure(metrics);
    // Idleness is judged after the caches are measured, so it covers every event that their figures include.
    metrics.idle.set(admin.is_idle().into());
    let (policy_set, _) = admin.inputs.current();
    let policies = policy_set.policies.resources().flat_map(|resource| caches.all(resource));
    let states = Vec::from_iter(policies.map(|policy| match PolicyStatus::of(&policy) {
        status if status.is_ready_at(policy.generation) => "ready",
        status if status.observed_generation == policy.generation => "stalled",
        _ => "pending",
    }));
    for state in ["ready", "stalled", "pending"] {
        metrics
            .policies
            .get_or_create(&[("state", state)])
            .set(states.iter().filter(|it| **it == state).count() as i64);
    }
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.render())
}
