//! The webhook's part in a surge: it makes an eviction wait, and notes on the Pod that it was asked for.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::Patch};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::warn;

use super::{
    attempts::Attempts,
    decide::{Answer, Context, NodeState, OPT_OUT},
    records::{REQUESTED, Request},
    rules::{DrainRules, has_policies},
};
use crate::{
    k8s::{Error, EventType, Health, NewEvent, Object, ObjectId, Objects, Paths, ResourceName, events, timed, writer},
    metrics::{EvictionOutcome, Metrics},
    policy_set::PolicySet,
    webhook::{Mutator, Review, Rule},
    workloads::{Index, PodState},
};

pub const EVICTIONS: &str = "pods/eviction";
/// A review waits this long for its note to be written. With the fetches before it, that is within the API server's 2 s.
const NOTE_TIMEOUT: Duration = Duration::from_millis(700);

pub struct EvictionMutator {
    client: Client,
    metrics: Arc<Metrics>,
    index: Arc<RwLock<Index>>,
    /// The requests that could not be written, by their Pods' uids. Without this, a timeout would start again with every
    /// attempt.
    unnoted: Mutex<HashMap<Arc<str>, Request>>,
    /// The attempts during which the Pod's Node could not be read. The note cannot time that wait, because the leader
    /// removes it from a Pod whose Node is in service.
    without_node: Mutex<Attempts>,
}

impl Mutator for EvictionMutator {
    fn rules(&self, policy_set: &PolicySet) -> Vec<Rule> {
        let in_force = policy_set.policies.of::<DrainRules>().filter(|(policy, _)| policy.is_active());
        let rules = in_force.map(|(policy, _)| Rule {
            operations: &["CREATE"],
            has_side_effects: true,
            namespace_selector: policy.scope.namespace_selector.clone(),
            ..Rule::for_writes(EVICTIONS)
        });
        rules.collect()
    }

    fn reads(&self, resource: &ResourceName, policy_set: &PolicySet) -> Option<Arc<Paths>> {
        (*resource == EVICTIONS && has_policies(&policy_set.policies)).then(|| Paths::of(&["deleteOptions"]).into())
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            // `kubectl drain --dry-run=server` says so only in the Eviction's own options.
            let options = review.object.fields::<Value>().unwrap_or_default();
            if !review.is_dry_run && options["deleteOptions"]["dryRun"][0].is_null() {
                let outcome = self.review(review).await;
                self.metrics.count_eviction(outcome);
            }
        })
    }
}

impl EvictionMutator {
    pub fn new(client: Client, metrics: Arc<Metrics>, index: Arc<RwLock<Index>>) -> Self {
        Self { client, metrics, index, unnoted: Mutex::default(), without_node: Mutex::default() }
    }

    async fn review(&self, review: &mut Review<'_>) -> EvictionOutcome {
        // A drain evicts right after it has cordoned, so the caches may not show that yet.
        let id = review.object.id.beside(ResourceName::PODS, &review.object.id.name);
        let pod = review.lookup.latest(&id).await.or_else(|| review.caches.get(&id));
        let Some(pod) = pod else { return EvictionOutcome::Passed };
        let Some(node) = PodState::of(&pod).node else { return EvictionOutcome::Passed };
        let node = node_state(review, &ObjectId::new(ResourceName::NODES, "", &node)).await;

        let (policies, now) = (&review.policy_set.policies, Timestamp::now());
        let unnoted = self.unnoted.lock().remove(&pod.uid).filter(|it| now < it.last + Request::LIFETIME);
        let asked_at = unnoted.map_or(now, |request| request.at);
        let (answer, request) = {
            let context = Context { policies, index: &self.index.read(), objects: review.caches, now };
            match node {
                Some(node) => context.answer(&pod, node, asked_at),
                None => context.answer_without_node(&pod, self.without_node.lock().record(&pod.uid, now)),
            }
        };
        if let Some(request) = request
            && !self.note(&pod, request).await
        {
            return EvictionOutcome::Unprotected;
        }
        let name = &pod.id.name;
        match answer {
            Answer::Pass => EvictionOutcome::Passed,
            Answer::Replaced => EvictionOutcome::Replaced,
            Answer::Unprotected(deployment, why) => {
                self.warn(deployment, "NotSurged", format!("The eviction of Pod {name} does not wait, because {why}"));
                EvictionOutcome::Unprotected
            }
            Answer::TimedOut(deployment) => {
                let note = format!(
                    "The eviction of Pod {name} waits no longer, although no replacement is available. If a second Pod \
                    can never become ready beside the first, annotate the Deployment with {OPT_OUT}: \"false\""
                );
                self.warn(deployment, "SurgeTimedOut", note);
                EvictionOutcome::TimedOut
            }
            Answer::NodeUnread => {
                warn!(object = %pod.id, "an eviction waits no longer, although its Node still cannot be read");
                EvictionOutcome::TimedOut
            }
            Answer::WaitUntil(until) => {
                let seconds = until.duration_since(now).as_secs_f64().ceil();
                review.response.retry_because = Some(format!(
                    "waiting for a replacement of Pod {name} to become available, for at most {seconds}s"
                ));
                EvictionOutcome::Delayed
            }
        }
    }

    /// Returns false if the note is refused. No surge would follow then, so there is nothing to wait for.
    async fn note(&self, pod: &Object, request: Request) -> bool {
        let annotations = json!({REQUESTED: serde_json::to_string(&request).unwrap_or_default()});
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": annotations}}));
        let (api, id) = (Api::<Pod>::namespaced(self.client.clone(), &pod.id.namespace), pod.id.clone());
        // The write goes on after the review has stopped waiting for it.
        let write =
            tokio::spawn(async move { timed(api.patch_metadata(&id.name, &writer::own_params(), &patch)).await });
        let outcome = timeout(NOTE_TIMEOUT, write).await.ok().and_then(Result::ok);
        match outcome {
            Some(Ok(_)) => true,
            None | Some(Err(Error::Unavailable(_))) => {
                let mut unnoted = self.unnoted.lock();
                unnoted.retain(|_, other| request.last < other.last + Request::LIFETIME);
                unnoted.insert(pod.uid.clone(), request);
                true
            }
            Some(Err(error)) => {
                warn!(object = %pod.id, error = error.to_string(), "cannot note an eviction, so it does not wait");
                false
            }
        }
    }

    fn warn(&self, deployment: Arc<Object>, reason: &str, note: String) {
        let (client, event) =
            (self.client.clone(), NewEvent { type_: EventType::Warning, reason: reason.into(), note });
        tokio::spawn(async move { events::publish_once(&client, &deployment, &event).await });
    }
}

/// Returns `None` if the Node cannot be read, and the cache does not say that it is being drained.
async fn node_state(review: &Review<'_>, id: &ObjectId) -> Option<NodeState> {
    let latest = review.lookup.latest(id).await;
    // If Trimtab may not read Nodes at all, no surge would follow a wait.
    if latest.is_some() || review.caches.health(&id.resource) == Health::Forbidden {
        return Some(NodeState::of(latest.as_deref()));
    }
    Some(NodeState::of(review.caches.get(id).as_deref())).filter(|state| state.is_draining())
}
