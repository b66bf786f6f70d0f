//! Gives one key to a policy or takes it back, as far as the policy's mode, the key's ownership and the guard allow.

use super::merger::Merger;
use crate::{
    k8s::{Digest, Field, Key, validation::ANNOTATION_BYTES},
    keys::{
        desired::{DesiredKeys, DesiredValue},
        guard::Veto,
        phase::{Hold, Phase},
        record::{Origin, RecordEntry},
    },
    policy::{
        Category, Cause, Finding, MatchResult, PolicyId, PolicyMeta,
        api::{DeletionPolicy, Mode},
    },
    policy_set::Retention,
};

/// Trimtab leaves this much of the annotations' size limit free, so that other writers still have room.
const HEADROOM_BYTES: usize = 4 * 1024;
const LOOP: &str = "policies keep undoing each other here; check what selects by or reads keys that policies set";

/// How a key's current value compares with the desired one.
enum Current {
    Missing,
    Same,
    Other,
}

impl Merger<'_> {
    /// Applies the winner's value to a key, as far as the policy's mode and the key's ownership allow.
    pub fn grant(&mut self, key: &Key, keys: &DesiredKeys, wanted: &DesiredValue) {
        let PolicyMeta { id: policy, adopt, .. } = keys.policy;
        if !self.draft.object.knows(key) {
            return;
        } else if let Some(entry) = self.given_up_replacement(key, keys, wanted) {
            return self.withdraw(key, &entry.policy, entry.origin);
        } else if *wanted == DesiredValue::Unknown {
            // The winner has no value yet, but it still takes over the entry of an owner that has stopped naming the key.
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
    pub fn withdraw(&mut self, key: &Key, policy: &PolicyId, origin: Origin) {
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
        } else if let Some(successor) = self.waiting_policy_for(key, policy) {
            self.note(policy, Category::Unresolved, key, format!("{key} stays until {successor} is in force"));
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
    pub fn withdraw_unowned(&mut self, key: &Key, policy: &PolicyId) {
        let is_unowned = !self.draft.record.entries.contains_key(key) && !self.draft.record.is_newer;
        if is_unowned && self.draft.get(key).is_some() {
            self.withdraw(key, policy, Origin::Adopted(Digest::of("")));
        }
    }

    /// Finds another policy that may take the key over as soon as it is in force.
    fn waiting_policy_for(&self, key: &Key, owner: &PolicyId) -> Option<PolicyId> {
        let mut successors = self.policies.metas().filter(|it| it.is_waiting() && it.id != *owner && it.names(key));
        let successor = successors.find(|it| {
            it.resources.contains(&self.draft.object.id.resource)
                && !matches!(self.draft.evaluate(it, self.input), MatchResult::Differs(_))
        });
        successor.map(|successor| successor.id.clone())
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
            if self.draft.record.entries.contains_key(key) { 0 } else { RecordEntry::estimated_bytes(key, policy) };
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
}
