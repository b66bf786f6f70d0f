//! The compiled policies of all kinds, found by identity or listed by rank.

use std::{collections::BTreeMap, sync::Arc};

use kube::Resource;

use super::{
    kind::{PolicyKind, Rules},
    meta::{Policy, PolicyId, PolicyMeta},
};
use crate::k8s::{Needs, Object, ObjectId, Paths, ResourceName};

#[derive(Clone, Debug, Default)]
pub struct Policies {
    /// Each kind has its policies with the highest rank first.
    by_kind: Vec<(PolicyKind, Vec<Arc<Policy>>)>,
    by_id: BTreeMap<PolicyId, Arc<Policy>>,
}

impl Policies {
    /// Starts with no policy of these kinds.
    pub fn new(kinds: impl IntoIterator<Item = PolicyKind>) -> Self {
        Self { by_kind: kinds.into_iter().map(|kind| (kind, Vec::new())).collect(), by_id: BTreeMap::new() }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &PolicyKind> {
        self.by_kind.iter().map(|(kind, _)| kind)
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceName> {
        self.kinds().map(|kind| &kind.resource)
    }

    pub fn has_resource(&self, resource: &ResourceName) -> bool {
        self.resources().any(|known| known == resource)
    }

    /// Returns `None` for a kind that this release does not have, which a later one may have left in the ledger.
    pub fn kind_of(&self, id: &PolicyId) -> Option<&PolicyKind> {
        self.kinds().find(|kind| *kind.name == *id.kind())
    }

    /// Returns the policy's kind if the policy is known not to exist.
    pub fn kind_if_deleted(&self, id: &PolicyId) -> Option<&PolicyKind> {
        self.kind_of(id).filter(|_| !self.by_id.contains_key(id))
    }

    pub fn get(&self, id: &PolicyId) -> Option<&Arc<Policy>> {
        self.by_id.get(id)
    }

    pub fn meta(&self, id: &PolicyId) -> Option<&PolicyMeta> {
        self.get(id).map(|policy| &policy.meta)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.by_kind.iter().flat_map(|(_, policies)| policies)
    }

    pub fn metas(&self) -> impl Iterator<Item = &PolicyMeta> {
        self.iter().map(|policy| &policy.meta)
    }

    /// Lists the valid policies of one kind, with the highest rank first.
    pub fn of<R: Rules>(&self) -> impl Iterator<Item = (&PolicyMeta, &R)> {
        let of_kind = self.by_kind.iter().filter(|(kind, _)| *kind.name == *R::Api::kind(&()));
        of_kind.flat_map(|(_, policies)| policies).filter_map(|policy| policy.downcast())
    }

    /// Adds a policy from a file, and returns it. It replaces any policy of that name, whatever their generations.
    pub fn replace(&mut self, policy: &Object, own_namespace: &str) -> Option<&PolicyMeta> {
        self.update(&policy.id, None, own_namespace);
        self.update(&policy.id, Some(policy), own_namespace);
        self.meta(&PolicyId::new(&policy.kind.api.kind, &policy.id.name))
    }

    /// Applies a new version of an object of any kind, or its deletion if `version` is `None`. Returns true if the
    /// object is a policy whose spec is new, changed or gone.
    pub fn update(&mut self, object: &ObjectId, version: Option<&Object>, own_namespace: &str) -> bool {
        let Some((kind, ranked)) = self.by_kind.iter_mut().find(|(kind, _)| kind.resource == object.resource) else {
            return false;
        };
        let id = PolicyId::new(&kind.name, &object.name);
        let known = self.by_id.get(&id).map(|it| (&it.meta.uid, it.meta.generation));
        if known == version.map(|it| (&it.uid, it.generation)) {
            return false;
        }
        self.by_id.remove(&id);
        ranked.retain(|policy| policy.meta.id != id);
        if let Some(policy) = version.map(|version| Arc::new((kind.compile)(version, own_namespace))) {
            ranked.insert(ranked.partition_point(|other| other.meta.rank() < policy.meta.rank()), policy.clone());
            self.by_id.insert(id, policy);
        }
        true
    }

    /// Returns what must be cached of the policies themselves.
    pub fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        self.resources().for_each(|resource| needs.add(resource.clone(), &Paths::of(&["spec", "status"]), &[]));
        needs
    }
}
