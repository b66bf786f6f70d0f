//! The ledger's entries, and the format in which they are stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    k8s::{Field, Key, ResourceName, stands_for},
    policy::{Policies, PolicyId, PolicyMeta, api::DeletionPolicy},
};

const VERSION: u32 = 1;
/// The entries may take this much of the 1 MiB that a ConfigMap holds.
const MOST_BYTES: usize = 1000 * 1024;
/// An entry takes at most this much besides its names.
const ENTRY_BYTES: usize = 100;

/// The resources and keys that one policy names, or has named and may still have on some object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LedgerEntry {
    pub resources: BTreeSet<ResourceName>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<Arc<str>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    annotations: BTreeSet<Arc<str>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    taints: BTreeSet<Arc<str>>,
    pub deletion_policy: DeletionPolicy,
}

impl LedgerEntry {
    /// Returns an entry with exactly what this version of the policy names.
    pub fn of(policy: &PolicyMeta) -> Self {
        let mut entry = Self { deletion_policy: policy.deletion, ..Self::default() };
        entry.add(&policy.resources, &policy.keys);
        entry
    }

    pub fn add<'a>(
        &mut self,
        resources: impl IntoIterator<Item = &'a ResourceName>,
        keys: impl IntoIterator<Item = &'a Key>,
    ) {
        self.resources.extend(resources.into_iter().cloned());
        for Key { field, name } in keys {
            match field {
                Field::Label => self.labels.insert(name.clone()),
                Field::Annotation => self.annotations.insert(name.clone()),
                Field::Taint => self.taints.insert(name.clone()),
            };
        }
    }

    /// Whether this entry names all that the other does.
    pub fn covers(&self, other: &Self) -> bool {
        self.resources.is_superset(&other.resources)
            && self.labels.is_superset(&other.labels)
            && self.annotations.is_superset(&other.annotations)
            && self.taints.is_superset(&other.taints)
    }

    /// Returns an upper bound on what the entry takes when it is stored. The policy's name may be stored twice.
    fn bytes(&self, id: &PolicyId) -> usize {
        let keys = [&self.labels, &self.annotations, &self.taints].into_iter().flatten().map(|name| &**name);
        let names = keys.chain(self.resources.iter().map(ResourceName::as_str)).chain([id.as_str(); 2]);
        ENTRY_BYTES + names.map(|name| name.len() + r#""","#.len()).sum::<usize>()
    }

    fn merge(&mut self, other: Self) {
        self.resources.extend(other.resources);
        self.labels.extend(other.labels);
        self.annotations.extend(other.annotations);
        self.taints.extend(other.taints);
    }

    pub fn names(&self, resource: &ResourceName, key: &Key) -> bool {
        let names = match key.field {
            Field::Label => &self.labels,
            Field::Annotation => &self.annotations,
            Field::Taint => &self.taints,
        };
        self.resources.contains(resource)
            && (names.contains(&key.name) || names.iter().any(|it| stands_for(it, &key.name)))
    }

    /// Returns the entry that remains when no readable object has anything that `current` omits, or `None` if
    /// nothing remains. All keys stay as long as one of the resources cannot be read.
    pub fn pruned(&self, current: Option<Self>, is_readable: impl Fn(&ResourceName) -> bool) -> Option<Self> {
        let mut resources: BTreeSet<_> = self.resources.iter().filter(|name| !is_readable(name)).cloned().collect();
        if resources.is_empty() {
            return current;
        }
        resources.extend(current.into_iter().flat_map(|current| current.resources));
        Some(Self { resources, ..self.clone() })
    }

    pub fn annotations(&self) -> impl Iterator<Item = &str> {
        self.annotations.iter().map(|name| &**name)
    }

    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().map(|name| &**name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger(pub BTreeMap<PolicyId, LedgerEntry>);

#[derive(Serialize, Deserialize)]
struct Stored<Policies> {
    v: u32,
    policies: Policies,
}

impl Ledger {
    pub fn parse(text: &str) -> Result<Self, String> {
        match serde_json::from_str::<Stored<_>>(text).map_err(|error| error.to_string())? {
            Stored { v: VERSION, policies } => Ok(Self(policies)),
            Stored { v, .. } => Err(format!("it has version {v}, and this release reads version {VERSION}")),
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(&Stored { v: VERSION, policies: &self.0 }).unwrap_or_default()
    }

    /// Lists the deleted policies that asked for their work to be withdrawn.
    pub fn to_withdraw(&self, policies: &Policies) -> BTreeSet<PolicyId> {
        let deleted = self.0.iter().filter(|(id, _)| policies.kind_if_deleted(id).is_some());
        let withdrawn = deleted.filter(|(_, entry)| entry.deletion_policy.withdraws());
        withdrawn.map(|(id, _)| id.clone()).collect()
    }

    /// Whether the policy's entry names all that `names` does. A policy that names no resource needs no entry.
    pub fn covers(&self, id: &PolicyId, names: &LedgerEntry) -> bool {
        names.resources.is_empty() || self.0.get(id).is_some_and(|entry| entry.covers(names))
    }

    /// Adds these names to the policy's entry. Returns false, and adds none, if the ledger could then not be stored.
    pub fn try_add(&mut self, id: &PolicyId, names: LedgerEntry) -> bool {
        if self.covers(id, &names) {
            return true;
        }
        let mut entry = self.0.get(id).unwrap_or(&names).clone();
        entry.merge(names);
        let others = self.0.iter().filter(|(other, _)| *other != id).map(|(id, entry)| entry.bytes(id));
        let fits = others.sum::<usize>() + entry.bytes(id) <= MOST_BYTES;
        if fits {
            self.0.insert(id.clone(), entry);
        }
        fits
    }

    /// Adds what the policy names, and updates its deletion policy. A policy that is not in force sets no key, so
    /// its keys are not added.
    pub fn add_policy(&mut self, policy: &PolicyMeta) {
        if policy.is_active() && !policy.resources.is_empty() {
            self.0.entry(policy.id.clone()).or_default().add(&policy.resources, &policy.keys);
        }
        if let Some(entry) = self.0.get_mut(&policy.id) {
            entry.deletion_policy = policy.deletion;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let text = r#"{"v":1,"policies":{"MetadataPolicy/p":{"resources":["pods"],"labels":["a"],"annotations":["b"],"taints":["c:NoSchedule"],"deletionPolicy":"Withdraw"}}}"#;
        let ledger = Ledger::parse(text).unwrap();
        let entry = &ledger.0[&PolicyId::new("MetadataPolicy", "p")];
        assert!(entry.names(&"pods".into(), &Key::label("a")));
        assert!(!entry.names(&"pods".into(), &Key::label("b")));
        assert!(!entry.names(&"nodes".into(), &Key::label("a")));
        assert_eq!(ledger.to_text(), text);
        assert!(Ledger::parse(r#"{"v":2,"policies":{}}"#).unwrap_err().contains("version 2"));
    }

    #[test]
    fn a_ledger_takes_entries_only_for_as_long_as_it_can_be_stored() {
        let mut entry = LedgerEntry { deletion_policy: DeletionPolicy::Withdraw, ..LedgerEntry::default() };
        let names = Vec::from_iter((0..30).map(|n| format!("{n:0>60}")));
        let keys = names.iter().flat_map(|it| [Key::label(it), Key::annotation(it), Key::taint(it, "NoExecute")]);
        entry.add([&"nodes".into()], &Vec::from_iter(keys));
        let (mut ledger, id) = (Ledger::default(), |n: usize| PolicyId::new("NodePolicy", &n.to_string()));

        let taken = (0..1000).take_while(|n| ledger.try_add(&id(*n), entry.clone())).count();

        assert_eq!(ledger.0.len(), taken);
        assert!((MOST_BYTES * 9 / 10..=MOST_BYTES).contains(&ledger.to_text().len()));
        assert!(ledger.try_add(&id(0), entry));
    }
}
