//! A draft is an object's keys and ownership record, with the edits that a merge has made so far.

use std::collections::BTreeMap;

use super::{
    input::Input,
    record::{Origin, Record, RecordEntry},
    replaced::Replaced,
};
use crate::{
    k8s::{Digest, Field, Key, Object, validation::ANNOTATION_BYTES},
    policy::{MatchResult, PolicyId, PolicyMeta, Target, Variables, api::RECORD},
};

#[derive(Clone, Debug)]
pub struct Draft<'a> {
    pub(super) object: &'a Object,
    /// This has each key that differs from the object, with the policy that changed it. `None` removes the key.
    pub(super) edits: BTreeMap<Key, (Option<String>, PolicyId)>,
    pub(super) record: Record,
    pub(super) replaced: Replaced,
}

impl<'a> Draft<'a> {
    /// Starts a draft with no edits. At admission the record of the `stored` version counts too, so that a write
    /// which drops or rolls back the record does not turn Trimtab's keys into the user's.
    pub(super) fn new(input: &Input<'a>, record: &Record, stored: Option<&Object>) -> Self {
        let (object, mut entries) = (input.object, BTreeMap::new());
        let sealed = stored.unwrap_or(object);
        let replaced = Replaced::of(sealed, || input.seal_of(sealed));
        if let Some(stored) = stored.filter(|stored| stored.annotation(RECORD) != object.annotation(RECORD))
            && !record.is_newer
        {
            entries.extend(Record::of(stored, input.seal.as_ref()).verified(object));
        }
        entries.extend(record.verified(object));
        Self { object, edits: BTreeMap::new(), record: record.with_entries(entries), replaced }
    }

    /// Returns a draft of the object as it is, for matching a policy outside a merge.
    pub fn of(input: &Input<'a>) -> Self {
        Self::new(input, &input.record(), None)
    }

    /// Returns the value that the key is about to have.
    pub fn get(&self, key: &Key) -> Option<&str> {
        self.edits.get(key).map_or_else(|| self.object.get(key), |(value, _)| value.as_deref())
    }

    pub(super) fn differs_at(&self, key: &Key, other: &Self) -> bool {
        self.edits.get(key) != other.edits.get(key) || self.record.entries.get(key) != other.record.entries.get(key)
    }

    /// Returns a label as the policy's selectors see it, which is without what the policy itself has done to it.
    /// Otherwise a policy that selects by a label which it sets would stop matching as soon as it set it.
    fn label_for(&self, policy: &PolicyId, name: &str) -> Option<&str> {
        let key = Key::label(name);
        match self.record.entries.get(&key).filter(|entry| entry.policy == *policy).map(|entry| entry.origin) {
            Some(origin) if origin.is_added() => None,
            Some(Origin::Shared) if let Some(replaced) = self.replaced.0.get(&key) => Some(replaced),
            _ => self.get(&key),
        }
    }

    /// Says whether the policy matches the object with the labels that it is about to have.
    pub fn evaluate(&self, policy: &PolicyMeta, target: &Target) -> MatchResult {
        let unowned = |field| self.unowned(field).collect();
        policy.scope.evaluate_with(target, &|name| self.label_for(&policy.id, name), &Variables::new(target, &unowned))
    }

    /// Lists the object's labels, the edited ones and the replaced ones, so a label may be listed with several values.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let edited = self.edits.iter().filter_map(|(key, (value, _))| Some((key, value.as_ref()?)));
        let others = edited.chain(&self.replaced.0).filter(|(key, _)| key.field == Field::Label);
        self.object.labels().iter().chain(others.map(|(key, value)| (&*key.name, &**value)))
    }

    /// Lists the keys that Trimtab does not own. Templates see only these.
    pub fn unowned(&self, field: Field) -> impl Iterator<Item = (&str, &str)> {
        let edited = self.edits.keys().filter(move |key| key.field == field && self.object.get(key).is_none());
        let names = self.object.strings(field).keys().chain(edited.map(|key| &*key.name));
        names.filter_map(move |name| {
            let key = Key::new(field, name);
            self.get(&key).filter(|_| !self.record.entries.contains_key(&key)).map(|value| (name, value))
        })
    }

    pub(super) fn set(&mut self, key: &Key, value: &str, policy: &PolicyId, origin: Origin) {
        // A later release's record is not rewritten. The next decision will not own the key, so this one must not
        // either.
        if !self.record.is_newer {
            let entry = RecordEntry { policy: policy.clone(), value: Digest::of(value), origin, slot: None };
            self.record.entries.insert(key.clone(), entry);
        }
        self.edit(key, Some(value), policy);
    }

    /// Drops the key from the record, and gives it back its earlier value, or removes it if it had none.
    pub(super) fn undo(&mut self, key: &Key, earlier: Option<&str>, policy: &PolicyId) {
        self.disown(key);
        self.edit(key, earlier, policy);
    }

    /// Drops the key from the record, and leaves it on the object.
    pub(super) fn disown(&mut self, key: &Key) {
        self.record.entries.remove(key);
    }

    fn edit(&mut self, key: &Key, value: Option<&str>, policy: &PolicyId) {
        if self.object.get(key) == value {
            self.edits.remove(key);
        } else {
            self.edits.insert(key.clone(), (value.map(String::from), policy.clone()));
        }
    }

    /// Returns the size of all annotations once the edits are made and the record is rewritten. Far below the limit
    /// it returns an upper bound, which saves serialising the record.
    pub(super) fn annotation_bytes(&self) -> usize {
        let bytes = |name: &str, value: Option<&str>| value.map_or(0, |value| name.len() + value.len());
        let mut total = self.object.annotation_bytes();
        for (key, (value, _)) in self.edits.iter().filter(|(key, _)| key.field == Field::Annotation) {
            total = total + bytes(&key.name, value.as_deref()) - bytes(&key.name, self.object.get(key));
        }
        if self.record.is_newer {
            return total;
        }
        let entry_bytes =
            self.record.entries.iter().map(|(key, entry)| RecordEntry::estimated_bytes(key, &entry.policy));
        let at_most = total + 2 * entry_bytes.sum::<usize>();
        if at_most < ANNOTATION_BYTES / 16 {
            return at_most;
        }
        total + bytes(RECORD, self.record.to_annotation().as_deref()) - bytes(RECORD, self.object.annotation(RECORD))
    }
}
