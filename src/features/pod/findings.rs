//! What the policies' statuses say of a stored Pod, and of a controller whose Pods are refused. Both come from metadata
//! and Events, because no Pod's spec is cached.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{decide::evaluate, record::Record, rules::PodRules};
use crate::{
    k8s::{Edits, Kind, Object, ObjectId, Objects, Owner, ResourceName},
    policy::{Category, Cause, Finding, MatchResult, Policies, Target},
};

/// A controller tries again at least every 17 minutes, so one that has not failed for this long has stopped trying.
const LONGEST_SILENCE: Duration = Duration::from_secs(30 * 60);

pub fn of_pod(pod: &Object, policies: &Policies, objects: &dyn Objects, now: Timestamp) -> Vec<Finding> {
    let target = Target::gather(pod, now, |id| objects.get_synced(id)).in_cluster(&policies.cluster);
    let (record, mut findings) = (Record::of(pod), Vec::new());
    for (policy, rules) in policies.of::<PodRules>().filter(|_| !pod.deleting) {
        let outcome = record.as_ref().and_then(|record| record.policies.get(policy.id.name()));
        let mut add = |category, message: String| findings.push(Finding::new(&policy.id, category, message));
        // If a condition reads what is not cached, only the record shows that the Pod has matched.
        match (evaluate(policy, &target, &Edits::new()), outcome) {
            (MatchResult::Matches, _) | (MatchResult::Unknown, Some(_)) => add(Category::Matched, String::new()),
            (MatchResult::Fails, _) => {
                add(Category::Unresolved, MatchResult::FAILURE.into());
                continue;
            }
            _ => continue,
        }
        match outcome.filter(|outcome| outcome.defaults == rules.digest) {
            Some(outcome) => {
                outcome.describe_left_out().for_each(|message| add(Category::Unresolved, message));
                outcome.describe_filled().for_each(|message| add(Category::Overridden, message));
            }
            // Nobody restarts a Job's Pod, and its metadata does not say whether it still runs.
            None if pod.controller().is_some_and(|owner| owner.is("batch", "Job")) => {}
            None => add(Category::Pending, "default the Pod that replaces this one".into()),
        }
    }
    findings
}

/// An Event that says that a controller could not create a Pod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedCreate {
    involved_object: Owner,
    last_timestamp: Timestamp,
    message: String,
    reason: String,
}

impl FailedCreate {
    /// Returns the failure with its controller.
    pub fn of(event: &Object) -> Option<(ObjectId, Self)> {
        let failure = event.fields::<Self>().ok().filter(|it| it.reason == "FailedCreate")?;
        Some((event.id.beside(Target::resource_of(&failure.involved_object)?, &failure.involved_object.name), failure))
    }
}

/// Returns findings, and the time at which they run out, if the controller has made no Pod since its last failure.
pub fn of_controller(
    controller: &Object,
    failures: impl Iterator<Item = FailedCreate>,
    policies: &Policies,
    objects: &dyn Objects,
    now: Timestamp,
) -> Option<(Vec<Finding>, Timestamp)> {
    let last = failures.filter(|it| it.involved_object.uid == controller.uid).max_by_key(|it| it.last_timestamp)?;
    let ends = last.last_timestamp.checked_add(LONGEST_SILENCE).ok().filter(|ends| now < *ends)?;
    let (spec, IgnoredAny): (Value, _) = controller.spec_and_status();
    let pods = objects.controlled_by(&ResourceName::PODS.into(), &controller.uid);
    if spec["replicas"] == 0 || pods.iter().any(|pod| pod.created >= Some(last.last_timestamp)) {
        return None;
    }
    // The template is not cached. A ReplicaSet and most Jobs have its labels, and any selector has some of them.
    let has_its_labels = [ResourceName::REPLICA_SETS, ResourceName::JOBS].contains(&controller.id.resource.as_str());
    let labels = if has_its_labels { json!(controller.labels()) } else { spec["selector"]["matchLabels"].clone() };
    let metadata = json!({"namespace": controller.id.namespace, "labels": labels, "ownerReferences": [controller.controller_reference()]});
    let kind = Arc::new(Kind::new(ResourceName::PODS.into(), "v1", "Pod"));
    let pod = Object::parse(&json!({"metadata": metadata}).to_string(), &kind, &Arc::default()).ok()?;
    let target = Target::gather(&pod, now, |id| objects.get_synced(id)).in_cluster(&policies.cluster);
    let matching = policies
        .of::<PodRules>()
        .filter(|(policy, _)| policy.is_active() && evaluate(policy, &target, &Edits::new()).may_match());
    let findings =
        matching.map(|(policy, _)| Finding::new(&policy.id, Category::Held(Cause::PodsRefused), &last.message));
    Some((findings.collect(), ends))
}
