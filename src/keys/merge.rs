//! The one place that settles precedence and ownership of labels, annotations and taints.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use super::{
    desired::{DesiredKeys, DesiredValue},
    draft::Draft,
    guard::{Guard, Hold, Phase, Veto},
    input::Input,
    record::{Origin, Record, RecordEntry},
};
use crate::{
    k8s::{Digest, Edits, Field, Key, validation::ANNOTATION_BYTES},
    ledger::{Retention, Retentions},
    policy::{
        Category, Finding, PolicyId, PolicyMeta,
        api::{Mode, RECORD},
    },
};

/// Our annotations leave this much free, so that they do not cost someone else's write its own.
const HEADROOM_BYTES: usize = 4 * 1024;
/// One policy can select by a label that another sets. A longer chain than this is a loop.
const MOST_ROUNDS: usize = 16;
const LOOP: &str = "policies keep undoing each other here; check what selects by or reads keys that policies set";

#[derive(Debug, Default)]
pub struct Decision {
    /// The ownership record is among them.
    pub edits: Edits,
    /// Whose each edit is, but for the record's.
    pub authors: BTreeMap<Key, PolicyId>,
    pub findings: Vec<Finding>,
    /// For whoever is writing the object.
    pub warnings: Vec<String>,
}

/// `desired` gives the desired for a draft, best rank first. It is asked again until the draft is stable,
/// so the result needs no second decision.
pub fn merge<'a>(
    input: &Input,
    phase: Phase,
    retentions: &Retentions,
    desired: impl Fn(&Draft) -> Vec<DesiredKeys<'a>>,
) -> Decision {
    let record = input.record();
    let stored = match phase {
        Phase::Admission { stored, .. } => stored,
        Phase::Repair { .. } => None,
    };
    let mut merger = Merger {
        draft: Draft::new(input, &record, stored),
        guard: Guard::new(input, phase),
        retentions,
        annotation_bytes: 0,
        looping: BTreeSet::new(),
        decision: Decision::default(),
    };
    merger.settle(desired);
    if merger.draft.annotation_bytes() > ANNOTATION_BYTES.max(input.object.annotation_bytes()) {
        merger.give_up("the ownership record does not fit in the 256 KiB that annotations may take");
    } else {
        merger.commit(&record);
    }
    merger.note_leftovers(&record);
    merger.decision
}

/// A key's value, beside the one that is wished for.
enum Current {
    Missing,
    Same,
    Other,
}

struct Merger<'a> {
    draft: Draft<'a>,
    guard: Guard<'a>,
    retentions: &'a Retentions,
    /// An upper bound.
    annotation_bytes: usize,
    /// The keys that would never come to rest. They stay as they are.
    looping: BTreeSet<Key>,
    decision: Decision,
}

impl Merger<'_> {
    /// Starts over without the keys of each loop that it meets, so that a loop costs no other key.
    fn settle<'b>(&mut self, desired: impl Fn(&Draft) -> Vec<DesiredKeys<'b>>) {
        let start = self.draft.clone();
        loop {
            let (mut restless, mut granted) = (BTreeSet::new(), None);
            // The second half only finds out which keys loop.
            for round in 0..2 * MOST_ROUNDS {
                let desired = desired(&self.draft);
                if granted.as_ref() == Some(&desired) {
                    return;
                }
                let changed = self.round(&desired);
                // The common case, a new object that got all it was offered, needs no second round of the same desired.
                granted = (start.record.entries.is_empty() && round == 0 && self.decision.warnings.is_empty())
                    .then_some(desired);
                if changed.is_empty() {
                    return;
                } else if round >= MOST_ROUNDS {
                    restless.extend(changed);
                }
            }
            self.looping.extend(restless);
            self.draft = start.clone();
        }
    }

    /// Returns the keys that changed.
    fn round(&mut self, desired: &[DesiredKeys]) -> Vec<Key> {
        let before = self.draft.clone();
        self.decision = Decision::default();
        self.annotation_bytes = self.draft.annotation_bytes();
        let winners = self.pick_winners(desired);
        for (key, (keys, wanted)) in &winners {
            self.grant(key, keys, wanted);
        }
        for (key, entry) in before.record.entries.iter().filter(|(key, _)| !winners.contains_key(key)) {
            self.withdraw(key, entry);
        }
        let keys = winners.into_keys().chain(before.record.entries.keys());
        keys.filter(|key| self.draft.differs_at(key, &before)).cloned().collect()
    }

    fn pick_winners<'b>(
        &mut self,
        desired: &'b [DesiredKeys<'b>],
    ) -> BTreeMap<&'b Key, (&'b DesiredKeys<'b>, &'b DesiredValue<'b>)> {
        let mut winners = BTreeMap::new();
        for keys in desired {
            if keys.matched {
                self.decision.findings.push(Finding::new(&keys.policy.id, Category::Matched, ""));
            }
            for (key, wanted) in &keys.values {
                let winner = match (self.holder(key), winners.entry(*key)) {
                    (_, btree_map::Entry::Occupied(won)) => {
                        let (winner, _): &(&DesiredKeys, _) = won.get();
                        winner.policy.id.clone()
                    }
                    (Some(holder), _) if holder.rank() < keys.policy.rank() => holder.id.clone(),
                    (_, btree_map::Entry::Vacant(open)) => {
                        open.insert((keys, wanted));
                        continue;
                    }
                };
                if keys.matched {
                    self.note(&keys.policy.id, Category::Overridden, key, format!("{key} goes to {winner}"));
                }
            }
        }
        winners
    }

    fn holder(&self, key: &Key) -> Option<&PolicyMeta> {
        match self.retentions.get(&self.draft.record.entries.get(key)?.policy)? {
            Retention::Hold(holder) => Some(&holder.meta),
            Retention::Withdraw { .. } => None,
        }
    }

    /// The table of the two modes.
    fn grant(&mut self, key: &Key, keys: &DesiredKeys, wanted: &DesiredValue) {
        let PolicyMeta { id: policy, adopt, .. } = keys.policy;
        if *wanted == DesiredValue::Unknown {
            return;
        } else if self.looping.contains(key) {
            return self.refuse(policy, key, LOOP);
        }
        let origin = self.draft.record.entries.get_mut(key).map(|entry| {
            // The winner inherits the key in place.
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
            // Under `adopt` the entry stays, to remember not to adopt the key again.
            (Current::Same, Some(Origin::Shared), Mode::Default) if *adopt => {}
            (_, Some(Origin::Shared), Mode::Default) => self.draft.disown(key),
            (Current::Same, None, _) if *adopt => self.adopt(key, value, policy),
            // The value stays theirs, but the slot needs its entry.
            (Current::Same, None, Mode::Enforce) if slot.is_some() => self.set(key, value, policy, Origin::Shared),
            (Current::Same, ..) | (Current::Other, None, Mode::Default) => {}
            (Current::Other, None, Mode::Enforce) => self.set(key, value, policy, Origin::Shared),
            (Current::Other, Some(origin), _) => self.set(key, value, policy, origin),
        }
        let is_due = |entry: &&mut RecordEntry| entry.slot != slot && entry.value == Digest::of(value);
        if let Some(entry) = self.draft.record.entries.get_mut(key).filter(is_due) {
            entry.slot = slot;
        }
    }

    fn adopt(&mut self, key: &Key, value: &str, policy: &PolicyId) {
        if self.reserve(key, value, policy) {
            let managers = self.draft.object.managers.declaring(key).unwrap_or(Digest::of(""));
            self.draft.set(key, value, policy, Origin::Adopted(managers));
        }
    }

    fn set(&mut self, key: &Key, value: &str, policy: &PolicyId, origin: Origin) {
        if let Some(cause) = self.guard.pin(key, Some(origin)) {
            self.refuse(policy, key, cause);
        } else if self.is_allowed(key, Some(value), policy) && self.reserve(key, value, policy) {
            self.draft.set(key, value, policy, origin);
        }
    }

    fn withdraw(&mut self, key: &Key, RecordEntry { policy, origin, .. }: &RecordEntry) {
        let Some(Retention::Withdraw { ledger, .. }) = self.retentions.get(policy) else { return };
        if !ledger.names(&self.draft.object.id.resource, key) {
            return;
        }
        if self.looping.contains(key) {
            self.note(policy, Category::Unresolved, key, format!("{key}: {LOOP}"));
        } else if *origin == Origin::Shared || self.guard.pin(key, Some(*origin)).is_some() {
            if !matches!(self.guard.veto(key, None), Some(Veto::Later)) {
                self.draft.disown(key);
            }
        } else if self.is_allowed(key, None, policy) {
            self.draft.remove(key, policy);
        }
    }

    fn is_allowed(&mut self, key: &Key, value: Option<&str>, policy: &PolicyId) -> bool {
        match self.guard.veto(key, value) {
            None => return true,
            Some(Veto::Later) => {}
            Some(Veto::Contested) => self.note(policy, Category::Contested, key, Hold::contested_message(key)),
            Some(Veto::Impossible(cause)) => self.refuse(policy, key, &cause),
        }
        false
    }

    /// Finds room among the annotations for the value and for its entry in the record.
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

    fn refuse(&mut self, policy: &PolicyId, key: &Key, cause: &str) {
        let finding = Finding::new(policy, Category::Unresolved, format!("{key}: {cause}")).about(key);
        self.decision.warnings.push(format!("trimtab: {policy} cannot set {}", finding.message));
        self.decision.findings.push(finding);
    }

    fn note(&mut self, policy: &PolicyId, category: Category, key: &Key, message: impl AsRef<str>) {
        self.decision.findings.push(Finding::new(policy, category, message).about(key));
    }

    fn give_up(&mut self, cause: &str) {
        let matched = self.decision.findings.iter().filter(|finding| finding.category == Category::Matched);
        for policy in matched.map(|finding| finding.policy.clone()).collect::<Vec<_>>() {
            self.decision.warnings.push(format!("trimtab: {policy} changed nothing: {cause}"));
            self.decision.findings.push(Finding::new(&policy, Category::Unresolved, cause));
        }
    }

    /// Turns the draft into edits, and says which policy each is pending for.
    fn commit(&mut self, before: &Record) {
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
        // Entries that have merely gone stale under a policy not in force are not worth a write.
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
    }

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
