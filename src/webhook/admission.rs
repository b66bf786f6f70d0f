//! A review in, a patch out.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use parking_lot::RwLock;
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tracing::debug;

use super::{
    lookup::{Finder, Lookup},
    review::{Answer, Request, Review},
};
use crate::{
    budget::{self, Context, Index},
    cluster::{Caches, Health, MIRROR, Manifest, Metrics, Object, ResourceName, ReviewOutcome},
    node::Rosters,
    placement::{self, hub::taints},
    policy::{Decision, Fact, Occasion, Subject, log_changes, patch},
    rulebook::Rulebook,
};

pub struct Admission {
    rulebooks: watch::Receiver<Arc<Rulebook>>,
    caches: Arc<Caches>,
    finder: Finder,
    index: Arc<RwLock<Index>>,
    rosters: Arc<RwLock<Rosters>>,
    pub(super) metrics: Arc<Metrics>,
}

impl Admission {
    pub fn new(
        client: Client,
        rulebooks: watch::Receiver<Arc<Rulebook>>,
        caches: &Arc<Caches>,
        index: &Arc<RwLock<Index>>,
        rosters: &Arc<RwLock<Rosters>>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let finder = Finder::new(client, caches);
        Self {
            rulebooks,
            caches: caches.clone(),
            finder,
            index: index.clone(),
            rosters: rosters.clone(),
            metrics: metrics.clone(),
        }
    }

    /// Fails only for what is no review at all.
    pub(super) async fn review(&self, body: &[u8]) -> serde_json::Result<(ReviewOutcome, String)> {
        let body = str::from_utf8(body).map_err(serde::de::Error::custom)?;
        let request = match serde_json::from_str(body) {
            Ok(Review { request }) => request,
            // A review of an object that cannot be read is still answered.
            Err(error) => {
                let Review::<IgnoredAny> { request } = serde_json::from_str(body)?;
                note_unreadable(&request.resource(), &error);
                return Ok((ReviewOutcome::Unchanged, request.respond(Answer::default())?));
            }
        };
        let answer = self.answer(&request).await.unwrap_or_default();
        let outcome = if answer.patch.is_empty() { ReviewOutcome::Unchanged } else { ReviewOutcome::Patched };
        Ok((outcome, request.respond(answer)?))
    }

    async fn answer(&self, request: &Request<Manifest<'_>>) -> Option<Answer> {
        let rulebook = self.rulebooks.borrow().clone();
        let resource = request.resource();
        let keep = &rulebook.coverage.needs.0.get(&resource).filter(|_| request.is_someone_elses_write())?.paths;
        let (object, stored) = request.objects(keep).inspect_err(|error| note_unreadable(&resource, error)).ok()?;
        if resource == ResourceName::PODS && object.annotation(MIRROR).is_some() {
            return None;
        }
        let (stored, mut lookup) = (stored.as_ref(), self.finder.begin());
        let mut decision = Decision::default();
        if rulebook.coverage.keyed.contains_key(&resource) {
            let subject = self.with_node_facts(lookup.subject(&object, &rulebook).await, stored);
            decision = rulebook.decide(&subject, Occasion::Admission { stored, by_kubelet: request.is_by_a_kubelet() });
        }
        let Decision { mut edits, findings: mut changes, warnings, .. } = decision;
        let mut answer = Answer { warnings, patch: Vec::new() };
        if resource == ResourceName::BUDGETS && !rulebook.coverage.budgeted.is_empty() {
            let admitted = self.admit_budget(&object, stored, &rulebook, &mut lookup).await;
            answer.warnings.extend(admitted.warnings());
            changes.extend(admitted.changes());
            edits.extend(admitted.edits);
            answer.patch.extend(admitted.operations);
        }
        if resource == placement::api::CLUSTERS && rulebook.policies.stamps_taints() && !object.deleting {
            let stamped = taints::stamped(&object, stored, Timestamp::now());
            answer.patch.extend(stamped.map(|taints| patch::put(&taints::PATH, taints)));
        }
        answer.patch.extend(patch::operations(&object, &edits));
        if !request.is_a_dry_run() {
            log_changes("admitted", &object.id, &changes);
        }
        Some(answer)
    }

    fn with_node_facts<'a>(&self, mut subject: Subject<'a>, stored: Option<&Object>) -> Subject<'a> {
        if let Some(facts) = subject.facts_id() {
            // A Node that is already there may have facts that this replica has yet to hear of.
            if stored.is_none() && self.caches.health(&facts.resource) == Health::Synced {
                subject.take_missing_facts_as_absent();
            }
            subject.seats = self.rosters.read().provisional_seats(&subject);
        }
        subject
    }

    async fn admit_budget(
        &self,
        object: &Object,
        stored: Option<&Object>,
        rulebook: &Rulebook,
        lookup: &mut Lookup<'_>,
    ) -> budget::Admitted {
        let budgeted = &rulebook.coverage.budgeted;
        let namespace = match object.id.namespace_id().filter(|id| budgeted.contains(&id.resource)) {
            Some(id) => lookup.get(&id).await,
            None => None,
        };
        let context = Context {
            policies: &rulebook.policies.budget,
            tenures: &rulebook.tenures,
            index: &self.index.read(),
            namespace: namespace.map_or(Fact::Unknown, Fact::Known),
            now: Timestamp::now(),
        };
        let is_complete =
            budgeted.iter().all(|resource| matches!(self.caches.health(resource), Health::Synced | Health::Absent));
        budget::admit(object, stored, is_complete.then_some(&context))
    }
}

fn note_unreadable(resource: &ResourceName, error: &serde_json::Error) {
    debug!(%resource, error = error.to_string(), "cannot read the object; leaving it alone");
}
