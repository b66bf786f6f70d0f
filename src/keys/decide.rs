//! The one decision on an object's keys, which the webhook, the reconciler and `plan` share.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    desired::DesiredKeys,
    draft::Draft,
    guard::{Holds, Phase, is_left_alone},
    input::Input,
    merge::{Decision, merge},
    source::{KeySource, Round},
};
use crate::{
    k8s::{Object, Objects},
    policy::{PolicyId, Variables},
    policy_set::PolicySet,
};

/// The key sources of all features.
#[derive(Clone)]
pub struct KeySources(pub Vec<Arc<dyn KeySource>>);

impl KeySources {
    pub fn resync(&self, policy_set: &PolicySet, objects: &dyn Objects, now: Timestamp) {
        self.0.iter().for_each(|source| source.resync(policy_set, objects, now));
    }

    pub fn prepare(&self, input: &mut Input, policy_set: &PolicySet, objects: &dyn Objects, phase: Phase) {
        self.0.iter().for_each(|source| source.prepare(input, policy_set, objects, phase));
    }

    /// Gathers the input from `objects`, and decides on a repair.
    pub fn decide_repair<'a>(
        &self,
        object: &'a Object,
        policy_set: &PolicySet,
        objects: &dyn Objects,
        holds: &Holds,
        now: Timestamp,
    ) -> (Input<'a>, Decision) {
        let mut input = Input::gather(object, policy_set, now, |id| objects.get_synced(id));
        let phase = Phase::Repair { holds };
        self.prepare(&mut input, policy_set, objects, phase);
        let decision = self.decide(&input, policy_set, phase);
        (input, decision)
    }

    /// Decides which keys to set and remove. The input must have been through `prepare`.
    pub fn decide(&self, input: &Input, policy_set: &PolicySet, phase: Phase) -> Decision {
        // A seal needs the name, which a Node with `generateName` gets only after admission.
        if is_left_alone(input.object) || input.seal.is_some() && input.object.id.name.is_empty() {
            return Decision::default();
        }
        let mut decision = merge(input, phase, &policy_set.policies, &policy_set.retentions, |draft| {
            self.desired(input, draft, policy_set, None)
        });
        if matches!(phase, Phase::Repair { .. }) {
            // A policy that is not in force gets its findings from a merge of its own, whose edits are dropped.
            let resource = &input.object.id.resource;
            for (policy, retentions) in
                policy_set.dry_runs.iter().filter(|(it, _)| it.meta.resources.contains(resource))
            {
                let id = &policy.meta.id;
                let dry_run = merge(input, phase, &policy_set.policies, retentions, |draft| {
                    self.desired(input, draft, policy_set, Some(id))
                });
                decision.findings.extend(dry_run.findings.into_iter().filter(|finding| finding.policy == *id));
            }
        }
        decision
    }

    /// Returns what the active policies want, and the one in `dry_run`, with the highest rank first.
    fn desired<'p>(
        &self,
        input: &Input,
        draft: &Draft,
        policy_set: &'p PolicySet,
        dry_run: Option<&PolicyId>,
    ) -> Vec<DesiredKeys<'p>> {
        let mut candidates = policy_set.candidates.find(input, draft.labels());
        candidates.retain(|policy| policy.meta.is_active() || dry_run == Some(&policy.meta.id));
        let unowned = |field| draft.unowned(field).collect();
        let variables = &Variables::new(input, &unowned);
        let round = Round { input, draft, variables, policies: &policy_set.policies, candidates };
        let mut desired = Vec::new();
        self.0.iter().for_each(|source| source.desired(&round, &mut desired));
        desired.sort_by_key(|keys| keys.policy.rank());
        desired
    }
}
