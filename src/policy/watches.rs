//! Which resources must be cached for the policies and the ledger, and which decisions read them.

use std::collections::{BTreeMap, BTreeSet};

use super::meta::PolicyMeta;
use crate::k8s::{Needs, ResourceName};

#[derive(Debug, Default)]
pub struct Watches {
    pub needs: Needs,
    /// Maps each resource on which keys are set or withdrawn to the other resources that the decision reads.
    pub read_for_keys: BTreeMap<ResourceName, BTreeSet<ResourceName>>,
    /// Maps a kind of policy that has its own reconciler to the resources that must be synced before it can decide.
    pub awaited_by_kind: BTreeMap<String, BTreeSet<ResourceName>>,
}

impl Watches {
    /// Whether deciding the keys of an object of `resource` looks at objects of `other`.
    pub fn reads(&self, resource: &ResourceName, other: &ResourceName) -> bool {
        self.read_for_keys.get(resource).is_some_and(|reads| reads.contains(other))
    }

    /// Returns the resources that one kind's reconciler waits for. There are none if neither the policies nor the
    /// ledger have that kind.
    pub fn awaited_for(&self, kind: &str) -> &BTreeSet<ResourceName> {
        static NONE: BTreeSet<ResourceName> = BTreeSet::new();
        self.awaited_by_kind.get(kind).unwrap_or(&NONE)
    }

    /// Lists the resources that the controllers wait for before they reconcile this policy's objects.
    pub fn awaited_by<'a>(&'a self, policy: &'a PolicyMeta) -> impl Iterator<Item = &'a ResourceName> {
        let for_keys = policy.resources.iter().filter_map(|resource| self.read_for_keys.get(resource)).flatten();
        for_keys.chain(self.awaited_for(policy.id.kind()))
    }
}
