//! Finds the objects whose keys a change to policies may affect, so that the others are left alone.

use jiff::Timestamp;

use super::{decide::KeySources, input::Input, record::may_own};
use crate::{
    k8s::{Object, ObjectId, Objects},
    policy::{Category, Findings},
    policy_set::PolicyChanges,
};

impl KeySources {
    /// An object may be listed more than once.
    pub fn affected_by(
        &self,
        changes: &PolicyChanges,
        findings: &Findings,
        objects: &dyn Objects,
        now: Timestamp,
    ) -> Vec<ObjectId> {
        let versions = Vec::from_iter(changes.versions().map(|policy| &policy.meta).filter(|meta| meta.sets_keys));
        let mut ids = Vec::from_iter(self.0.iter().flat_map(|source| source.map_policies(changes, objects, now)));
        for (resource, reads) in &changes.new.watches.keyed {
            // Every decision on the resource can change when it starts or stops reading another resource.
            let reads_differ = changes.old.watches.keyed.get(resource) != Some(reads);
            let versions = Vec::from_iter(versions.iter().filter(|policy| policy.resources.contains(resource)));
            let may_match = |object: &Object| {
                let input = Input::gather(object, changes.new, now, |id| objects.get_synced(id));
                versions
                    .iter()
                    .any(|policy| policy.scope.evaluate(&input, |name| object.labels().get(name)).may_match())
            };
            let affected = objects.all(resource).into_iter().filter(|object| {
                reads_differ
                    || changes.ids.iter().any(|policy| may_own(policy, object))
                    || !versions.is_empty() && may_match(object)
            });
            ids.extend(affected.map(|object| object.id.clone()));
        }
        // Selectors also see the labels that other policies are about to write, which no cache has yet.
        for (author, entry) in &changes.new.ledger.0 {
            if entry.labels().any(|label| versions.iter().any(|policy| policy.scope.reads_label(label))) {
                ids.extend(findings.objects_in(author, Category::Pending).cloned());
            }
        }
        ids
    }
}
