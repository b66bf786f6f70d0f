//! Answers one review for the mutating webhook by asking each mutator in turn.

use std::sync::Arc;

use kube::Client;
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tracing::{Instrument, Span, debug, debug_span, field};

use super::{
    handlers::{Mutation, Mutator, Review},
    lookup::Lookup,
    review::{AdmissionReview, Request},
};
use crate::{
    k8s::{Caches, MIRROR, Manifest, Paths, ResourceName, patch},
    metrics::ReviewOutcome,
    policy::{log_changes, record_policies},
    policy_set::PolicySet,
};

pub struct Admission {
    pub mutators: Vec<Arc<dyn Mutator>>,
    pub policy_sets: watch::Receiver<Arc<PolicySet>>,
    pub client: Client,
    pub caches: Arc<Caches>,
    /// Says whether this replica has filled its first caches.
    pub has_synced_once: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Admission {
    /// Returns the AdmissionReview to answer with. It fails only if the body is not a review at all.
    pub(super) async fn review(&self, body: &[u8]) -> serde_json::Result<(ReviewOutcome, String)> {
        let body = str::from_utf8(body).map_err(serde::de::Error::custom)?;
        let request = match serde_json::from_str(body) {
            Ok(AdmissionReview { request }) => request,
            // A review of an object that cannot be read is still answered.
            Err(error) => {
                let AdmissionReview::<IgnoredAny> { request } = serde_json::from_str(body)?;
                log_unreadable(&request.resource(), &error);
                return Ok((ReviewOutcome::Unchanged, request.respond(&[], Vec::new())?));
            }
        };
        let span = debug_span!("review", object = field::Empty, policy = field::Empty);
        let answer = self.answer(&request, &span).instrument(span.clone()).await.unwrap_or_default();
        if let Some(reason) = &answer.retry_because {
            return Ok((ReviewOutcome::Unchanged, request.ask_to_retry(reason)));
        }
        let outcome = if answer.operations.is_empty() { ReviewOutcome::Unchanged } else { ReviewOutcome::Patched };
        Ok((outcome, request.respond(&answer.operations, answer.warnings)?))
    }

    /// Runs the mutators that apply to the request. Returns `None` if the object is to be left alone.
    async fn answer(&self, request: &Request<Manifest<'_>>, span: &Span) -> Option<Mutation> {
        let (policy_set, resource) = (self.policy_sets.borrow().clone(), request.resource());
        let has_synced_once = (self.has_synced_once)();
        let can_decide = |mutator: &&Arc<dyn Mutator>| {
            has_synced_once || mutator.works_before_sync(&resource, &policy_set, &self.caches)
        };
        let reading = self.mutators.iter().filter(can_decide);
        let (mutators, paths): (Vec<_>, Vec<_>) =
            reading.filter_map(|it| Some((it, it.reads(&resource, &policy_set)?))).unzip();
        let keep = paths.into_iter().reduce(Paths::union).filter(|_| request.is_someone_elses_write())?;
        let (object, stored) = request.objects(&keep).inspect_err(|error| log_unreadable(&resource, error)).ok()?;
        if !span.is_disabled() {
            span.record("object", object.id.to_string());
        }
        if resource == ResourceName::PODS && object.annotation(MIRROR).is_some() {
            return None;
        }
        let [bytes, stored_bytes] = request.bytes();
        let mut review = Review {
            bytes,
            stored_bytes,
            object: &object,
            stored: stored.as_ref(),
            user: request.user_info.as_ref(),
            by_kubelet: request.is_by_a_kubelet(),
            is_dry_run: request.dry_run == Some(true),
            policy_set: &policy_set,
            caches: &self.caches,
            lookup: Lookup::new(&self.client, &self.caches),
            response: Mutation::default(),
        };
        for mutator in mutators {
            mutator.mutate(&mut review).await;
        }
        let mut response = review.response;
        response.operations.extend(patch::operations(&object, &response.edits));
        record_policies(span, &response.findings);
        if request.dry_run != Some(true) {
            log_changes("admitted", &object.id, &response.findings);
        }
        Some(response)
    }
}

fn log_unreadable(resource: &ResourceName, error: &serde_json::Error) {
    debug!(%resource, error = error.to_string(), "cannot read the object; leaving it alone");
}
