//! The ownership record: which of an object's keys are ours, kept in one of its annotations.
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

/// How a key came to be ours, which decides whether it may be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Added,
    /// It was there already, declared by the field managers of this digest.
    Adopted(Digest),
    /// It replaced someone's value, or someone has come to declare it. It is never removed.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordEntry {
    pub policy: PolicyId,
    /// Of the value that we set. Any other value is someone else's.
    pub value: Digest,
    pub origin: Origin,
    /// The place of a staggered delay among the other Nodes'.
    pub slot: Option<u32>,
}

impl fmt::Display for RecordEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Added => write!(f, "{}", self.value),
            Origin::Adopted(managers) => write!(f, "{} adopted {managers}", self.value),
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
            Some("adopted") => Origin::Adopted(words.next()?.parse().ok()?),
            Some(_) => Origin::Shared,
        };
        Some(Self { policy: policy.clone(), value, origin, slot })
    }

    /// The most that an entry adds to a record, when it is the first of all.
    pub fn most_bytes(key: &Key, policy: &PolicyId) -> usize {
        let frame = r#"{"v":1,"owners":{"":{"annotations":{"":"00000000 adopted 00000000"}}}}"#;
        RECORD.len() + frame.len() + key.name.len() + policy.as_str().len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub entries: BTreeMap<Key, RecordEntry>,
    /// Written by a later release, so it must not be rewritten.
    pub is_newer: bool,
    seal: Option<Seal>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    v: u32,
    owners: BTreeMap<PolicyId, Owned>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seal: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Owned {
    #[serde(skip_serializing_if = "Strings::is_empty")]
    labels: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    annotations: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    taints: Strings,
}

fn stamp(seal: Option<&Seal>, owners: &BTreeMap<PolicyId, Owned>) -> Option<String> {
    Some(seal?.over(&serde_json::to_string(owners).ok()?))
}

impl Record {
    /// A record that cannot be read, or lacks the seal that it should have, owns nothing.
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
        if seal.is_some() && found != stamp(seal, &owners) {
            return record;
        }
        for (policy, Owned { labels, annotations, taints }) in &owners {
            for (field, entries) in [(Field::Label, labels), (Field::Annotation, annotations), (Field::Taint, taints)] {
                let parse =
                    |(name, text): (&String, &String)| Some((Key::new(field, name), RecordEntry::parse(policy, text)?));
                record.entries.extend(entries.iter().filter_map(parse));
            }
        }
        record
    }

    /// The entries that still hold for the object, given its values and its field managers.
    pub fn verified(&self, object: &Object) -> impl Iterator<Item = (Key, RecordEntry)> {
        let is_intact =
            |(key, entry): &(&Key, &RecordEntry)| object.get(key).is_some_and(|value| Digest::of(value) == entry.value);
        self.entries.iter().filter(is_intact).map(|(key, entry)| {
            let origin = match (entry.origin, object.managers.declaring(key)) {
                (Origin::Adopted(then), Some(now)) if then == now => entry.origin,
                (_, Some(_)) => Origin::Shared,
                (origin, None) => origin,
            };
            (key.clone(), RecordEntry { origin, ..entry.clone() })
        })
    }

    /// The annotation's value; `None` when nothing is ours.
    pub fn to_annotation(&self) -> Option<String> {
        if self.entries.is_empty() {
            return None;
        }
        let mut stored = Stored { v: VERSION, ..Stored::default() };
        for (key, entry) in &self.entries {
            let owned = stored.owners.entry(entry.policy.clone()).or_default();
            let entries = match key.field {
                Field::Label => &mut owned.labels,
                Field::Annotation => &mut owned.annotations,
                Field::Taint => &mut owned.taints,
            };
            entries.insert(key.name.to_string(), entry.to_string());
        }
        stored.seal = stamp(self.seal.as_ref(), &stored.owners);
        serde_json::to_string(&stored).ok()
    }

    /// The slot counts even if the delay has since been edited or removed, so that the same delay comes back.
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

/// The keys of the object that hold a value of ours, each with its policy.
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
    fn version_1_is_read_and_written_exactly_so() {
        let text = r#"{"v":1,"owners":{"MetadataPolicy/p":{"labels":{"a":"86f7e437","b":"86f7e437 shared"},"annotations":{"c":"86f7e437 adopted 0000002a slot 3"},"taints":{"d:NoSchedule":"86f7e437"}}}}"#;
        let record = read(text);
        let origins: Vec<_> = record.entries.values().map(|entry| entry.origin).collect();
        assert_eq!(origins, [Origin::Added, Origin::Shared, Origin::Adopted("2a".parse().unwrap()), Origin::Added]);
        assert_eq!(record.entries[&Key::annotation("c")].slot, Some(3));
        assert_eq!(record.entries[&Key::label("a")].value, Digest::of("a"));
        assert_eq!(record.to_annotation().as_deref(), Some(text));
    }

    #[test]
    fn a_damaged_record_owns_nothing_and_a_newer_one_is_known_as_such() {
        assert_eq!(read("{not json"), Record::default());
        assert!(read(r#"{"v":2,"owners":[]}"#).is_newer);
    }
}
