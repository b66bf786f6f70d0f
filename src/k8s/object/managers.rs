//! What `managedFields` says about an object's labels and annotations.

use std::{
    borrow::Cow,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use serde::Deserialize;

use super::{
    digest::Digest,
    json::Members,
    key::{Field, Key},
};

/// The field manager of repairs to other people's objects. Trimtab removes its `managedFields` entry after each repair.
pub const REPAIR_MANAGER: &str = "trimtab";
/// The field manager of Trimtab's own objects, such as budgets, statuses and the ledger.
pub const CONTROLLER_MANAGER: &str = "trimtab-controller";

/// A summary of an object's `managedFields`, which is far smaller than the original.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<Entry<'de>>")]
pub struct Managers {
    /// The hash of each declared key, in order, with a digest of the managers that declare it. A copy of every key
    /// would double the size of a cached object.
    declared: Box<[(u64, Digest)]>,
    /// The index in `managedFields` of the entry that a repair has left.
    pub repair_entry: Option<usize>,
    /// The length of `managedFields`.
    pub entries: usize,
    /// This is true if Trimtab created the object, or wrote some of it as its own.
    pub includes_trimtab: bool,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow, default)]
    manager: Cow<'a, str>,
    #[serde(borrow, default)]
    operation: Cow<'a, str>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<Fields<'a>>,
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow, rename = "f:metadata", default)]
    metadata: MetadataFields<'a>,
}

#[derive(Default, Deserialize)]
struct MetadataFields<'a> {
    #[serde(borrow, rename = "f:labels", default)]
    labels: Members<'a>,
    #[serde(borrow, rename = "f:annotations", default)]
    annotations: Members<'a>,
}

impl Entry<'_> {
    fn is_a_repair(&self) -> bool {
        self.manager == REPAIR_MANAGER && self.operation == "Update"
    }
}

impl From<Vec<Entry<'_>>> for Managers {
    fn from(entries: Vec<Entry>) -> Self {
        let mut claims = Vec::new();
        for entry in entries.iter().filter(|entry| !entry.is_a_repair()) {
            let Some(Fields { metadata }) = &entry.fields else { continue };
            for (field, names) in [(Field::Label, &metadata.labels), (Field::Annotation, &metadata.annotations)] {
                let names = names.keys().filter_map(|name| name.0.strip_prefix("f:"));
                claims.extend(names.map(|name| (hash(field, name), &*entry.manager)));
            }
        }
        claims.sort_unstable();
        let declared = claims.chunk_by(|a, b| a.0 == b.0).map(|claims| {
            (claims[0].0, Digest::of(&Vec::from_iter(claims.iter().map(|(_, manager)| *manager)).join("\n")))
        });
        Self {
            declared: declared.collect(),
            repair_entry: entries.iter().position(Entry::is_a_repair),
            entries: entries.len(),
            includes_trimtab: entries.iter().any(|entry| entry.manager == CONTROLLER_MANAGER),
        }
    }
}

impl Managers {
    /// Returns a digest of the field managers that declare this key, if any does. Repairs do not count.
    pub fn declaring(&self, key: &Key) -> Option<Digest> {
        let found = self.declared.binary_search_by_key(&hash(key.field, &key.name), |&(key, _)| key);
        found.ok().map(|index| self.declared[index].1)
    }
}

fn hash(field: Field, name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((field, name))
}
