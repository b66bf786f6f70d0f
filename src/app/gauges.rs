//! Works out the metrics that describe the replica's present state, each time that they are scraped.

use std::sync::atomic::Ordering::Relaxed;

use super::state::AppState;
use crate::{
    controller::{IdleAt, Inputs, SyncStatus},
    k8s::Objects,
    metrics::Gauges,
    policy::{
        Category, Cause, PolicyId,
        api::{HoldStatus, PolicyStatus},
    },
};

pub fn update(app: &AppState) {
    let Inputs { caches, metrics, .. } = &app.inputs;
    caches.measure(metrics);
    metrics.leader.set(app.is_leader.load(Relaxed).into());
    metrics.caches_synced.set(app.inputs.has_synced().into());
    // Idleness is judged after the caches are measured, so it covers every event that their figures include.
    metrics.idle.set(is_idle(app).into());
    let (policy_set, _) = app.inputs.current();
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
    let holds = stored_holds(&app.inputs);
    metrics.holds.set(vec![held_objects(&app.inputs, &holds), refused_workloads(&holds)]);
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

/// Counts the held changes. The counts come from the statuses, so that every replica has them. A deleted policy has no
/// status, so its counts come from this replica's findings.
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
fn is_idle(AppState { inputs, sync_statuses, policy_events, is_leader, .. }: &AppState) -> bool {
    let (event_count, is_leader) = (inputs.caches.event_count(), is_leader.load(Relaxed));
    // This is read before the revision, because the tracker publishes a policy set before it counts the event.
    let has_every_policy = *policy_events.borrow() == Some(event_count);
    let (_, version) = inputs.current();
    let idle_at = Some(IdleAt { revision: version.revision, event_count, is_leader });
    has_every_policy
        && inputs.has_synced()
        && inputs.progress.iter().all(|progress| progress.borrow().idle_at == idle_at)
        && (!is_leader || *sync_statuses.policy_statuses.borrow() == SyncStatus::Current(version))
        && inputs.caches.event_count() == event_count
}
