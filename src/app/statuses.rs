//! Writes each policy's status and Events, once there is something true to say.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::sync_statuses::SyncStatuses;
use crate::{
    controller::{InputVersion, Inputs, SyncStatus, changed},
    k8s::{Error, Health, Object, ObjectId, Writer, events, patch, rbac_rule},
    metrics::Source,
    policy::{
        Category, Findings, PolicyMeta, State,
        api::PolicyStatus,
        status::{self, Observed, Stall},
    },
    policy_set::PolicySet,
};

/// Lets a burst of changes pass before the next look.
const PAUSE: Duration = Duration::from_millis(50);
/// Counts that never stop moving are written ever more rarely, between these two gaps.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const LONGEST_GAP: Duration = Duration::from_secs(10);

pub struct StatusWriter<'a> {
    client: &'a Client,
    inputs: Inputs,
    sync_statuses: &'a SyncStatuses,
    /// By uid.
    tracks: HashMap<Arc<str>, Track>,
}

#[derive(Default)]
struct Track {
    /// The generation for which Trimtab's permissions have been asked about.
    reviewed: Option<i64>,
    /// When the status was last written or tried, and how long the next must wait.
    written: Option<(Instant, Duration)>,
    version: String,
}

impl<'a> StatusWriter<'a> {
    pub fn new(client: &'a Client, inputs: &Inputs, sync_statuses: &'a SyncStatuses) -> Self {
        Self { client, inputs: inputs.clone(), sync_statuses, tracks: HashMap::new() }
    }

    pub async fn run(mut self) -> Infallible {
        let SyncStatuses { ledger, registration, certificate, policy_statuses, .. } = self.sync_statuses;
        let [ledger, registration, certificate] =
            &mut [ledger, registration, certificate].map(watch::Sender::subscribe);
        loop {
            let (policy_set, version) = self.inputs.current();
            self.tracks.retain(|uid, _| policy_set.policies.metas().any(|meta| meta.uid == *uid));
            let mut must_return = false;
            for meta in policy_set.policies.metas() {
                must_return |= !self.update(meta, &policy_set, version).await;
            }
            policy_statuses.send_replace(if must_return { SyncStatus::Behind } else { SyncStatus::Current(version) });
            sleep(PAUSE).await;
            tokio::select! {
                () = self.inputs.anything_changed() => {}
                () = changed(ledger) => {}
                () = changed(registration) => {}
                () = changed(certificate) => {}
                () = sleep(if must_return { SHORTEST_GAP } else { LONGEST_GAP }) => {}
            }
        }
    }

    /// Says whether the status is known to be current.
    async fn update(&mut self, meta: &PolicyMeta, policy_set: &PolicySet, version: InputVersion) -> bool {
        let caches = self.inputs.caches.clone();
        let Some(kind) = policy_set.policies.kind_of(&meta.id) else { return true };
        let id = ObjectId::new(kind.resource.clone(), "", meta.id.name());
        let track = self.tracks.entry(meta.uid.clone()).or_default();
        let is_this_one = |object: &Arc<Object>| object.uid == meta.uid && object.generation == meta.generation;
        let Some(object) =
            caches.get(&id).filter(is_this_one).filter(|_| caches.has_seen(&id.resource, &track.version))
        else {
            return false;
        };
        let previous = PolicyStatus::of(&object);
        // Not for a policy that was found to be fine, so that a restart asks nothing.
        if track.reviewed.replace(meta.generation) != Some(meta.generation) && !previous.is_ready_at(meta.generation) {
            let written = meta.needs.0.iter().filter(|(_, need)| !need.writes.is_empty());
            written.for_each(|(resource, _)| caches.review_access(resource));
        }
        if policy_set.watches.awaited_by(meta).any(|resource| caches.health(resource) == Health::Syncing) {
            return false;
        }
        let Some(status) = self.status(meta, version, &previous) else { return false };
        if status == previous {
            return true;
        }
        let track = self.tracks.entry(meta.uid.clone()).or_default();
        let (is_urgent, now) = (status.conditions != previous.conditions && !track.version.is_empty(), Instant::now());
        let gap = match track.written.filter(|_| !is_urgent) {
            Some((at, gap)) if now < at + gap => return false,
            Some((at, gap)) if now < at + 2 * gap => (gap * 3 / 2).min(LONGEST_GAP),
            _ => SHORTEST_GAP,
        };
        track.written = Some((now, gap));
        let operations = patch::put_if_at(&object.resource_version, &["status"], json!(status));
        let writer = Writer::for_own_objects(self.client.clone());
        match writer.patch_status(&object, operations).await {
            Ok(written) => track.version = written.resource_version.into(),
            Err(error) => {
                if !matches!(error, Error::Stale(_) | Error::NotFound(_)) {
                    self.inputs.metrics.count_error(Source::Status);
                    warn!(policy = meta.id.as_str(), error = error.to_string(), "cannot write the status");
                }
                // With no version, even an urgent change waits its turn.
                track.version.clear();
                return false;
            }
        }
        for event in status::events(&previous, &status) {
            info!(policy = meta.id.as_str(), reason = event.reason, note = event.note, "status");
            events::publish(self.client, &object, &event).await;
        }
        true
    }

    /// `None` while something that it depends on is under way.
    fn status(&self, meta: &PolicyMeta, version: InputVersion, previous: &PolicyStatus) -> Option<PolicyStatus> {
        let (mut stalls, mut missing) = (Vec::new(), Vec::new());
        let mut stall = |reason, message| stalls.push(Stall { reason, message });
        let caches = &self.inputs.caches;
        for (resource, need) in meta.needs.0.iter().filter(|_| !matches!(meta.state, State::Invalid(_))) {
            let lacking = |verbs| {
                format!(
                    "Trimtab may not {verbs} {resource}; add to its ClusterRole: {}",
                    rbac_rule(resource, &need.writes)
                )
            };
            let denied: BTreeSet<_> = caches.denied(resource)?.intersection(&need.writes).copied().collect();
            match caches.health(resource) {
                Health::Syncing => return None,
                Health::Absent => missing.push(resource),
                Health::Forbidden => stall("Forbidden", lacking("list and watch".into())),
                Health::Unsupported => {
                    stall("Unsupported", format!("{resource} cannot be listed, watched and patched"))
                }
                Health::Failing(cause) => stall("Unavailable", format!("cannot list {resource}: {cause}")),
                Health::Synced if denied.is_empty() => {}
                Health::Synced => {
                    stall("Forbidden", lacking(Vec::from_iter(denied.iter().map(|verb| verb.as_str())).join(" or ")))
                }
            }
        }
        match self.sync_statuses.failure() {
            Some(cause) => stall("NotInstalled", cause),
            None if self.sync_statuses.are_current(version) => {}
            None => return None,
        }
        self.inputs.with_findings(version, |findings: &[&Findings]| {
            let obstructed = findings.iter().flat_map(|it| it.examples(&meta.id, Category::Obstructed)).take(1);
            stalls.extend(
                obstructed.map(|it| Stall { reason: "Contested", message: format!("{}: {}", it.object, it.message) }),
            );
            status::status(meta, &Observed { stalls, missing, findings }, previous, Timestamp::now())
        })
    }
}
