//! Adds the defaults to a Pod as it is created.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    api::PodPolicy,
    decide::{Decision, NewPod, decide, matching},
    record::Record,
    rules::{LIMIT_RANGES, PodRules},
};
use crate::{
    k8s::{Caches, Field, Health, Key, Objects, Paths, ResourceName, validation::ANNOTATION_BYTES},
    policy::{Category, Finding, PolicyId, Target},
    policy_set::PolicySet,
    terminal::printable,
    webhook::{Mutator, Review, Rule},
};

/// The defaults may bring a Pod up to this size, which leaves room below etcd's limit of 1.5 MiB.
const LARGEST_POD: usize = 1024 * 1024;

pub struct PodMutator;

impl Mutator for PodMutator {
    fn rules(&self, policy_set: &PolicySet) -> Vec<Rule> {
        let in_force = policy_set.policies.of::<PodRules>().filter(|(policy, _)| policy.is_active());
        let rules = in_force.map(|(policy, _)| Rule {
            operations: &["CREATE"],
            namespace_selector: policy.scope.namespace_selector.clone(),
            object_selector: policy.scope.selector.clone(),
            ..Rule::for_writes(ResourceName::PODS)
        });
        rules.collect()
    }

    fn reads(&self, resource: &ResourceName, policy_set: &PolicySet) -> Option<Arc<Paths>> {
        let policies = (*resource == ResourceName::PODS).then(|| policy_set.policies.of::<PodRules>())?;
        let reads = policies.filter(|(policy, _)| policy.is_active()).map(|(_, rules)| rules.reads.clone());
        reads.reduce(Paths::union)
    }

    /// The webhook waits for every cache except those of Pods and their owners, which it can fetch. No repair completes
    /// a Pod's spec, so half of the defaults, such as a mirrored image without its pull secret, could be worse than none.
    fn works_before_sync(&self, _: &ResourceName, policy_set: &PolicySet, caches: &Caches) -> bool {
        let is_large = |it: &ResourceName| *it == ResourceName::PODS || matches!(it.group(), "apps" | "batch");
        let mut needed = policy_set.policies.of::<PodRules>().flat_map(|(policy, _)| policy.needs.0.keys());
        needed.all(|resource| is_large(resource) || caches.health(resource) != Health::Syncing)
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if review.stored.is_none()
                && let Some(decision) = decide_for(review).await
            {
                respond(review, decision);
            }
        })
    }
}

/// Returns `None` if no policy matches the Pod.
async fn decide_for(review: &mut Review<'_>) -> Option<Decision> {
    let Review { object, user, policy_set: PolicySet { policies, .. }, caches, .. } = *review;
    let (now, edits) = (Timestamp::now(), &review.response.edits);
    let target = review.lookup.resolve(|find| Target::gather(object, now, find)).await;
    let target = Target { user, ..target.in_cluster(&policies.cluster) };
    let matching = matching(policies, &target, edits);
    if matching.is_empty() {
        return None;
    }
    let (spec, IgnoredAny): (Value, _) = object.spec_and_status();
    let limit_ranges = Some(LIMIT_RANGES.into())
        .filter(|it| caches.is_synced(it))
        .map(|it| caches.in_namespace(&it, &object.id.namespace));
    let pod = NewPod { target, spec: &spec, edits, limit_ranges: limit_ranges.as_deref() };
    Some(review.lookup.resolve(|find| decide(&pod, &matching, find)).await)
}

fn respond(review: &mut Review, Decision { operations, changes, record, .. }: Decision) {
    let (object, response) = (review.object, &mut review.response);
    let text = serde_json::to_string(&record).unwrap_or_default();
    let edited = response.edits.iter().filter(|(key, _)| key.field == Field::Annotation);
    let edited: usize = edited.map(|(key, value)| key.name.len() + value.as_ref().map_or(0, String::len)).sum();
    if review.bytes + edited + text.len() + serde_json::to_vec(&operations).map_or(0, |it| it.len()) > LARGEST_POD {
        return response.warnings.push("trimtab: the Pod is too large to get the defaults of PodPolicies".into());
    }
    response.operations.extend(operations);
    let fits = object.annotation_bytes() + edited + Record::ANNOTATION.len() + text.len() <= ANNOTATION_BYTES;
    if fits && object.annotation(Record::ANNOTATION) != Some(&text) {
        response.edits.insert(Key::annotation(Record::ANNOTATION), Some(text));
    }
    response
        .findings
        .extend(changes.iter().map(|it| Finding::new(&it.policy, Category::Pending, format!("set {}", it.field))));
    for (name, outcome) in &record.policies {
        let warning = |(field, why)| format!("trimtab: {} leaves out {field}: {why}", PolicyId::of::<PodPolicy>(name));
        response.warnings.extend(outcome.left_out.iter().map(warning).map(|warning| printable(&warning)));
    }
}
