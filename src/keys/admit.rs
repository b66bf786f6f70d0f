//! Sets keys on objects as they are written.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::Value;

use super::{decide::KeySources, input::Input, phase::Phase, size::give_way};
use crate::{
    k8s::{Caches, Field, Object, Paths, ResourceName},
    policy::PolicyMeta,
    policy_set::PolicySet,
    webhook::{Mutator, Review, Rule},
};

impl Mutator for KeySources {
    fn rules(&self, policy_set: &PolicySet) -> Vec<Rule> {
        let policies =
            policy_set.policies.metas().filter(|policy| policy.sets_keys && policy.is_active() && policy.admission);
        let rules = policies.flat_map(|PolicyMeta { resources, scope, .. }| {
            resources.iter().map(|resource| Rule {
                namespace_selector: scope.namespace_selector.clone(),
                object_selector: scope.selector.clone(),
                ..Rule::for_writes(resource.clone())
            })
        });
        rules.collect()
    }

    fn reads(&self, resource: &ResourceName, PolicySet { watches, .. }: &PolicySet) -> Option<Arc<Paths>> {
        let mut paths =
            watches.needs.0.get(resource).filter(|_| watches.read_for_keys.contains_key(resource))?.paths.clone();
        if *resource == ResourceName::JOBS {
            Arc::make_mut(&mut paths).insert(["spec", "template", "metadata", "labels"]);
        }
        Some(paths)
    }

    /// The guards for a Node need the other Nodes, their Pods and Trimtab's own Deployment.
    fn works_before_sync(&self, resource: &ResourceName, _: &PolicySet, _: &Caches) -> bool {
        *resource != ResourceName::NODES
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        let Review { object, stored, by_kubelet, bytes, stored_bytes, policy_set, caches, .. } = *review;
        Box::pin(async move {
            if let Some(edits) = give_way(object, bytes, stored_bytes) {
                let warnings =
                    edits.keys().map(|key| format!("trimtab: removed its {key} to make room for this write"));
                review.response.warnings.extend(warnings);
                return review.response.edits.extend(edits);
            } else if stored.map_or_else(
                || takes_its_templates_labels(object),
                |stored| changes_nothing_that_is_read(object, stored),
            ) {
                return;
            }
            let mut input =
                review.lookup.resolve(|find| Input::gather(object, policy_set, Timestamp::now(), find)).await;
            input.target.user = review.user.filter(|_| stored.is_none());
            let phase = Phase::Admission { stored, by_kubelet };
            self.prepare(&mut input, policy_set, caches, phase);
            let mut decision = self.decide(&input, policy_set, caches, phase);
            review.response.edits.append(&mut decision.edits);
            review.response.findings.extend(decision.findings);
            review.response.warnings.extend(decision.warnings);
            review.response.warnings.extend(decision.replacements.iter().map(|it| format!("trimtab: {it}")));
        })
    }
}

/// Whether an update leaves unchanged all that a decision reads, as most updates do. Any change that is due was then
/// due before, and is left to a repair.
fn changes_nothing_that_is_read(object: &Object, stored: &Object) -> bool {
    !object.differs_from(stored)
        && object.managers == stored.managers
        && object.map(Field::Taint) == stored.map(Field::Taint)
}

/// A Job without labels gets its template's, with those that the API server adds to the template after admission, such
/// as `job-name`. Any patch would prevent that. By now the Job has a copy of the labels that its template came with.
fn takes_its_templates_labels(object: &Object) -> bool {
    object.id.resource == ResourceName::JOBS && {
        let manifest = object.fields::<Value>().unwrap_or_default();
        let labels = &manifest["spec"]["template"]["metadata"]["labels"];
        object.labels().keys().next().is_none() || *labels == Value::from_iter(object.labels().iter())
    }
}
