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

use super::state::AppState;
use crate::{
    controller::{IdleAt, Inputs, SyncStatus},
    k8s::{Installation, Objects},
    metrics::Gauges,
    policy::{
        Category, Cause, PolicyId,
        api::{HoldStatus, PolicyStatus},
    },
    webhook::serve_http,
};

/// This is enough for a kubelet and a few Prometheus servers.
const MOST_CONNECTIONS: usize = 64;
const ASK_FOR_REPLICAS_EVERY: Duration = Duration::from_secs(1);

pub struct Admin {
    pub app: Arc<AppState>,
    pub shutdown: CancellationToken,
    /// No other replica was ready while this one was cold.
    pub is_standing_in: AtomicBool,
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
    /// all. Beside a ready one it waits, or a rollout would replace a replica that can surge with one that cannot yet.
    pub async fn stand_in_while_cold(self: Arc<Self>, installation: Installation) {
        while !self.app.is_warm() {
            if let Ok(Some(0)) = installation.ready_replicas().await {
                return self.is_standing_in.store(true, Relaxed);
            }
            sleep(ASK_FOR_REPLICAS_EVERY).await;
        }
    }
}

pub(super) async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    if admin.shutdown.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if !admin.app.is_warm() && !admin.is_standing_in.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "filling the caches\n")
    } else if admin.app.serving_certs.borrow().is_none() {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the leader to issue a certificate\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let Inputs { caches, metrics, .. } = &admin.app.inputs;
    caches.measure(metrics);
    metrics.caches_synced.set(admin.app.inputs.has_synced().into());
    // Idleness is judged after the caches are measured, so it covers every event that their figures include.
    metrics.idle.set(is_idle(&admin.app).into());
    let (policy_set, _) = admin.app.inputs.current();
    let policies = policy_set.policies.resources().flat_map(|resource| caches.all(resource));
    let states = Vec::from_iter(policies.map(|policy| match PolicyStatus::of(&policy) {
        status if status.is_ready_at(policy.generation) => "ready",
        status if status.observed_generation == policy.generation => "stalled",
        _ => "pending",
    }));
    for state in ["ready", "stalled", "pending"] {
        let count = states.iter().filter(|it| **it == state).count();
        metrics.policies.get_or_create(&[("state", state)]).set(count as i64);
    }
    let holds = stored_holds(&admin.app.inputs);
    metrics.holds.set(vec![held_objects(&admin.app.inputs, &holds), refused_workloads(&holds)]);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.render())
}

/// Returns the holds in the policies' statuses.
fn stored_holds(inputs: &Inputs) -> Vec<(PolicyId, HoldStatus)> {
    let mut holds = Vec::new();
    for kind in inputs.current().0.policies.kinds() {
        for policy in inputs.caches.all(&kind.resource) {
            let id = PolicyId::new(&kind.name, &policy.id.name);
            holds.extend(PolicyStatus::of(&policy).holds.into_iter().map(|hold| (id.clone(), hold)));
        }
    }
    holds
}

/// Counts the held changes. They come from the statuses, so that every replica has them, except for deleted policies.
fn held_objects(inputs: &Inputs, holds: &[(PolicyId, HoldStatus)]) -> Gauges {
    let (policy_set, _) = inputs.current();
    let mut counts = Vec::from_iter(holds.iter().map(|(id, hold)| (id.clone(), hold.cause, hold.objects as usize)));
    for id in policy_set.ledger.0.keys().filter(|id| policy_set.policies.get(id).is_none()) {
        let count =
            |cause| inputs.progress.iter().map(|it| it.borrow().findings.count(id, Category::Held(cause))).sum();
        counts.extend(Cause::ALL.map(|cause| (id.clone(), cause, count(cause))));
    }
    let mut gauges = Gauges::new("held_objects", "Objects on which a policy's change is held back");
    for (policy, cause, count) in counts.into_iter().filter(|(.., count)| *count > 0) {
        gauges = gauges.with([("policy", policy.to_string()), ("cause", format!("{cause:?}"))], count);
    }
    gauges
}

/// Names the few workloads that each status gives as examples, which keeps the number of series small.
fn refused_workloads(holds: &[(PolicyId, HoldStatus)]) -> Gauges {
    let mut gauges =
        Gauges::new("refused_workloads", "1 for a workload whose Pods are refused while a policy matches them");
    for (id, hold) in holds.iter().filter(|(_, hold)| hold.cause == Cause::PodsRefused) {
        for example in &hold.examples {
            gauges = gauges.with([("policy", id.to_string()), ("workload", example.object.clone())], 1);
        }
    }
    gauges
}

/// Returns true if this replica has acted on every event so far. Writes that wait for a retry do not count.
fn is_idle(AppState { inputs, sync_statuses, .. }: &AppState) -> bool {
    let (event_count, is_leader) = (inputs.caches.event_count(), inputs.metrics.leader.get() == 1);
    // This is read before the revision, because the tracker publishes a policy set before it counts the event.
    let has_every_policy = *sync_statuses.policy_events.borrow() == Some(event_count);
    let (_, version) = inputs.current();
    let idle_at = Some(IdleAt { revision: version.revision, event_count, is_leader });
    has_every_policy
        && inputs.has_synced()
        && inputs.progress.iter().all(|progress| progress.borrow().idle_at == idle_at)
        && (!is_leader || *sync_statuses.policy_statuses.borrow() == SyncStatus::Current(version))
        && inputs.caches.event_count() == event_count
}
