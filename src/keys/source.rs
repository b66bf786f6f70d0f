//! What a feature implements to ask for keys.

use std::sync::Arc;

use jiff::Timestamp;

use super::{desired::DesiredKeys, draft::Draft, input::Input, phase::Phase};
use crate::{
    k8s::{CacheEvent, Caches, Key, ObjectId, Objects},
    policy::{Policies, Policy, PolicyMeta, Variables},
    policy_set::{PolicyChanges, PolicySet},
};

/// A feature's part in the decision on keys. Only `desired` is required.
pub trait KeySource: Send + Sync {
    /// Adds to the input what only this feature knows about the object.
    fn prepare(&self, _input: &mut Input, _policy_set: &PolicySet, _objects: &dyn Objects, _phase: Phase) {}

    /// Adds what the feature's policies want of the object.
    fn desired<'p>(&self, round: &Round<'_, 'p>, desired: &mut Vec<DesiredKeys<'p>>);

    /// Rebuilds any state that the source keeps, before every object is reconciled.
    fn resync(&self, _policy_set: &PolicySet, _objects: &dyn Objects, _now: Timestamp) {}

    /// Is called when this replica becomes the leader. The last leader's writes may not be in the caches yet.
    fn start_leading(&self, _now: Timestamp) {}

    /// Returns the objects that an event affects through what `prepare` reads.
    fn map_event(&self, _event: &CacheEvent, _policy_set: &PolicySet, _caches: &Caches) -> Vec<ObjectId> {
        Vec::new()
    }

    /// Applies changes to policies to the source's state. Returns the objects that the changes affect although no
    /// changed policy's scope matches them.
    fn map_policies(&self, _changes: &PolicyChanges, _objects: &dyn Objects, _now: Timestamp) -> Vec<ObjectId> {
        Vec::new()
    }

    /// Whether this key's value changes often by design, so that a series of new values is no sign of a loop.
    fn is_volatile(&self, _key: &Key) -> bool {
        false
    }
}

/// One round of a merge. One policy can select by a label that another sets, so the sources are asked again
/// until the draft stops changing.
pub struct Round<'a, 'p> {
    pub input: &'a Input<'a>,
    pub draft: &'a Draft<'a>,
    pub variables: &'a Variables<'a>,
    pub policies: &'p Policies,
    pub(super) candidates: Vec<&'p Arc<Policy>>,
}

impl<'p> Round<'_, 'p> {
    /// Lists the policies of one kind that take part in this merge and may match the object.
    pub fn candidates<R: 'static>(&self) -> impl Iterator<Item = (&'p PolicyMeta, &'p R)> {
        self.candidates.iter().filter_map(|policy| policy.downcast())
    }
}
