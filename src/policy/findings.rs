//! Findings are what a decision reports about one policy and one object. They become the policies' statuses, and
//! log lines.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tracing::{Span, info};

use super::{api::Example, hold::Cause, meta::PolicyId};
use crate::k8s::{Key, ObjectId};

/// This is long enough for an API server's refusal, and short enough for a status or a warning.
const LONGEST_MESSAGE: usize = 400;

/// The first six categories are the counts in a policy's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    Matched,
    Pending,
    Unresolved,
    Overridden,
    /// Another controller keeps reverting what the policy writes.
    Contested,
    /// The policy wants a change that is not made.
    Held(Cause),
    /// Like `Contested`, but only a person can end it, so the policy stalls.
    Obstructed,
    /// The object still has something that the policy no longer names, so the ledger must remember it.
    NoLongerNamed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub policy: PolicyId,
    pub category: Category,
    /// The label, annotation or taint that the finding is about, if it is about one.
    pub key: Option<Key>,
    /// The message is one line for people to read. Code must use only the other fields.
    pub message: Box<str>,
}

impl Finding {
    /// Cuts the message to a bounded length, and replaces its control characters with spaces.
    pub fn new(policy: &PolicyId, category: Category, message: impl AsRef<str>) -> Self {
        let text = message.as_ref();
        let message = match text.len() <= LONGEST_MESSAGE && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            true => text.into(),
            false => text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_MESSAGE).collect(),
        };
        Self { policy: policy.clone(), category, key: None, message }
    }

    pub fn about(self, key: &Key) -> Self {
        Self { key: Some(key.clone()), ..self }
    }
}

/// Logs one line for each policy whose pending changes have just been made.
pub fn log_changes(action: &str, object: &ObjectId, findings: &[Finding]) {
    let mut reasons = BTreeMap::<&PolicyId, Vec<&str>>::new();
    for Finding { policy, message, .. } in findings.iter().filter(|finding| finding.category == Category::Pending) {
        reasons.entry(policy).or_default().push(message);
    }
    for (policy, reasons) in reasons {
        info!(object = object.to_string(), policy = policy.as_str(), reason = reasons.join(", "), "{action}");
    }
}

/// Fills in the `policy` field of the span of a review or a reconcile with the policies that have findings.
pub fn record_policies(span: &Span, findings: &[Finding]) {
    if !span.is_disabled() && !findings.is_empty() {
        let policies = BTreeSet::from_iter(findings.iter().map(|finding| finding.policy.as_str()));
        span.record("policy", Vec::from_iter(policies).join(","));
    }
}

/// The findings of all of a controller's objects, indexed by policy.
#[derive(Debug, Default)]
pub struct Findings {
    by_object: HashMap<ObjectId, Arc<[Finding]>>,
    /// These are the findings that were set last. Most objects have the same ones, and share this allocation.
    latest: Arc<[Finding]>,
    by_policy: BTreeMap<(PolicyId, Category), BTreeSet<ObjectId>>,
}

impl Findings {
    /// Replaces the object's findings, and returns true if they have changed. Only the first finding of each policy
    /// and category is kept, except that every refused key is.
    pub fn set(&mut self, object: &ObjectId, mut findings: Vec<Finding>) -> bool {
        findings.sort_by(|a, b| (&a.policy, a.category).cmp(&(&b.policy, b.category)));
        findings.dedup_by(|a, b| {
            a.policy == b.policy && a.category == b.category && a.category != Category::Held(Cause::Refused)
        });
        if self.by_object.get(object).map_or(findings.is_empty(), |old| **old == findings) {
            return false;
        }
        for Finding { policy, category, .. } in &*self.by_object.remove(object).unwrap_or_default() {
            let group = (policy.clone(), *category);
            if self.by_policy.get_mut(&group).is_some_and(|objects| objects.remove(object) && objects.is_empty()) {
                self.by_policy.remove(&group);
            }
        }
        for Finding { policy, category, .. } in &findings {
            self.by_policy.entry((policy.clone(), *category)).or_default().insert(object.clone());
        }
        if !findings.is_empty() {
            if *self.latest != findings {
                self.latest = findings.into();
            }
            self.by_object.insert(object.clone(), self.latest.clone());
        }
        true
    }

    /// Lists the objects that have a finding for this policy. An object with several is listed for each.
    pub fn objects_of<'a>(&'a self, policy: &'a PolicyId) -> impl Iterator<Item = &'a ObjectId> {
        self.by_policy.iter().filter(move |((owner, _), _)| owner == policy).flat_map(|(_, objects)| objects)
    }

    pub fn count(&self, policy: &PolicyId, category: Category) -> usize {
        self.by_policy.get(&(policy.clone(), category)).map_or(0, BTreeSet::len)
    }

    /// Lists the objects that have a finding of this category for the policy.
    pub fn objects(&self, policy: &PolicyId, category: Category) -> impl Iterator<Item = &ObjectId> + use<'_> {
        self.by_policy.get(&(policy.clone(), category)).into_iter().flatten()
    }

    /// Lists each key of the policy that a validator refuses, with its object.
    pub fn refused<'a>(&'a self, policy: &'a PolicyId) -> impl Iterator<Item = (&'a ObjectId, &'a Key)> {
        let refused = Category::Held(Cause::Refused);
        self.objects(policy, refused).flat_map(move |object| {
            let findings = self.by_object.get(object).into_iter().flat_map(|findings| findings.iter());
            let findings = findings.filter(move |it| it.policy == *policy && it.category == refused);
            findings.filter_map(move |finding| Some((object, finding.key.as_ref()?)))
        })
    }

    /// Lists the objects in the order of their names, so that the same state always gives the same status.
    pub fn examples(&self, policy: &PolicyId, category: Category) -> impl Iterator<Item = Example> {
        let example = |(object, finding): (&ObjectId, &Finding)| Example {
            object: object.to_string(),
            message: finding.message.to_string(),
        };
        self.by_object(policy, category).map(example)
    }

    pub fn by_object(&self, policy: &PolicyId, category: Category) -> impl Iterator<Item = (&ObjectId, &Finding)> {
        self.objects(policy, category).filter_map(move |object| {
            Some((object, self.by_object.get(object)?.iter().find(|f| f.policy == *policy && f.category == category)?))
        })
    }
}
