//! Sets keys on objects as they are written.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{decide::KeySources, guard::Phase, input::Input};
use crate::{
    k8s::{Paths, ResourceName},
    policy::PolicyMeta,
    policy_set::PolicySet,
    webhook::{Mutator, Review, Rule},
};

impl Mutator for KeySources {
    fn rules(&self, policy_set: &PolicySet) -> Vec<Rule> {
        let policies = policy_set.policies.metas().filter(|policy| policy.sets_keys && policy.is_active());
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
        watches.needs.0.get(resource).filter(|_| watches.keyed.contains_key(resource)).map(|need| need.paths.clone())
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        let Review { object, stored, by_kubelet, policy_set, caches, .. } = *review;
        Box::pin(async move {
            let mut input =
                review.lookup.resolve(|find| Input::gather(object, policy_set, Timestamp::now(), find)).await;
            let phase = Phase::Admission { stored, by_kubelet };
            self.prepare(&mut input, policy_set, caches, phase);
            let mut decision = self.decide(&input, policy_set, phase);
            review.response.edits.append(&mut decision.edits);
            review.response.findings.extend(decision.findings);
            review.response.warnings.extend(decision.warnings);
        })
    }
}
