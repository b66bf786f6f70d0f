//! Finds the objects whose keys a change to policies may affect, so that the others are left alone.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{decide::KeySources, input::Input, record::may_own};
use crate::{
    k8s::{Field, Object, ObjectId, Objects, ResourceName},
    policy_set::PolicyChanges,
};

impl KeySources {
    /// Lists the objects whose decisions may differ between the old and the new policy set. An object may be
    /// listed more than once.
    pub fn affected_by(&self, changes: &PolicyChanges, objects: &dyn Objects, now: Timestamp) -> Vec<ObjectId> {
        let mut ids = Vec::from_iter(self.0.iter().flat_map(|source| source.map_policies(changes, objects, now)));
        for (resource, reads) in &changes.new.watches.read_for_keys {
            // Every decision on the resource can change when it starts or stops reading another resource.
            let reads_differ = changes.old.watches.read_for_keys.get(resource) != Some(reads);
            let versions = changes.versions().map(|policy| &policy.meta);
            let versions = Vec::from_iter(versions.filter(|meta| meta.sets_keys && meta.resources.contains(resource)));
            let writable = labels_of_unchanged_policies(changes, resource);
            let may_match = |object: &Object| {
                let input = Input::gather(object, changes.new, now, |id| objects.get_synced(id));
                versions.iter().any(|policy| policy.scope.may_match_ignoring(&input, &writable))
            };
            let affected = objects.all(resource).into_iter().filter(|object| {
                reads_differ
                    || changes.ids.iter().any(|policy| may_own(policy, object))
                    || !versions.is_empty() && may_match(object)
            });
            ids.extend(affected.map(|object| object.id.clone()));
        }
        ids
    }
}

/// Returns the labels that the unchanged policies can set or remove on a resource.
///
/// The cached value of such a label does not show whether a selector matches. A selector also sees values that are
/// yet to be written, that only a dry run sets, or that last for only one round of a merge.
fn labels_of_unchanged_policies<'a>(changes: &PolicyChanges<'a>, resource: &ResourceName) -> BTreeSet<&'a str> {
    let applies = |id, resources: &BTreeSet<_>| !changes.ids.contains(id) && resources.contains(resource);
    let entries = changes.new.ledger.0.iter().filter(|(id, entry)| applies(*id, &entry.resources));
    // The ledger lacks the keys of policies that are not in force.
    let policies = changes.new.policies.metas().filter(|policy| applies(&policy.id, &policy.resources));
    let labels = policies.flat_map(|policy| &policy.keys).filter(|key| key.field == Field::Label);
    labels.map(|key| &*key.name).chain(entries.flat_map(|(_, entry)| entry.labels())).collect()
}
