//! The one place that settles precedence and ownership of labels, annotations and taints.

mod commit;
mod merger;
mod ownership;

use std::collections::{BTreeMap, BTreeSet};

use self::merger::Merger;
use super::{
    decision::Decision,
    desired::{DesiredKeys, DesiredValue},
    draft::Draft,
    guard::Guard,
    input::Input,
    phase::Phase,
};
use crate::{
    k8s::{Key, validation::ANNOTATION_BYTES},
    policy::{Category, Finding, PolicyMeta},
    policy_set::{Retention, Retentions},
};

/// One policy can select by a label that another sets. A longer chain than this is a loop.
const MOST_ROUNDS: usize = 16;

/// Merges what the policies want into one decision. `desired` returns what they want of a draft, with the highest
/// rank first. It is called again until the draft stops changing, so the patched object needs no second patch.
pub fn merge<'a>(
    input: &Input,
    phase: Phase,
    retentions: Retentions,
    desired: impl Fn(&Draft) -> Vec<DesiredKeys<'a>>,
) -> Decision {
    let record = input.record();
    let stored = if let Phase::Admission { stored, .. } = phase { stored } else { None };
    let mut merger = Merger {
        draft: Draft::new(input, &record, stored),
        guard: Guard::new(input, phase),
        input,
        phase,
        policies: &retentions.policy_set.policies,
        retentions,
        annotation_bytes: 0,
        looping: BTreeSet::new(),
        decision: Decision::default(),
    };
    let owned = BTreeSet::from_iter(merger.draft.record.entries.keys().cloned());
    merger.settle(desired);
    if merger.draft.annotation_bytes() > ANNOTATION_BYTES.max(input.object.annotation_bytes()) {
        merger.give_up("the ownership record does not fit in the 256 KiB that annotations may take");
    } else {
        merger.note_replacements(&owned);
        merger.note_relabellings(&owned);
        merger.commit(&record);
    }
    merger.note_no_longer_named(&record);
    merger.decision
}

/// For each key, this has the policy that gets it and the value that the policy wants.
type Winners<'a> = BTreeMap<&'a Key, (&'a DesiredKeys<'a>, &'a DesiredValue<'a>)>;

impl Merger<'_> {
    /// Runs rounds until the draft stops changing. If it never does, the merge starts over without the keys that
    /// keep changing, so that all other keys are still set.
    fn settle<'b>(&mut self, desired: impl Fn(&Draft) -> Vec<DesiredKeys<'b>>) {
        let start = self.draft.clone();
        loop {
            let (mut unstable, mut granted) = (BTreeSet::new(), None);
            // The rounds after `MOST_ROUNDS` only find out which keys keep changing.
            for round in 0..2 * MOST_ROUNDS {
                let desired = desired(&self.draft);
                if granted.as_ref() == Some(&desired) {
                    return;
                }
                let changed = self.round(&desired);
                // In the common case an object has no record and gets every key in the first round. If the policies
                // then want the same again, a second round would change nothing.
                granted = (start.record.entries.is_empty() && round == 0 && self.decision.warnings.is_empty())
                    .then_some(desired);
                if changed.is_empty() {
                    return;
                } else if round >= MOST_ROUNDS {
                    unstable.extend(changed);
                }
            }
            self.looping.extend(unstable);
            self.draft = start.clone();
        }
    }

    /// Gives each key to its winner, withdraws the owned keys that have none, and returns the keys that changed.
    fn round(&mut self, desired: &[DesiredKeys]) -> Vec<Key> {
        let before = self.draft.clone();
        self.decision = Decision::default();
        self.annotation_bytes = self.draft.annotation_bytes();
        let winners = self.pick_winners(desired);
        for (key, (keys, wanted)) in &winners {
            self.grant(key, keys, wanted);
        }
        for (key, entry) in before.record.entries.iter().filter(|(key, _)| !winners.contains_key(key)) {
            self.withdraw(key, &entry.policy, entry.origin);
        }
        let mut unowned = Vec::new();
        for DesiredKeys { policy, unwanted, empty, .. } in desired {
            for &key in unwanted.iter().filter(|key| !winners.contains_key(*key)) {
                self.withdraw_unowned(key, &policy.id);
                unowned.push(key);
            }
            for (key, cause) in empty {
                if self.draft.get(key).is_none() {
                    self.note(&policy.id, Category::Unresolved, key, format!("{key}: {cause}"));
                }
            }
        }
        let keys = winners.into_keys().chain(before.record.entries.keys()).chain(unowned);
        keys.filter(|key| self.draft.differs_at(key, &before)).cloned().collect()
    }

    /// Gives each key to the first policy that wants it, unless a policy of higher rank holds it.
    fn pick_winners<'b>(&mut self, desired: &'b [DesiredKeys<'b>]) -> Winners<'b> {
        let mut winners = Winners::new();
        for keys in desired {
            if keys.matched {
                self.decision.findings.push(Finding::new(&keys.policy.id, Category::Matched, ""));
            }
            for (key, wanted) in keys.all() {
                let inactive_owner =
                    self.inactive_owner(key).filter(|inactive_owner| inactive_owner.rank() < keys.policy.rank());
                match winners.get(key).map(|(winner, _)| winner.policy).or(inactive_owner) {
                    None => _ = winners.insert(key, (keys, wanted)),
                    Some(PolicyMeta { id: winner, .. }) if keys.matched => {
                        self.note(&keys.policy.id, Category::Overridden, key, format!("{key} goes to {winner}"));
                    }
                    Some(_) => {}
                }
            }
        }
        winners
    }

    /// Returns the key's owner if that policy is suspended, invalid, disabled or waiting to come into force.
    fn inactive_owner(&self, key: &Key) -> Option<&PolicyMeta> {
        match self.retentions.get(&self.draft.record.entries.get(key)?.policy)? {
            Retention::Keep(inactive_owner) => Some(&inactive_owner.meta),
            Retention::Withdraw { .. } => None,
        }
    }
}
