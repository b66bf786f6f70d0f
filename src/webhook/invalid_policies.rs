//! Warns whoever writes a policy that is invalid. The write goes through, and the policy's status says the same.

use std::{future::ready, sync::Arc};

use futures::future::BoxFuture;

use super::handlers::{Mutator, Review, Rule};
use crate::{
    k8s::{Caches, Paths, ResourceName, misspelling},
    policy::{State, SystemNamespaces},
    policy_set::PolicySet,
    terminal::printable,
};

/// The API server drops a warning that has a control character, and passes on only 4 KiB of warnings in all.
const LONGEST_CAUSE: usize = 600;

pub struct InvalidPolicies {
    pub namespaces: SystemNamespaces,
}

impl Mutator for InvalidPolicies {
    fn rules(&self, policy_set: &PolicySet) -> Vec<Rule> {
        policy_set.policies.resources().cloned().map(Rule::for_writes).collect()
    }

    fn reads(&self, resource: &ResourceName, policy_set: &PolicySet) -> Option<Arc<Paths>> {
        policy_set.policies.has_resource(resource).then(|| Paths::of(&["spec"]).into())
    }

    fn works_before_sync(&self, _: &ResourceName, _: &PolicySet, _: &Caches) -> bool {
        true
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        let Review { object, policy_set, .. } = *review;
        if let Some(kind) = policy_set.policies.kind_for(&object.id.resource) {
            let meta = kind.compile(object, &self.namespaces).meta;
            if let State::Invalid(invalid) = &meta.state {
                let cause = String::from_iter(printable(&invalid.to_string()).chars().take(LONGEST_CAUSE));
                review.response.warnings.push(format!("{} is invalid, so it changes nothing: {cause}", meta.id));
            }
            review.response.warnings.extend(meta.resources.iter().filter_map(misspelling));
        }
        Box::pin(ready(()))
    }
}
