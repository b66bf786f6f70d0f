//! Findings summed by policy, kept current one object at a time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    api::Example,
    finding::{Category, Finding},
    id::PolicyId,
};
use crate::k8s::ObjectId;

#[derive(Debug, Default)]
pub struct Findings {
    findings: HashMap<ObjectId, Arc<[Finding]>>,
    /// Most objects have the same findings as the one before, and share them.
    latest: Arc<[Finding]>,
    objects: BTreeMap<(PolicyId, Category), BTreeSet<ObjectId>>,
}

impl Findings {
    /// Replaces the object's findings, and says whether that changed anything.
    pub fn set(&mut self, object: &ObjectId, mut findings: Vec<Finding>) -> bool {
        findings.sort_by(|a, b| (&a.policy, a.category).cmp(&(&b.policy, b.category)));
        findings.dedup_by(|a, b| a.policy == b.policy && a.category == b.category);
        if self.findings.get(object).map_or(findings.is_empty(), |old| **old == findings) {
            return false;
        }
        for Finding { policy, category, .. } in &*self.findings.remove(object).unwrap_or_default() {
            let group = (policy.clone(), *category);
            if self.objects.get_mut(&group).is_some_and(|objects| objects.remove(object) && objects.is_empty()) {
                self.objects.remove(&group);
            }
        }
        for Finding { policy, category, .. } in &findings {
            self.objects.entry((policy.clone(), *category)).or_default().insert(object.clone());
        }
        if !findings.is_empty() {
            if *self.latest != findings {
                self.latest = findings.into();
            }
            self.findings.insert(object.clone(), self.latest.clone());
        }
        true
    }

    fn objects_in(&self, policy: &PolicyId, category: Category) -> impl Iterator<Item = &ObjectId> + use<'_> {
        self.objects.get(&(policy.clone(), category)).into_iter().flatten()
    }

    /// Lists the objects that have a finding for this policy. An object with several is listed for each.
    pub fn objects_of<'a>(&'a self, policy: &'a PolicyId) -> impl Iterator<Item = &'a ObjectId> {
        self.objects.iter().filter(move |((owner, _), _)| owner == policy).flat_map(|(_, objects)| objects)
    }

    pub fn count(&self, policy: &PolicyId, category: Category) -> usize {
        self.objects.get(&(policy.clone(), category)).map_or(0, BTreeSet::len)
    }

    /// In the order of their names, so that the same state gives the same status.
    pub fn examples(&self, policy: &PolicyId, category: Category) -> impl Iterator<Item = Example> {
        self.objects_in(policy, category).filter_map(move |object| {
            let finding = self.findings.get(object)?.iter().find(|f| f.policy == *policy && f.category == category)?;
            Some(Example { object: object.to_string(), message: finding.message.to_string() })
        })
    }
}
