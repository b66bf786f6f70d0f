//! The compiled policies of all kinds, found by identity or listed by rank.

use std::{collections::BTreeMap, sync::Arc};

use kube::Resource;

use super::{
    api::{PolicyStatus, Refusal},
    kind::{PolicyKind, Rules, is_approved},
    meta::{Policy, PolicyId, PolicyMeta, State},
    system_namespaces::SystemNamespaces,
    target::ClusterValues,
};
use crate::k8s::{Needs, Object, ObjectId, Paths, ResourceName};

#[derive(Clone, Debug, Default)]
pub struct Policies {
    /// Each kind has its policies with the highest rank first.
    by_kind: Vec<(PolicyKind, Vec<Arc<Policy>>)>,
    by_id: BTreeMap<PolicyId, Arc<Policy>>,
    /// These are kept apart from the compiled policies, because a change to them is no reason to reconcile anything.
    refusals: BTreeMap<PolicyId, Vec<Refusal>>,
    pub cluster: ClusterValues,
}

impl Policies {
    /// Starts with no policy of these kinds.
    pub fn new(kinds: impl IntoIterator<Item = PolicyKind>) -> Self {
        Self { by_kind: kinds.into_iter().map(|kind| (kind, Vec::new())).collect(), ..Self::default() }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &PolicyKind> {
        self.by_kind.iter().map(|(kind, _)| kind)
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceName> {
        self.kinds().map(|kind| &kind.resource)
    }

    pub fn has_resource(&self, resource: &ResourceName) -> bool {
        self.kind_for(resource).is_some()
    }

    pub fn kind_for(&self, resource: &ResourceName) -> Option<&PolicyKind> {
        self.kinds().find(|kind| kind.resource == *resource)
    }

    /// Returns the id of the policy that this object is, or `None` if the object is of another kind.
    pub fn id_of(&self, object: &ObjectId) -> Option<PolicyId> {
        self.kind_for(&object.resource).map(|kind| PolicyId::new(&kind.name, &object.name))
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

    /// Lists the refusals in all policies' statuses that apply to the object.
    pub fn refusals<'a>(&'a self, object: &'a ObjectId) -> impl Iterator<Item = &'a Refusal> {
        self.refusals.values().flatten().filter(|refusal| refusal.covers(object))
    }

    /// Adds a policy for a plan, and returns it. It replaces any policy of that name, whatever their generations, and
    /// counts as approved.
    pub fn replace(&mut self, object: &Object, namespaces: &SystemNamespaces) -> Option<&PolicyMeta> {
        let mut policy = self.kind_for(&object.id.resource)?.compile(object, namespaces);
        if policy.meta.state == State::Unapproved {
            policy.meta.state = State::Active;
        }
        let id = policy.meta.id.clone();
        self.put(&id, Some(Arc::new(policy)));
        self.meta(&id)
    }

    /// Applies a new version of an object of any kind, or its deletion if `version` is `None`. Returns true if the
    /// object is a policy, and its spec, its approval or the refusals in its status have changed.
    pub fn update(&mut self, object: &ObjectId, version: Option<&Object>, namespaces: &SystemNamespaces) -> bool {
        let Some(kind) = self.kind_for(&object.resource) else { return false };
        let (id, kind) = (PolicyId::new(&kind.name, &object.name), kind.clone());
        let refusals = version.map(|it| PolicyStatus::of(it).refusals).unwrap_or_default();
        let has_other_refusals = self.refusals.remove(&id).unwrap_or_default() != refusals;
        if !refusals.is_empty() {
            self.refusals.insert(id.clone(), refusals);
        }
        let known = self.meta(&id);
        let is_now_approved = known.is_some_and(|it| it.state == State::Unapproved) && version.is_some_and(is_approved);
        if known.map(|it| (&it.uid, it.generation)) == version.map(|it| (&it.uid, it.generation)) && !is_now_approved {
            return has_other_refusals;
        }
        self.put(&id, version.map(|version| Arc::new(kind.compile(version, namespaces))));
        true
    }

    /// Replaces the compiled policy, or removes it.
    pub fn put(&mut self, id: &PolicyId, policy: Option<Arc<Policy>>) {
        let Some((_, ranked)) = self.by_kind.iter_mut().find(|(kind, _)| *kind.name == *id.kind()) else { return };
        self.by_id.remove(id);
        ranked.retain(|policy| policy.meta.id != *id);
        if let Some(policy) = policy {
            ranked.insert(ranked.partition_point(|other| other.meta.rank() < policy.meta.rank()), policy.clone());
            self.by_id.insert(id.clone(), policy);
        }
    }

    /// Returns what must be cached of the policies themselves.
    pub fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        self.resources().for_each(|resource| needs.add(resource.clone(), &Paths::of(&["spec", "status"]), &[]));
        needs
    }
}
