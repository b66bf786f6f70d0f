//! The ledger's entries, and the format in which they are stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    k8s::{Field, Key, ResourceName},
    policy::{Policies, PolicyId, PolicyMeta, api::DeletionPolicy},
};

const VERSION: u32 = 1;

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

    pub fn merge(&mut self, other: Self) {
        self.resources.extend(other.resources);
        self.labels.extend(other.labels);
        self.annotations.extend(other.annotations);
        self.taints.extend(other.taints);
    }

    pub fn names(&self, resource: &ResourceName, key: &Key) -> bool {
        self.resources.contains(resource)
            && match key.field {
                Field::Label => self.labels.contains(&key.name),
                Field::Annotation => self.annotations.contains(&key.name),
                Field::Taint => self.taints.contains(&key.name),
            }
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

    /// Adds what the policy names, and updates its deletion policy. A policy that is not in force sets no key, so
    /// its keys are not added.
    pub fn add_policy(&mut self, policy: &PolicyMeta) {
        if policy.is_active() {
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
}
