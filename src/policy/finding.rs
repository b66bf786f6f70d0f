//! What a decision has to say about one policy and one object.

use std::collections::{BTreeMap, BTreeSet};

use tracing::{Span, info};

use super::id::PolicyId;
use crate::k8s::{Key, ObjectId};

/// Enough for an API server's refusal, and short enough for a status or a warning.
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    Matched,
    Pending,
    Unresolved,
    Overridden,
    Contested,
    /// Contested in a way that only a person can end, so the policy stalls.
    Obstructed,
    /// The object still has something that the policy no longer names, so the ledger must remember it.
    Leftover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub policy: PolicyId,
    pub category: Category,
    /// The label, annotation or taint that the finding is about, if it is about one.
    pub key: Option<Key>,
    /// One line for people to read. Code goes by the other fields.
    pub message: Box<str>,
}

impl Finding {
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

/// One line for each policy whose pending changes have just been made.
pub fn log_changes(how: &str, object: &ObjectId, findings: &[Finding]) {
    let mut reasons = BTreeMap::<&PolicyId, Vec<&str>>::new();
    for Finding { policy, message, .. } in findings.iter().filter(|finding| finding.category == Category::Pending) {
        reasons.entry(policy).or_default().push(message);
    }
    for (policy, reasons) in reasons {
        info!(object = object.to_string(), policy = policy.as_str(), reason = reasons.join(", "), "{how}");
    }
}

/// Fills in the `policy` field of the span of a review or a reconcile with the policies that have findings.
pub fn record_policies(span: &Span, findings: &[Finding]) {
    if !span.is_disabled() && !findings.is_empty() {
        let policies = BTreeSet::from_iter(findings.iter().map(|finding| finding.policy.as_str()));
        span.record("policy", Vec::from_iter(policies).join(","));
    }
}
