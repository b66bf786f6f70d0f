//! The one place that settles precedence and ownership of labels, annotations and taints.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    desired::{DesiredKeys, DesiredValue},
    draft::Draft,
    guard::{Guard, Hold, Phase, Veto},
    input::Input,
    record::{Origin, Record, RecordEntry},
    replaced::Replaced,
};
use crate::{
    k8s::{Digest, Edits, Field, Key, ResourceName, validation::ANNOTATION_BYTES},
    policy::{
        Category, Cause, Finding, MatchResult, Policies, PolicyId, PolicyMeta,
        api::{DeletionPolicy, Mode, RECORD, REPLACED},
    },
    policy_set::{Retention, Retentions},
};

/// Trimtab leaves this much of the annotations' size limit free, so that other writers still have room.
const HEADROOM_BYTES: usize = 4 * 1024;
/// One policy can select by a label that another sets. A longer chain than this is a loop.
const MOST_ROUNDS: usize = 16;
const LOOP: &str = "policies keep undoing each other here; check what selects by or reads keys that policies set";

#[derive(Debug, Default)]
pub struct Decision {
    /// The edits include those to the ownership record and to the replaced values.
    pub edits: Edits,
    /// This has the policy behind each edit, except those two.
    pub authors: BTreeMap<Key, PolicyId>,
    /// Each of these says that an edit overwrites someone else's value.
    pub replacements: Vec<String>,
    /// Each of these gives the old and the new value of a Node's label that Trimtab owns.
    pub relabellings: Vec<String>,
    pub findings: Vec<Finding>,
    /// At admission these go to the client that is writing the object.
    pub warnings: Vec<String>,
}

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
    merger.note_leftovers(&record);
    merger.decision
}

/// How a key's current value compares with the desired one.
enum Current {
    Missing,
    Same,
    Other,
}

/// For each key, this has the policy that gets it and the value that the policy wants.
type Winners<'a> = BTreeMap<&'a Key, (&'a DesiredKeys<'a>, &'a DesiredValue<'a>)>;

struct Merger<'a> {
    draft: Draft<'a>,
    guard: Guard<'a>,
    input: &'a Input<'a>,
    phase: Phase<'a>,
    policies: &'a Policies,
    retentions: Retentions<'a>,
    /// This is an upper bound on the size of the draft's annotations.
    annotation_bytes: usize,
    /// Policies keep undoing each other on these keys, so the keys stay as they are.
    looping: BTreeSet<Key>,
    decision: Decision,
}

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
                let holder = self.holder(key).filter(|holder| holder.rank() < keys.policy.rank());
                match winners.get(key).map(|(winner, _)| winner.policy).or(holder) {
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

    /// Returns the suspended or invalid policy that owns the key, if there is one.
    fn holder(&self, key: &Key) -> Option<&PolicyMeta> {
        match self.retentions.get(&self.draft.record.entries.get(key)?.policy)? {
            Retention::Hold(holder) => Some(&holder.meta),
            Retention::Withdraw { .. } => None,
        }
    }

    /// Applies the winner's value to a key, as far as the policy's mode and the key's ownership allow.
    fn grant(&mut self, key: &Key, keys: &DesiredKeys, wanted: &DesiredValue) {
        let PolicyMeta { id: policy, adopt, .. } = keys.policy;
        if !self.draft.object.knows(key) {
            return;
        } else if let Some(entry) = self.given_up_replacement(key, keys, wanted) {
            return self.withdraw(key, &entry.policy, entry.origin);
        } else if *wanted == DesiredValue::Unknown {
            // A key that its owner has stopped naming is handed over even so.
            let is_given_up =
                |owner: &PolicyId| self.policies.meta(owner).is_none_or(|it| it.is_active() && !it.names(key));
            let entry = self.draft.record.entries.get_mut(key).filter(|it| keys.matched && is_given_up(&it.policy));
            return entry.into_iter().for_each(|entry| entry.policy = policy.clone());
        } else if self.looping.contains(key) {
            return self.refuse(policy, key, LOOP);
        }
        let origin = self.draft.record.entries.get_mut(key).map(|entry| {
            // The winner takes over the entry of the previous owner, so the key is not removed and added again.
            entry.policy = policy.clone();
            entry.origin
        });
        let (value, slot) = match wanted {
            DesiredValue::Value(value) => (&**value, None),
            DesiredValue::Slot(slot, delay) => (&**delay, Some(*slot)),
            DesiredValue::Unresolved(cause) if self.draft.get(key).is_none() => return self.refuse(policy, key, cause),
            DesiredValue::Unresolved(cause) => {
                return self.note(policy, Category::Unresolved, key, format!("{key}: {cause}"));
            }
            DesiredValue::Unknown => return,
        };
        let current = match self.draft.get(key) {
            None => Current::Missing,
            Some(current) if current == value => Current::Same,
            Some(_) => Current::Other,
        };
        match (current, origin, keys.mode) {
            (Current::Missing, ..) => self.set(key, value, policy, Origin::Added),
            // With `adopt` the entry must stay, or the next decision would adopt the key again.
            (Current::Same, Some(Origin::Shared), Mode::Default) if *adopt => {}
            (_, Some(Origin::Shared), Mode::Default) => self.draft.disown(key),
            (Current::Same, None, _) if *adopt => self.adopt(key, value, policy),
            // The value is someone else's, but the slot can be recorded only in an entry.
            (Current::Same, None, Mode::Enforce) if slot.is_some() => self.set(key, value, policy, Origin::Shared),
            // Only an entry lets a later update have the creator's value put back.
            (Current::Same, None, Mode::Enforce) if keys.policy.reads_user && self.draft.object.created.is_none() => {
                self.set(key, value, policy, Origin::Shared)
            }
            (Current::Same, ..) | (Current::Other, None, Mode::Default) => {}
            (Current::Other, None, Mode::Enforce) => self.set(key, value, policy, Origin::Shared),
            (Current::Other, Some(origin), _) => self.set(key, value, policy, origin),
        }
        let has_other_slot = |entry: &&mut RecordEntry| entry.slot != slot && entry.value == Digest::of(value);
        if let Some(entry) = self.draft.record.entries.get_mut(key).filter(has_other_slot) {
            entry.slot = slot;
        }
    }

    /// Returns the entry of a replaced value that the winner will not enforce. It stays with its owner, who may have to
    /// restore the value.
    fn given_up_replacement(&self, key: &Key, keys: &DesiredKeys, wanted: &DesiredValue) -> Option<RecordEntry> {
        let differs = matches!(wanted, DesiredValue::Value(value) if self.draft.get(key) != Some(value));
        let lets_go = keys.matched && keys.mode == Mode::Default && (differs || !keys.policy.adopt);
        let entry = self.draft.record.entries.get(key).filter(|entry| entry.origin == Origin::Shared)?;
        (lets_go && self.draft.replaced.0.contains_key(key)).then(|| entry.clone())
    }

    fn adopt(&mut self, key: &Key, value: &str, policy: &PolicyId) {
        if self.reserve(key, value, policy) {
            let managers = self.draft.object.managers.declaring(key).unwrap_or(Digest::of(""));
            self.draft.set(key, value, policy, Origin::Adopted(managers));
        }
    }

    fn set(&mut self, key: &Key, value: &str, policy: &PolicyId, origin: Origin) {
        if let Some(cause) = self.guard.pinned_because(key, origin) {
            self.refuse(policy, key, cause);
        } else if self.is_allowed(key, Some(value), policy) && self.reserve(key, value, policy) {
            if origin == Origin::Shared {
                self.record_replaced(key, value);
            }
            self.draft.set(key, value, policy, origin);
        }
    }

    /// Records the value that is about to be overwritten, unless it is one that replaced the recorded value.
    fn record_replaced(&mut self, key: &Key, value: &str) {
        let stored = self.phase.stored(self.draft.object).and_then(|stored| stored.get(key));
        let is_ours = self.draft.record.entries.contains_key(key) && self.draft.replaced.0.contains_key(key);
        if let Some(old) = stored.filter(|old| *old != value && self.draft.get(key) == Some(old) && !is_ours) {
            self.draft.replaced.insert(key, old);
        }
    }

    /// Removes a key that no policy wants, or restores its value. Any other key that is shared, and one that is pinned
    /// or orphaned, stays and only leaves the record.
    fn withdraw(&mut self, key: &Key, policy: &PolicyId, origin: Origin) {
        let Some(Retention::Withdraw { ledger, .. }) = self.retentions.get(policy) else { return };
        if !ledger.names(&self.draft.object.id.resource, key) {
            return;
        }
        let is_orphaned = self.policies.meta(policy).is_some_and(|meta| meta.orphans.contains(key));
        let is_shared = origin == Origin::Shared;
        let restores = is_shared && ledger.deletion_policy == DeletionPolicy::Restore;
        let earlier = self.draft.replaced.0.get(key).filter(|_| restores).cloned();
        if self.looping.contains(key) {
            self.note(policy, Category::Unresolved, key, format!("{key}: {LOOP}"));
        } else if let Some(heir) = self.waiting_heir(key, policy) {
            self.note(policy, Category::Unresolved, key, format!("{key} stays until {heir} is in force"));
        } else if is_orphaned || self.guard.pinned_because(key, origin).is_some() || is_shared && earlier.is_none() {
            if !matches!(self.guard.veto(key, None, true), Some(Veto::Later)) {
                self.draft.disown(key);
            }
        } else if (earlier.is_none() || matches!(self.phase, Phase::Repair { .. }))
            && self.is_allowed(key, earlier.as_deref(), policy)
        {
            self.draft.undo(key, earlier.as_deref(), policy);
        }
    }

    /// Removes a key that is in no record, under the same conditions as one that the policy has adopted.
    fn withdraw_unowned(&mut self, key: &Key, policy: &PolicyId) {
        let is_unowned = !self.draft.record.entries.contains_key(key) && !self.draft.record.is_newer;
        if is_unowned && self.draft.get(key).is_some() {
            self.withdraw(key, policy, Origin::Adopted(Digest::of("")));
        }
    }

    /// Finds another policy that may take the key over as soon as it is in force.
    fn waiting_heir(&self, key: &Key, owner: &PolicyId) -> Option<PolicyId> {
        let mut heirs = self.policies.metas().filter(|it| it.is_waiting() && it.id != *owner && it.names(key));
        let heir = heirs.find(|it| {
            it.resources.contains(&self.draft.object.id.resource)
                && !matches!(self.draft.evaluate(it, self.input), MatchResult::Differs(_))
        });
        heir.map(|heir| heir.id.clone())
    }

    /// Asks the guard whether the key may get this value, and reports why not.
    fn is_allowed(&mut self, key: &Key, value: Option<&str>, policy: &PolicyId) -> bool {
        let allow_disruption = self.policies.meta(policy).is_some_and(|meta| meta.allow_disruption);
        match self.guard.veto(key, value, allow_disruption) {
            None => return true,
            Some(Veto::Later) => {}
            Some(Veto::Contested) => self.note(policy, Category::Contested, key, Hold::contested_message(key)),
            Some(Veto::Held(cause, why)) => self.note(policy, Category::Held(cause), key, format!("{key}: {why}")),
            Some(Veto::Impossible(cause)) => self.refuse(policy, key, &cause),
            Some(Veto::Refused(cause)) => {
                let cause = format!("the API server refuses it: {cause}");
                self.refuse(policy, key, &cause);
                // Admission stops adding the key that this finding is about. A refused removal is no reason for that.
                let held = Finding::new(policy, Category::Held(Cause::Refused), format!("{key}: {cause}"));
                self.decision.findings.push(if value.is_some() { held.about(key) } else { held });
            }
        }
        false
    }

    /// Reserves room among the annotations for the value and for its entry in the record. Returns false if there is
    /// none.
    fn reserve(&mut self, key: &Key, value: &str, policy: &PolicyId) -> bool {
        let value_bytes = match (key.field, self.draft.get(key)) {
            (Field::Label | Field::Taint, _) => 0,
            (Field::Annotation, None) => key.name.len() + value.len(),
            (Field::Annotation, Some(current)) => value.len().saturating_sub(current.len()),
        };
        let entry_bytes =
            if self.draft.record.entries.contains_key(key) { 0 } else { RecordEntry::most_bytes(key, policy) };
        let headroom = if value_bytes > 0 { HEADROOM_BYTES } else { 0 };
        let growth = value_bytes + entry_bytes;
        let fits = growth == 0 || self.annotation_bytes + growth + headroom <= ANNOTATION_BYTES;
        if fits {
            self.annotation_bytes += growth;
        } else {
            self.refuse(policy, key, "the object's annotations would come too close to their limit of 256 KiB");
        }
        fits
    }

    /// Reports that a key cannot be set, both as a finding and as a warning.
    fn refuse(&mut self, policy: &PolicyId, key: &Key, cause: &str) {
        let finding = Finding::new(policy, Category::Unresolved, format!("{key}: {cause}")).about(key);
        self.decision.warnings.push(format!("trimtab: {policy} cannot set {}", finding.message));
        self.decision.findings.push(finding);
    }

    fn note(&mut self, policy: &PolicyId, category: Category, key: &Key, message: impl AsRef<str>) {
        self.decision.findings.push(Finding::new(policy, category, message).about(key));
    }

    /// Reports to every matching policy that nothing is changed.
    fn give_up(&mut self, cause: &str) {
        let matched = self.decision.findings.iter().filter(|finding| finding.category == Category::Matched);
        for policy in matched.map(|finding| finding.policy.clone()).collect::<Vec<_>>() {
            self.decision.warnings.push(format!("trimtab: {policy} changed nothing: {cause}"));
            self.decision.findings.push(Finding::new(&policy, Category::Unresolved, cause));
        }
    }

    /// Reports the edits that overwrite a value of a key which was not among the `owned` ones.
    fn note_replacements(&mut self, owned: &BTreeSet<Key>) {
        for (key, (new, policy)) in self.draft.edits.iter().filter(|(key, _)| !owned.contains(key)) {
            let (Some(old), Some(new)) = (self.draft.object.get(key), new) else { continue };
            self.decision.replacements.push(match key.field {
                // More people can read Events than can read a Secret's annotations.
                Field::Annotation => format!("{policy} replaced the value of {key}"),
                Field::Label | Field::Taint => format!("{policy} replaced {old:?} with {new:?} in {key}"),
            });
        }
    }

    /// A Node's labels say where it stands, and nothing else would keep the old value after a move.
    fn note_relabellings(&mut self, owned: &BTreeSet<Key>) {
        let object = self.draft.object;
        let is_noted =
            |key: &Key| object.id.resource == ResourceName::NODES && key.field == Field::Label && owned.contains(key);
        for (key, (new, policy)) in self.draft.edits.iter().filter(|(key, _)| is_noted(key)) {
            self.decision.relabellings.extend(object.get(key).map(|old| match new {
                Some(new) => format!("{policy} changed {key} from {old:?} to {new:?}"),
                None => format!("{policy} removed {key}, which was {old:?}"),
            }));
        }
    }

    /// Turns the draft into edits, and says which policy each is pending for.
    fn commit(&mut self, before: &Record) {
        let annotation_bytes = self.draft.annotation_bytes();
        for (key, (value, policy)) in std::mem::take(&mut self.draft.edits) {
            let verb = match (self.draft.object.get(&key), &value) {
                (None, _) => "set",
                (_, None) => "remove",
                _ => "update",
            };
            self.note(&policy, Category::Pending, &key, format!("{verb} {key}"));
            self.decision.authors.insert(key.clone(), policy);
            self.decision.edits.insert(key, value);
        }
        let after = std::mem::take(&mut self.draft.record);
        if after.is_newer {
            return;
        }
        // A stale entry of a policy that is not in force is not worth a write of its own.
        let mut must_write = !self.decision.edits.is_empty();
        let keys: BTreeSet<&Key> = before.entries.keys().chain(after.entries.keys()).collect();
        for key in keys {
            let (old, new) = (before.entries.get(key), after.entries.get(key));
            if old != new
                && !self.decision.edits.contains_key(key)
                && let Some(RecordEntry { policy, .. }) = new.or(old)
                && matches!(self.retentions.get(policy), Some(Retention::Withdraw { .. }))
            {
                must_write = true;
                let verb = if new.is_some() { "record" } else { "let go of" };
                self.note(policy, Category::Pending, key, format!("{verb} {key}"));
            }
        }
        if let Some(text) = must_write.then(|| after.to_annotation())
            && text.as_deref() != self.draft.object.annotation(RECORD)
        {
            self.decision.edits.insert(Key::annotation(RECORD), text);
        }
        if must_write || matches!(self.phase, Phase::Admission { .. }) {
            self.commit_replaced(&after, ANNOTATION_BYTES.saturating_sub(annotation_bytes));
        }
    }

    /// Keeps the replaced values of the keys that are still shared, if they fit in `room`.
    fn commit_replaced(&mut self, record: &Record, room: usize) {
        let (object, mut replaced) = (self.draft.object, std::mem::take(&mut self.draft.replaced));
        replaced.0.retain(|key, _| record.entries.get(key).is_some_and(|entry| entry.origin == Origin::Shared));
        let seal = || self.input.seal_of(self.phase.stored(object).unwrap_or(object));
        // Values with a broken seal stay for people to read, for as long as there is a record.
        let goes_with_record = record.entries.is_empty() && self.decision.edits.contains_key(&Key::annotation(RECORD));
        if replaced == Replaced::of(object, seal) && !goes_with_record {
            return;
        }
        let text = replaced.to_annotation(seal());
        let bytes = |text: Option<&str>| text.map_or(0, |text| REPLACED.len() + text.len());
        let old = object.annotation(REPLACED);
        if text.as_deref() != old && bytes(text.as_deref()) <= bytes(old) + room {
            self.decision.edits.insert(Key::annotation(REPLACED), text);
        }
    }

    /// Reports the owned keys that their policies have stopped naming, so that the ledger keeps those names.
    fn note_leftovers(&mut self, record: &Record) {
        let resource = &self.draft.object.id.resource;
        for (key, RecordEntry { policy, .. }) in &record.entries {
            if let Some(Retention::Withdraw { ledger, current }) = self.retentions.get(policy)
                && ledger.names(resource, key)
                && !current.names(resource, key)
            {
                self.decision.findings.push(Finding::new(policy, Category::Leftover, ""));
            }
        }
    }
}
