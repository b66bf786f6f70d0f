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
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{
    inputs::{Inputs, changed},
    leader::Leader,
    standing::Standings,
};
use crate::{
    cluster::{Error, Health, Object, ObjectId, Source, Writer, events, rbac_rule},
    policy::{
        Activity, Category, Head, Tally,
        api::PolicyStatus,
        patch,
        status::{self, Obstacle, Situation},
    },
    repair::Mark,
    rulebook::{Coverage, resource_of},
};

/// Lets a burst of changes pass before the next look.
const PAUSE: Duration = Duration::from_millis(50);
/// Counts that never stop moving are written ever more rarely, between these two gaps.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const LONGEST_GAP: Duration = Duration::from_secs(10);

pub struct Statuses {
    client: Client,
    inputs: Inputs,
    standings: Standings,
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

impl Statuses {
    pub fn new(leader: &Leader, standings: Standings) -> Self {
        Self { client: leader.client.clone(), inputs: leader.inputs.clone(), standings, tracks: HashMap::new() }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            let (rulebook, mark) = self.inputs.current();
            self.tracks.retain(|uid, _| rulebook.policies.heads().any(|head| head.uid == *uid));
            let mut must_return = false;
            for head in rulebook.policies.heads() {
                must_return |= !self.update(head, &rulebook.coverage, mark).await;
            }
            sleep(PAUSE).await;
            let Standings { ledger, registration, certificate } = &mut self.standings;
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
    async fn update(&mut self, head: &Head, coverage: &Coverage, mark: Mark) -> bool {
        let caches = self.inputs.caches.clone();
        let id = ObjectId::new(resource_of(&head.id), "", head.id.name());
        let track = self.tracks.entry(head.uid.clone()).or_default();
        let is_this_one = |object: &Arc<Object>| object.uid == head.uid && object.generation == head.generation;
        let Some(object) =
            caches.get(&id).filter(is_this_one).filter(|_| caches.has_seen(&id.resource, &track.version))
        else {
            return false;
        };
        let previous = PolicyStatus::of(&object);
        // Not for a policy that was found to be fine, so that a restart asks nothing.
        if track.reviewed.replace(head.generation) != Some(head.generation) && !previous.is_ready_at(head.generation) {
            let written = head.needs.0.iter().filter(|(_, need)| !need.writes.is_empty());
            written.for_each(|(resource, _)| caches.review_access(resource));
        }
        if coverage.awaited_by(head).any(|resource| caches.health(resource) == Health::Syncing) {
            return false;
        }
        let Some(status) = self.status(head, mark, &previous) else { return false };
        if status == previous {
            return true;
        }
        let track = self.tracks.entry(head.uid.clone()).or_default();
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
                    warn!(policy = head.id.as_str(), error = error.to_string(), "cannot write the status");
                }
                // With no version, even an urgent change waits its turn.
                track.version.clear();
                return false;
            }
        }
        for notice in status::notices(&previous, &status) {
            info!(policy = head.id.as_str(), reason = notice.reason, note = notice.note, "status");
            events::publish(&self.client, &object, &notice).await;
        }
        true
    }

    /// `None` while something that it depends on is under way.
    fn status(&self, head: &Head, mark: Mark, previous: &PolicyStatus) -> Option<PolicyStatus> {
        let (mut obstacles, mut missing) = (Vec::new(), Vec::new());
        let mut obstruct = |reason, message| obstacles.push(Obstacle { reason, message });
        let caches = &self.inputs.caches;
        for (resource, need) in head.needs.0.iter().filter(|_| !matches!(head.activity, Activity::Invalid(_))) {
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
                Health::Forbidden => obstruct("Forbidden", lacking("list and watch".into())),
                Health::Unsupported => {
                    obstruct("Unsupported", format!("{resource} cannot be listed, watched and patched"))
                }
                Health::Failing(cause) => obstruct("Unavailable", format!("cannot list {resource}: {cause}")),
                Health::Synced if denied.is_empty() => {}
                Health::Synced => {
                    obstruct("Forbidden", lacking(Vec::from_iter(denied.iter().map(|verb| verb.as_str())).join(" or ")))
                }
            }
        }
        match self.standings.failure() {
            Some(cause) => obstruct("NotInstalled", cause),
            None if self.standings.are_current(mark) => {}
            None => return None,
        }
        self.inputs.with_tallies(mark, |tallies: &[&Tally]| {
            let fights = tallies.iter().flat_map(|tally| tally.examples(&head.id, Category::Obstructed)).take(1);
            obstacles.extend(
                fights.map(|it| Obstacle { reason: "Contested", message: format!("{}: {}", it.object, it.message) }),
            );
            status::status(head, &Situation { obstacles, missing, tallies }, previous, Timestamp::now())
        })
    }
}
