//! Writes each policy's status and Events, once everything that the status depends on has settled.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::state::{AppState, SyncStatuses};
use crate::{
    controller::{InputVersion, SyncStatus, changed},
    k8s::{Error, Health, Object, ObjectId, Objects, events, misspelling, rbac_rule, writer},
    metrics::Source,
    policy::{
        Category, PolicyMeta, State,
        api::PolicyStatus,
        status::{self, Observed, Stall},
    },
    policy_set::PolicySet,
};

/// The pause after each pass over the policies lets a burst of changes end.
const PAUSE: Duration = Duration::from_millis(50);
/// A status whose counts keep changing is written ever more rarely. The gap between writes stays within these bounds.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const LONGEST_GAP: Duration = Duration::from_secs(10);

/// What this leader has done for one policy's status.
#[derive(Default)]
struct StatusHistory {
    /// The generation for which Trimtab's permissions have been reviewed.
    reviewed: Option<i64>,
    /// The time of the last attempt to write, and the gap that the next must leave.
    written: Option<(Instant, Duration)>,
    /// The resourceVersion that the last write made. It is empty if there was none, or if it failed.
    version: String,
}

pub async fn run(app: &AppState) -> Infallible {
    let SyncStatuses { ledger, registration, certificate, policy_statuses, .. } = &app.sync_statuses;
    let [ledger, registration, certificate] = &mut [ledger, registration, certificate].map(watch::Sender::subscribe);
    let (mut inputs, mut by_uid) = (app.inputs.clone(), HashMap::new());
    loop {
        let (policy_set, version) = inputs.current();
        by_uid.retain(|uid, _| policy_set.policies.metas().any(|meta| meta.uid == *uid));
        let mut are_current = true;
        for meta in policy_set.policies.metas() {
            are_current &= update(app, meta, by_uid.entry(meta.uid.clone()).or_default(), &policy_set, version).await;
        }
        policy_statuses.send_replace(if are_current { SyncStatus::Current(version) } else { SyncStatus::Behind });
        sleep(PAUSE).await;
        tokio::select! {
            () = inputs.anything_changed() => {}
            () = changed(ledger) => {}
            () = changed(registration) => {}
            () = changed(certificate) => {}
            () = sleep(if are_current { LONGEST_GAP } else { SHORTEST_GAP }) => {}
        }
    }
}

/// Writes the policy's status if it has changed and a write is due. It returns true if the status is then current.
async fn update(
    app: &AppState,
    meta: &PolicyMeta,
    history: &mut StatusHistory,
    policy_set: &PolicySet,
    version: InputVersion,
) -> bool {
    let caches = &app.inputs.caches;
    let Some(kind) = policy_set.policies.kind_of(&meta.id) else { return true };
    let id = ObjectId::new(kind.resource.clone(), "", meta.id.name());
    // The cache must hold the generation that was compiled, with the last status that was written.
    let is_compiled = |object: &Arc<Object>| object.uid == meta.uid && object.generation == meta.generation;
    // That status never arrives if etcd has been restored since, so the wait for it ends.
    let is_overdue = history.written.is_some_and(|(at, _)| at.elapsed() > LONGEST_GAP);
    let has_last_status = is_overdue || caches.has_seen(&id.resource, &history.version);
    let cached = caches.get(&id).filter(is_compiled).filter(|_| has_last_status);
    let Some(object) = cached else { return false };
    let previous = PolicyStatus::of(&object);
    // Access is not reviewed for a policy that is already Ready, so that a restart sends no reviews.
    if history.reviewed.replace(meta.generation) != Some(meta.generation) && !previous.is_ready_at(meta.generation) {
        let written = meta.needs.0.iter().filter(|(_, need)| !need.writes.is_empty());
        written.for_each(|(resource, _)| caches.review_access(resource));
    }
    if policy_set.watches.awaited_by(meta).any(|resource| caches.health(resource) == Health::Syncing) {
        return false;
    }
    let Some(status) = desired_status(app, meta, version, &previous) else { return false };
    // In a grace period the counts lack the withdrawals. Only the refusals go out, since admission acts on them.
    let is_complete = !policy_set.is_in_grace(&meta.id);
    let status = if is_complete { status } else { PolicyStatus { refusals: status.refusals, ..previous.clone() } };
    if status == previous {
        return is_complete;
    }
    // Every replica acts on the refusals and the approval, so they do not wait for the gap.
    let acted_on = |it: &PolicyStatus| (it.conditions.clone(), it.refusals.clone(), it.approved_generation);
    let (is_urgent, now) = (acted_on(&status) != acted_on(&previous) && !history.version.is_empty(), Instant::now());
    let gap = match history.written.filter(|_| !is_urgent) {
        Some((at, gap)) if now < at + gap => return false,
        Some((at, gap)) if now < at + 2 * gap => (gap * 3 / 2).min(LONGEST_GAP),
        _ => SHORTEST_GAP,
    };
    history.written = Some((now, gap));
    match writer::put_status(&app.client, &object, json!(status)).await {
        Ok(written) => history.version = written.resource_version.into(),
        Err(error) => {
            if !matches!(error, Error::Stale(_) | Error::NotFound(_)) {
                app.inputs.metrics.count_error(Source::Status);
                warn!(policy = meta.id.as_str(), error = error.to_string(), "cannot write the status");
            }
            // After a failure, even a change of conditions has to wait for the gap.
            history.version.clear();
            return false;
        }
    }
    for event in status::events(&previous, &status) {
        info!(policy = meta.id.as_str(), reason = event.reason, note = event.note, "status");
        events::publish(&app.client, &object, &event).await;
    }
    is_complete
}

/// Returns the status that the policy should have, or `None` while something that it depends on is under way.
fn desired_status(
    app: &AppState,
    meta: &PolicyMeta,
    version: InputVersion,
    previous: &PolicyStatus,
) -> Option<PolicyStatus> {
    let (mut stalls, mut missing) = (Vec::new(), Vec::new());
    let mut stall = |reason, message| stalls.push(Stall { reason, message });
    let caches = &app.inputs.caches;
    for (resource, need) in meta.needs.0.iter().filter(|_| !matches!(meta.state, State::Invalid(_))) {
        let rule = || rbac_rule(resource, &need.writes);
        let lacking = |verbs: &str| format!("Trimtab may not {verbs} {resource}; add to its ClusterRole: {}", rule());
        let denied = Vec::from_iter(caches.denied(resource)?.intersection(&need.writes).map(|verb| verb.as_str()));
        match caches.health(resource) {
            Health::Syncing => return None,
            Health::Absent => {
                misspelling(resource).into_iter().for_each(|question| stall("UnknownResource", question));
                missing.push(resource);
            }
            Health::Forbidden => stall("Forbidden", lacking("list and watch")),
            Health::Unsupported => stall("Unsupported", format!("{resource} cannot be listed, watched and patched")),
            Health::Failing(cause) => stall("Unavailable", format!("cannot list {resource}: {cause}")),
            Health::Synced if denied.is_empty() => {}
            Health::Synced => stall("Forbidden", lacking(&denied.join(" or "))),
        }
    }
    match app.sync_statuses.failure() {
        Some(cause) => stall("NotInstalled", cause),
        None if app.sync_statuses.are_current(version) => {}
        None => return None,
    }
    let mut remarks = app.sync_statuses.webhook_gaps.borrow().describe(&meta.resources);
    remarks.extend(app.sync_statuses.outdated_crds.borrow().clone());
    app.inputs.with_findings(version, |findings| {
        if let Some(example) = findings.iter().find_map(|it| it.examples(&meta.id, Category::Obstructed).next()) {
            stalls.push(Stall { reason: "Contested", message: format!("{}: {}", example.object, example.message) });
        }
        status::status(meta, &Observed { stalls, missing, remarks, findings }, previous, Timestamp::now())
    })
}
