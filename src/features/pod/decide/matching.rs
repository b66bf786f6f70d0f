//! Finds the policies that match a new Pod, with the labels and annotations that it is about to get.

use super::super::rules::PodRules;
use crate::{
    k8s::{Edits, Field, Key, Object},
    policy::{MatchResult, Policies, PolicyMeta, Target, Variables},
};

/// Matches a Pod, including the rule that keeps policies away from operators, which would replace a Pod that differs
/// from what they asked for.
pub fn evaluate(policy: &PolicyMeta, pod: &Target, edits: &Edits) -> MatchResult {
    let is_built_in = |owner: &_| Target::resource_of(owner).is_some();
    if pod.object.controller().is_some_and(|it| !is_built_in(it) && !policy.scope.names_owner(&it.kind, it.group())) {
        return MatchResult::Differs("an operator controls it, and match.ownerKinds does not name its kind");
    }
    let label =
        |name: &str| edits.get(&Key::label(name)).map_or_else(|| pod.object.labels().get(name), Option::as_deref);
    policy.scope.evaluate_with(pod, &label, &Variables::new(pod, &|field| keys(pod.object, edits, field)))
}

/// Returns the policies in force that match a new Pod, with the highest rank first.
pub fn matching<'a>(policies: &'a Policies, pod: &Target, edits: &Edits) -> Vec<(&'a PolicyMeta, &'a PodRules)> {
    let in_force = policies.of::<PodRules>().filter(|(policy, _)| policy.is_active());
    in_force.filter(|(policy, _)| evaluate(policy, pod, edits) == MatchResult::Matches).collect()
}

/// Lists the Pod's labels or annotations as they are about to be.
pub(super) fn keys<'a>(pod: &'a Object, edits: &'a Edits, field: Field) -> Vec<(&'a str, &'a str)> {
    let edited =
        edits.iter().filter(|(key, _)| key.field == field).filter_map(|(key, it)| Some((&*key.name, it.as_deref()?)));
    pod.strings(field).iter().chain(edited).collect()
}
