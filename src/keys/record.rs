//! The ownership record is an annotation that lists which of an object's keys Trimtab has set, and for which policy.
//!
//! ```json
//! {"v":1,"owners":{"MetadataPolicy/ownership":{"labels":{"team":"86f7e437"}}}}
//! ```

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::seal::Seal;
use crate::{
    k8s::{Digest, Field, Key, Object, Strings},
    policy::{PolicyId, api::RECORD},
};

const VERSION: u32 = 1;

/// How Trimtab came to own a key, which decides whether Trimtab may remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The key was missing, and Trimtab added it.
    Added,
    /// The key already had the wanted value. The digest is of the field managers that declared it at that time.
    Adopted(Digest),
    /// Trimtab added the key, and these field managers have since written it back together with the record, as a
    /// restore from a backup does.
    Replayed(Digest),
    /// Trimtab replaced someone's value, or another field manager has since declared the key. It is never removed.
    Shared,
}

impl Origin {
    pub fn is_added(self) -> bool {
        matches!(self, Self::Added | Self::Replayed(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordEntry {
    pub policy: PolicyId,
    /// This is the digest of the value that Trimtab set. Any other value is someone else's.
    pub value: Digest,
    pub origin: Origin,
    /// For a staggered delay with stable spacing, this is the Node's slot.
    pub slot: Option<u32>,
}

impl fmt::Display for RecordEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Added => write!(f, "{}", self.value),
            Origin::Adopted(managers) => write!(f, "{} adopted {managers}", self.value),
            // A release that does not know the last word takes the key for adopted, and so still owns it.
            Origin::Replayed(managers) => write!(f, "{} adopted {managers} replayed", self.value),
            Origin::Shared => write!(f, "{} shared", self.value),
        }?;
        self.slot.map_or(Ok(()), |slot| write!(f, " slot {slot}"))
    }
}

impl RecordEntry {
    fn parse(policy: &PolicyId, text: &str) -> Option<Self> {
        let (text, slot) = text.split_once(" slot ").map_or((text, None), |(text, slot)| (text, slot.parse().ok()));
        let mut words = text.split(' ');
        let value = words.next()?.parse().ok()?;
        let origin = match words.next() {
            None => Origin::Added,
            Some("adopted") => match (words.next()?.parse().ok()?, words.next()) {
                (managers, Some("replayed")) => Origin::Replayed(managers),
                (managers, _) => Origin::Adopted(managers),
            },
            Some(_) => Origin::Shared,
        };
        Some(Self { policy: policy.clone(), value, origin, slot })
    }

    /// Estimates what an entry adds to the annotations as the first entry of a record, without a slot or a seal.
    pub fn estimated_bytes(key: &Key, policy: &PolicyId) -> usize {
        let frame = r#"{"v":1,"owners":{"":{"annotations":{"":"00000000 adopted 00000000 replayed"}}}}"#;
        RECORD.len() + frame.len() + key.name.len() + policy.as_str().len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub entries: BTreeMap<Key, RecordEntry>,
    /// A later release wrote the record, so this one must not rewrite it.
    pub is_newer: bool,
    seal: Option<Seal>,
}

/// The JSON in the annotation.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    v: u32,
    owners: BTreeMap<PolicyId, ByField>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seal: Option<String>,
}

/// A text for each of some keys.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ByField {
    #[serde(skip_serializing_if = "Strings::is_empty")]
    labels: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    annotations: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    taints: Strings,
}

impl ByField {
    pub fn insert(&mut self, key: &Key, text: String) {
        let texts = match key.field {
            Field::Label => &mut self.labels,
            Field::Annotation => &mut self.annotations,
            Field::Taint => &mut self.taints,
        };
        texts.insert(key.name.to_string(), text);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &String)> {
        let fields =
            [(Field::Label, &self.labels), (Field::Annotation, &self.annotations), (Field::Taint, &self.taints)];
        fields
            .into_iter()
            .flat_map(|(field, texts)| texts.iter().map(move |(name, text)| (Key::new(field, name), text)))
    }
}

impl Record {
    /// Reads an object's record. One that cannot be parsed, or lacks the seal that it should have, owns nothing.
    pub fn of(object: &Object, seal: Option<&Seal>) -> Self {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let mut record = Self { seal: seal.cloned(), ..Self::default() };
        let Some(text) = object.annotation(RECORD) else {
            return record;
        };
        let Ok(Stored { v: VERSION, owners, seal: found }) = serde_json::from_str(text) else {
            let is_newer = serde_json::from_str(text).is_ok_and(|Versioned { v }| v > VERSION);
            return Self { is_newer, ..record };
        };
        if seal.is_some_and(|seal| found != seal.sign(&owners)) {
            return record;
        }
        for (policy, owned) in &owners {
            record
                .entries
                .extend(owned.iter().filter_map(|(key, text)| Some((key, RecordEntry::parse(policy, text)?))));
        }
        record
    }

    /// Lists the entries whose keys still have the recorded values. A key that another field manager has since
    /// declared becomes `Shared`, unless that manager only replayed it.
    pub fn verified(&self, object: &Object) -> impl Iterator<Item = (Key, RecordEntry)> {
        let is_intact =
            |(key, entry): &(&Key, &RecordEntry)| object.get(key).is_some_and(|value| Digest::of(value) == entry.value);
        self.entries.iter().filter(is_intact).map(|(key, entry)| {
            let origin = match (entry.origin, object.managers.declaring(key)) {
                (Origin::Adopted(then) | Origin::Replayed(then), Some(now)) if then == now => entry.origin,
                (origin @ Origin::Shared, _) | (origin, None) => origin,
                (_, Some(_)) if !object.managers.is_replayed(key) => Origin::Shared,
                (Origin::Adopted(_), Some(now)) => Origin::Adopted(now),
                (Origin::Added | Origin::Replayed(_), Some(now)) => Origin::Replayed(now),
            };
            (key.clone(), RecordEntry { origin, ..entry.clone() })
        })
    }

    /// Returns the annotation's value, or `None` if Trimtab owns no key.
    pub fn to_annotation(&self) -> Option<String> {
        if self.entries.is_empty() {
            return None;
        }
        let mut stored = Stored { v: VERSION, ..Stored::default() };
        for (key, entry) in &self.entries {
            stored.owners.entry(entry.policy.clone()).or_default().insert(key, entry.to_string());
        }
        stored.seal = self.seal.as_ref().and_then(|seal| seal.sign(&stored.owners));
        serde_json::to_string(&stored).ok()
    }

    /// Returns the Node's slot under a policy. It counts even if someone has edited or removed the delay, so that the
    /// same delay is restored.
    pub fn slot(&self, policy: &PolicyId) -> Option<u32> {
        self.entries.values().filter(|entry| entry.policy == *policy).find_map(|entry| entry.slot)
    }

    pub fn with_entries(&self, entries: BTreeMap<Key, RecordEntry>) -> Self {
        Self { entries, is_newer: self.is_newer, seal: self.seal.clone() }
    }
}

/// Whether the object's record names the policy. It searches the text, which is much cheaper than parsing it.
pub fn may_own(policy: &PolicyId, object: &Object) -> bool {
    let record = object.annotation(RECORD).unwrap_or_default();
    record.match_indices(policy.as_str()).any(|(start, name)| record[start + name.len()..].starts_with('"'))
}

/// Returns the keys that still have the value which Trimtab set, each with its policy. It does not check the seal.
pub fn owners(object: &Object) -> BTreeMap<Key, PolicyId> {
    Record::of(object, None).verified(object).map(|(key, entry)| (key, entry.policy)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Record {
        Record::of(&Object::from_manifest("pods", &json!({"metadata": {"annotations": {RECORD: text}}})), None)
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let text = r#"{"v":1,"owners":{"MetadataPolicy/p":{"labels":{"a":"86f7e437","b":"86f7e437 shared"},"annotations":{"c":"86f7e437 adopted 0000002a slot 3"},"taints":{"d:NoSchedule":"86f7e437"}}}}"#;
        let record = read(text);
        let origins: Vec<_> = record.entries.values().map(|entry| entry.origin).collect();
        assert_eq!(origins, [Origin::Added, Origin::Shared, Origin::Adopted("2a".parse().unwrap()), Origin::Added]);
        assert_eq!(record.entries[&Key::annotation("c")].slot, Some(3));
        assert_eq!(record.entries[&Key::label("a")].value, Digest::of("a"));
        assert_eq!(record.to_annotation().as_deref(), Some(text));
    }

    #[test]
    fn the_seal_of_version_1_does_not_change() {
        assert_eq!(Seal::new("uid", "worker").sign(&Strings::new()).unwrap(), "MigT_B3_QacDmTdytieUXw");
    }

    #[test]
    fn a_damaged_record_owns_nothing_and_a_newer_one_is_known_as_such() {
        assert_eq!(read("{not json"), Record::default());
        assert!(read(r#"{"v":2,"owners":[]}"#).is_newer);
    }
}
