//! The one decision on an object's keys, which the webhook, the reconciler and `plan` share.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    decision::Decision,
    desired::{DesiredKeys, DesiredValue},
    draft::Draft,
    guard::is_left_alone,
    input::Input,
    merge::merge,
    phase::{Holds, Phase},
    record::Record,
    services,
    source::{KeySource, Round},
};
use crate::{
    k8s::{Key, Object, Objects},
    policy::{
        PolicyId, Variables,
        api::{Mode, RECORD},
    },
    policy_set::{PolicySet, Retention, Retentions},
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
        let decision = self.decide(&input, policy_set, objects, phase);
        (input, decision)
    }

    /// Decides which keys to set and remove. The input must have been through `prepare`.
    pub fn decide(&self, input: &Input, policy_set: &PolicySet, objects: &dyn Objects, phase: Phase) -> Decision {
        // A seal needs the name, which a Node with `generateName` gets only after admission.
        if is_left_alone(input.object) || input.seal.is_some() && input.object.id.name.is_empty() {
            return Decision::default();
        } else if let Phase::Admission { .. } = phase {
            return self.admit(input, policy_set, objects, phase);
        }
        let repair = |dry_run: Option<(&PolicyId, &Retention)>| {
            let (retentions, id) = (Retentions { policy_set, dry_run }, dry_run.map(|(id, _)| id));
            sparing_services(input, objects, |input| {
                merge(input, phase, retentions, |it| self.desired(input, it, policy_set, id))
            })
        };
        let mut decision = repair(None);
        // A policy that is not in force gets its findings from a merge of its own, whose edits are dropped.
        let resource = &input.object.id.resource;
        for (policy, retention) in policy_set.dry_runs.iter().filter(|(it, _)| it.meta.resources.contains(resource)) {
            let id = &policy.meta.id;
            decision.findings.extend(repair(Some((id, retention))).findings.into_iter().filter(|it| it.policy == *id));
        }
        decision
    }

    /// Makes only the changes that the write itself calls for. A change that was pending before is left to repair,
    /// because a validator may be refusing it, and would then refuse this write too.
    fn admit(&self, input: &Input, policy_set: &PolicySet, objects: &dyn Objects, phase: Phase) -> Decision {
        let retentions = Retentions { policy_set, dry_run: None };
        let (object, record) = (input.object, Key::annotation(RECORD));
        let stored = phase.stored(object);
        let refusals = Vec::from_iter(policy_set.policies.refusals(&object.id));
        let is_refused = |key: &Key| refusals.iter().any(|it| it.is_of(key) || it.is_of(&record));
        // To put back what the write has dropped or overwritten is no change to the stored object, so nobody refuses it.
        let put_back = |key: &Key, wanted: &DesiredValue, enforces: bool| {
            let is_overwritten = |value| match wanted {
                DesiredValue::Value(wanted) => enforces && wanted != value,
                _ => enforces && *wanted == DesiredValue::Unknown,
            };
            let stored = stored.filter(|_| object.get(key).is_none_or(is_overwritten))?;
            Record::of(stored, input.seal.as_ref()).verified(stored).find(|(owned, _)| owned == key)?;
            Some(DesiredValue::Value(stored.get(key)?.to_owned().into()))
        };
        let admit_but = |pending: &BTreeSet<&Key>| {
            sparing_services(input, objects, |input| {
                merge(input, phase, retentions, |draft| {
                    let mut desired = self.desired(input, draft, policy_set, None);
                    for DesiredKeys { policy, mode, values, copies, .. } in &mut desired {
                        let values = values.iter_mut().map(|(key, value)| (*key, value));
                        for (key, value) in values.chain(copies.iter_mut().map(|(key, value)| (&*key, value))) {
                            // Only the stored object still has a value that came from its creator.
                            let is_from_creation = policy.reads_user && *value == DesiredValue::Unknown;
                            if !policy.admission || is_refused(key) || pending.contains(key) || is_from_creation {
                                *value = put_back(key, value, policy.admission && *mode == Mode::Enforce)
                                    .unwrap_or(DesiredValue::Unknown);
                            }
                        }
                    }
                    desired
                })
            })
        };
        let mut decision = admit_but(&BTreeSet::new());
        let Some(stored) = stored.filter(|_| !decision.edits.is_empty()) else { return decision };

        let (before, holds) = (input.for_version(stored), &Holds::new());
        let pending =
            merge(&before, Phase::Repair { holds }, retentions, |it| self.desired(&before, it, policy_set, None));
        if decision.authors.keys().any(|key| pending.authors.contains_key(key)) {
            decision = admit_but(&pending.authors.keys().collect());
        }
        let keeps_record = object.annotation(RECORD) == stored.annotation(RECORD);
        if decision.authors.is_empty() && keeps_record && pending.edits.contains_key(&record) {
            return Decision { warnings: decision.warnings, ..Decision::default() };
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

/// Merges, and merges again without the changes that would take the object out of a Service.
fn sparing_services(input: &Input, objects: &dyn Objects, merge: impl Fn(&Input) -> Decision) -> Decision {
    let mut input = Cow::Borrowed(input);
    loop {
        let decision = merge(&input);
        let mut disruptions = services::disruptions(input.object, &decision.edits, objects);
        disruptions.retain(|new| input.disruptions.iter().all(|known| known.key != new.key));
        if disruptions.is_empty() {
            return decision;
        }
        input.to_mut().disruptions.append(&mut disruptions);
    }
}
