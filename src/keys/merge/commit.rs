//! Turns a settled draft into edits, findings and the notes for Events.

use std::collections::BTreeSet;

use super::merger::Merger;
use crate::{
    k8s::{Field, Key, ResourceName, validation::ANNOTATION_BYTES},
    keys::{
        phase::Phase,
        record::{Origin, Record, RecordEntry},
        replaced::Replaced,
    },
    policy::{
        Category, Finding,
        api::{RECORD, REPLACED},
    },
    policy_set::Retention,
};

impl Merger<'_> {
    /// Reports to every matching policy that nothing is changed.
    pub fn give_up(&mut self, cause: &str) {
        let matched = self.decision.findings.iter().filter(|finding| finding.category == Category::Matched);
        for policy in matched.map(|finding| finding.policy.clone()).collect::<Vec<_>>() {
            self.decision.warnings.push(format!("trimtab: {policy} changed nothing: {cause}"));
            self.decision.findings.push(Finding::new(&policy, Category::Unresolved, cause));
        }
    }

    /// Reports the edits that overwrite a value of a key which was not among the `owned` ones.
    pub fn note_replacements(&mut self, owned: &BTreeSet<Key>) {
        for (key, (new, policy)) in self.draft.edits.iter().filter(|(key, _)| !owned.contains(key)) {
            let (Some(old), Some(new)) = (self.draft.object.get(key), new) else { continue };
            self.decision.replacements.push(match key.field {
                // More people can read Events than can read a Secret's annotations.
                Field::Annotation => format!("{policy} replaced the value of {key}"),
                Field::Label | Field::Taint => format!("{policy} replaced {old:?} with {new:?} in {key}"),
            });
        }
    }

    /// Reports changes to the Node labels that Trimtab owns. Such a label often gives the Node's location, and only the
    /// Event keeps its old value.
    pub fn note_relabellings(&mut self, owned: &BTreeSet<Key>) {
        let object = self.draft.object;
        let is_noted =
            |key: &Key| object.id.resource == ResourceName::NODES && key.field == Field::Label && owned.contains(key);
        for (key, (new, policy)) in self.draft.edits.iter().filter(|(key, _)| is_noted(key)) {
            self.decision.relabellings.extend(object.get(key).map(|old| match new {
                Some(new) => format!("{policy} changed {key} from {old:?} to {new:?}"),
                None => format!("{policy} removed {key}, which was {old:?}"),
            }));
        }
    }

    /// Turns the draft into edits, and says which policy each is pending for.
    pub fn commit(&mut self, before: &Record) {
        let annotation_bytes = self.draft.annotation_bytes();
        for (key, (value, policy)) in std::mem::take(&mut self.draft.edits) {
            let verb = match (self.draft.object.get(&key), &value) {
                (None, _) => "set",
                (_, None) => "remove",
                _ => "update",
            };
            self.note(&policy, Category::Pending, &key, format!("{verb} {key}"));
            self.decision.authors.insert(key.clone(), policy);
            self.decision.edits.insert(key, value);
        }
        let after = std::mem::take(&mut self.draft.record);
        if after.is_newer {
            return;
        }
        // A stale entry of a policy that is not in force is not worth a write of its own.
        let mut must_write = !self.decision.edits.is_empty();
        let keys: BTreeSet<&Key> = before.entries.keys().chain(after.entries.keys()).collect();
        for key in keys {
            let (old, new) = (before.entries.get(key), after.entries.get(key));
            if old != new
                && !self.decision.edits.contains_key(key)
                && let Some(RecordEntry { policy, .. }) = new.or(old)
                && matches!(self.retentions.get(policy), Some(Retention::Withdraw { .. }))
            {
                must_write = true;
                let verb = if new.is_some() { "record" } else { "let go of" };
                self.note(policy, Category::Pending, key, format!("{verb} {key}"));
            }
        }
        if let Some(text) = must_write.then(|| after.to_annotation())
            && text.as_deref() != self.draft.object.annotation(RECORD)
        {
            self.decision.edits.insert(Key::annotation(RECORD), text);
        }
        if must_write || matches!(self.phase, Phase::Admission { .. }) {
            self.commit_replaced(&after, ANNOTATION_BYTES.saturating_sub(annotation_bytes));
        }
    }

    /// Keeps the replaced values of the keys that are still shared, if they fit in `room`.
    fn commit_replaced(&mut self, record: &Record, room: usize) {
        let (object, mut replaced) = (self.draft.object, std::mem::take(&mut self.draft.replaced));
        replaced.0.retain(|key, _| record.entries.get(key).is_some_and(|entry| entry.origin == Origin::Shared));
        let seal = || self.input.seal_of(self.phase.stored(object).unwrap_or(object));
        // Values with a broken seal stay for people to read, for as long as there is a record.
        let goes_with_record = record.entries.is_empty() && self.decision.edits.contains_key(&Key::annotation(RECORD));
        if replaced == Replaced::of(object, seal) && !goes_with_record {
            return;
        }
        let text = replaced.to_annotation(seal());
        let bytes = |text: Option<&str>| text.map_or(0, |text| REPLACED.len() + text.len());
        let old = object.annotation(REPLACED);
        if text.as_deref() != old && bytes(text.as_deref()) <= bytes(old) + room {
            self.decision.edits.insert(Key::annotation(REPLACED), text);
        }
    }

    /// Reports the owned keys that their policies have stopped naming, so that the ledger keeps those names.
    pub fn note_no_longer_named(&mut self, record: &Record) {
        let resource = &self.draft.object.id.resource;
        for (key, RecordEntry { policy, .. }) in &record.entries {
            if let Some(Retention::Withdraw { ledger, current }) = self.retentions.get(policy)
                && ledger.names(resource, key)
                && !current.names(resource, key)
            {
                self.decision.findings.push(Finding::new(policy, Category::NoLongerNamed, ""));
            }
        }
    }
}
