//! The state of one merge, which its steps share.

use std::collections::BTreeSet;

use crate::{
    k8s::Key,
    keys::{decision::Decision, draft::Draft, guard::Guard, input::Input, phase::Phase},
    policy::{Category, Finding, Policies, PolicyId},
    policy_set::Retentions,
};

pub(super) struct Merger<'a> {
    pub draft: Draft<'a>,
    pub guard: Guard<'a>,
    pub input: &'a Input<'a>,
    pub phase: Phase<'a>,
    pub policies: &'a Policies,
    pub retentions: Retentions<'a>,
    /// This is an upper bound on the size of the draft's annotations.
    pub annotation_bytes: usize,
    /// Policies keep undoing each other on these keys, so the keys stay as they are.
    pub looping: BTreeSet<Key>,
    pub decision: Decision,
}

impl Merger<'_> {
    /// Reports that a key cannot be set, both as a finding and as a warning.
    pub fn refuse(&mut self, policy: &PolicyId, key: &Key, cause: &str) {
        let finding = Finding::new(policy, Category::Unresolved, format!("{key}: {cause}")).about(key);
        self.decision.warnings.push(format!("trimtab: {policy} cannot set {}", finding.message));
        self.decision.findings.push(finding);
    }

    pub fn note(&mut self, policy: &PolicyId, category: Category, key: &Key, message: impl AsRef<str>) {
        self.decision.findings.push(Finding::new(policy, category, message).about(key));
    }
}
