//! Who declares an object's labels and annotations, according to `managedFields` and the last-applied annotation.

use std::{
    borrow::Cow,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use serde::Deserialize;

use super::{
    annotations::RECORD,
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
    /// These are in the order of their keys.
    declared: Box<[Declaration]>,
    /// The index in `managedFields` of the entry that a repair has left.
    pub repair_entry: Option<usize>,
    /// The length of `managedFields`.
    pub entries: usize,
    /// This is true if Trimtab created the object, or wrote some of it as its own.
    pub includes_trimtab: bool,
    pub includes_controller_manager: bool,
    pub includes_an_apply: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Declaration {
    /// This is a hash, because a copy of every key would double the size of a cached object.
    key: u64,
    managers: Digest,
    /// Each of the managers also wrote the ownership record.
    is_replayed: bool,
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
            let has_record = metadata.annotations.keys().any(|name| name.0.strip_prefix("f:") == Some(RECORD));
            let manager = (&*entry.manager, Digest::of(&entry.manager));
            for (field, names) in [(Field::Label, &metadata.labels), (Field::Annotation, &metadata.annotations)] {
                let names = names.keys().filter_map(|name| name.0.strip_prefix("f:"));
                claims.extend(names.map(|name| (hash(field, name), manager, has_record)));
            }
        }
        claims.sort_unstable_by_key(|(key, (manager, _), _)| (*key, *manager));
        let declared = claims.chunk_by(|a, b| a.0 == b.0).map(|claims| Declaration {
            key: claims[0].0,
            managers: match claims {
                [(_, (_, only), _)] => *only,
                _ => Digest::of(&Vec::from_iter(claims.iter().map(|(_, (manager, _), _)| *manager)).join("\n")),
            },
            is_replayed: claims.iter().all(|(.., has_record)| *has_record),
        });
        Self {
            declared: declared.collect(),
            repair_entry: entries.iter().position(Entry::is_a_repair),
            entries: entries.len(),
            includes_trimtab: entries.iter().any(|entry| entry.manager == CONTROLLER_MANAGER),
            includes_controller_manager: entries.iter().any(|entry| entry.manager == "kube-controller-manager"),
            includes_an_apply: entries.iter().any(|it| it.operation == "Apply"),
        }
    }
}

impl Managers {
    /// Returns a digest of the field managers that declare this key, if any does. Repairs do not count.
    pub fn declaring(&self, key: &Key) -> Option<Digest> {
        self.find(hash(key.field, &key.name)).map(|it| it.managers)
    }

    /// Whether the key was only ever written together with the ownership record, as a restore or a rollback does.
    pub fn is_replayed(&self, key: &Key) -> bool {
        self.find(hash(key.field, &key.name)).is_some_and(|it| it.is_replayed)
    }

    fn find(&self, key: u64) -> Option<&Declaration> {
        self.declared.binary_search_by_key(&key, |it| it.key).ok().map(|index| &self.declared[index])
    }

    /// Adds the keys in the manifest that `kubectl apply` last applied. It sends only what differs, so it does not
    /// become the manager of a key that already had the manifest's value.
    pub(super) fn add_last_applied(&mut self, manifest: &str) {
        #[derive(Deserialize)]
        struct Applied<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        #[derive(Deserialize)]
        struct Metadata<'a> {
            #[serde(borrow)]
            labels: Option<Members<'a>>,
            #[serde(borrow)]
            annotations: Option<Members<'a>>,
        }
        let Ok(Applied { metadata: Metadata { labels, annotations } }) = serde_json::from_str(manifest) else { return };
        if annotations.as_ref().is_some_and(|it| it.contains_key(RECORD)) {
            return;
        }
        let mut declared = self.declared.to_vec();
        for (field, names) in [(Field::Label, labels), (Field::Annotation, annotations)] {
            let keys = names.iter().flat_map(Members::keys).map(|name| hash(field, &name.0));
            declared.extend(keys.map(|key| Declaration { key, managers: Digest::of(""), is_replayed: false }));
        }
        // The sort is stable, so what `managedFields` says of a key comes first and stays, unless it is a replay.
        declared.sort_by_key(|it| (it.key, it.is_replayed));
        declared.dedup_by_key(|it| it.key);
        self.declared = declared.into();
    }
}

fn hash(field: Field, name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((field, name))
}
