//! What a feature implements to take part in admission.

use std::sync::Arc;

use futures::future::BoxFuture;
use json_patch::PatchOperation;

use super::lookup::Lookup;
use crate::{
    k8s::{Caches, Edits, Object, Paths, ResourceName, Selector},
    policy::{Finding, User},
    policy_set::PolicySet,
};

/// All mutators share one MutatingWebhookConfiguration, which fails open, and one patch for each review.
pub trait Mutator: Send + Sync {
    /// Says which writes the API server is to send.
    fn rules(&self, policy_set: &PolicySet) -> Vec<Rule>;

    /// Names the resources that the feature itself creates, so that those creates can bypass the webhook.
    fn creates(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns the paths that `mutate` reads of such an object, or `None` if it is not to be called for one.
    /// Reading a path here does not make any cache keep it.
    fn reads(&self, resource: &ResourceName, policy_set: &PolicySet) -> Option<Arc<Paths>>;

    /// Whether a replica that is still filling its first caches may call `mutate`. Return true only if a decision made
    /// from incomplete caches is never worse than leaving the object alone.
    fn works_before_sync(&self, _resource: &ResourceName, _policy_set: &PolicySet, _caches: &Caches) -> bool {
        false
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()>;
}

/// The writes that a mutator wants the API server to send to the webhook.
pub struct Rule {
    /// A subresource is written as in RBAC, such as `pods/eviction`.
    pub resource: ResourceName,
    pub operations: &'static [&'static str],
    /// Whether a review that is not a dry run may write to the cluster.
    pub has_side_effects: bool,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
}

impl Rule {
    /// Asks for every create and update of the resource.
    pub fn for_writes(resource: impl Into<ResourceName>) -> Self {
        let (namespace_selector, object_selector) = Default::default();
        let (resource, operations) = (resource.into(), &["CREATE", "UPDATE"]);
        Self { resource, operations, has_side_effects: false, namespace_selector, object_selector }
    }
}

/// One write that is waiting for admission, with what a mutator needs to decide on it.
pub struct Review<'a> {
    pub object: &'a Object,
    /// On an update, this is the object as it is stored now.
    pub stored: Option<&'a Object>,
    pub user: Option<&'a User>,
    pub by_kubelet: bool,
    pub is_dry_run: bool,
    /// About how much room the object takes in etcd.
    pub bytes: usize,
    /// The same for `stored`, or 0 on a create.
    pub stored_bytes: usize,
    pub policy_set: &'a PolicySet,
    pub caches: &'a Caches,
    pub lookup: Lookup<'a>,
    pub response: Mutation,
}

/// What the mutators have made of a write so far.
#[derive(Default)]
pub struct Mutation {
    /// Changes to keys are kept apart from `operations`, because only one operation may create a missing map.
    pub edits: Edits,
    pub operations: Vec<PatchOperation>,
    pub warnings: Vec<String>,
    /// If this is set, the request is refused with 429, which tells the client to try again.
    pub retry_because: Option<String>,
    /// Each `Pending` finding describes a change that the operations make, and is logged. None reaches a status.
    pub findings: Vec<Finding>,
}
