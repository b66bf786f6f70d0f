//! All policies at one moment, with the ledger and what is derived from the two. Every decision is made
//! against one policy set, which never changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    k8s::{Needs, ObjectId, Paths, ResourceName},
    ledger::{CrdUids, Ledger, LedgerEntry},
    policy::{Candidates, Policies, Policy, PolicyId, PolicyMeta, State, Watches},
};

#[derive(Debug, Default)]
pub struct PolicySet {
    /// The revision rises with every change. At 0, no policy has been read yet.
    pub revision: u64,
    pub policies: Policies,
    pub ledger: Ledger,
    /// The ledger's entries were made under these CRDs.
    pub crd_uids: CrdUids,
    /// Some policy is not in force yet, or only in an earlier version, because the stored ledger does not cover it.
    pub awaits_ledger: bool,
    /// Trimtab has worked in this cluster since this time, so a CRD of its own that is younger has been replaced.
    pub installed_at: Option<Timestamp>,
    pub retentions: BTreeMap<PolicyId, Retention>,
    pub watches: Watches,
    pub candidates: Candidates,
    /// These are the dry-run and suspended policies that set keys, each with the retention that it would have
    /// if it were in force.
    pub dry_runs: Vec<(Arc<Policy>, Retention)>,
    /// This uid signs Nodes' ownership records, because no kubelet may read it. A plan from files has none, and takes
    /// the records on trust.
    pub cluster_uid: Option<Arc<str>>,
    /// The values that repairs replace are signed with this. A plan has none, and takes them on trust.
    pub signing_key: Option<Arc<str>>,
}

/// What becomes of the keys and budgets that a policy owns when no policy wants them. A policy that is a dry run, is
/// in its grace period, or was deleted with `Keep`, has no retention: what it owns stays until another policy takes it
/// over.
#[derive(Clone, Debug)]
pub enum Retention {
    /// They are removed if `ledger` names them. `current` is what the policy's spec names, which is nothing for a
    /// deleted policy.
    Withdraw { ledger: LedgerEntry, current: LedgerEntry },
    /// The policy is suspended or invalid. They stay, and only a policy that outranks this one can take them.
    Keep(Arc<Policy>),
}

/// The retentions of a policy set, as they would be if the policy in `dry_run` were in force.
#[derive(Clone, Copy)]
pub struct Retentions<'a> {
    pub policy_set: &'a PolicySet,
    pub dry_run: Option<(&'a PolicyId, &'a Retention)>,
}

impl<'a> Retentions<'a> {
    pub fn get(self, policy: &PolicyId) -> Option<&'a Retention> {
        match self.dry_run {
            Some((id, retention)) if id == policy => Some(retention),
            _ => self.policy_set.retentions.get(policy),
        }
    }
}

impl Retention {
    /// Whether the policy is in force, and names this resource.
    pub fn covers(&self, resource: &ResourceName) -> bool {
        matches!(self, Self::Withdraw { current, .. } if current.resources.contains(resource))
    }
}

/// How one policy set differs from an earlier one.
pub struct PolicyChanges<'a> {
    pub old: &'a PolicySet,
    pub new: &'a PolicySet,
    /// These policies were created, edited or deleted, or have a different entry in the ledger.
    pub ids: BTreeSet<&'a PolicyId>,
}

impl PolicySet {
    /// Adds the policies to the ledger, and derives the rest. `withdrawn` names the deleted policies whose
    /// work is to be removed.
    pub fn new(revision: u64, policies: Policies, mut ledger: Ledger, withdrawn: &BTreeSet<PolicyId>) -> Self {
        policies.metas().for_each(|meta| ledger.add_policy(meta));
        let withdraw = |id: &PolicyId, current| {
            (id.clone(), Retention::Withdraw { ledger: ledger.0.get(id).cloned().unwrap_or_default(), current })
        };
        let in_force = |meta: &PolicyMeta| withdraw(&meta.id, LedgerEntry::of(meta));
        let mut retentions: BTreeMap<_, _> = withdrawn.iter().map(|id| withdraw(id, LedgerEntry::default())).collect();
        retentions.extend(policies.iter().filter_map(|policy| match policy.meta.state {
            State::Active => Some(in_force(&policy.meta)),
            State::Suspended | State::Unapproved | State::AwaitsLedger | State::Disabled(_) | State::Invalid(_) => {
                Some((policy.meta.id.clone(), Retention::Keep(policy.clone())))
            }
            State::DryRun => None,
        }));
        let dry_runs = (policies.iter().filter(|policy| policy.meta.sets_keys && !policy.meta.is_active()))
            .map(|policy| (policy.clone(), in_force(&policy.meta).1))
            .collect();
        let (watches, candidates) = (watches(&policies, &ledger), Candidates::of(&policies));
        Self { revision, policies, ledger, retentions, watches, candidates, dry_runs, ..Self::default() }
    }

    /// Whether the policy has just been edited or deleted, and so withdraws nothing yet.
    pub fn is_in_grace(&self, id: &PolicyId) -> bool {
        let will_withdraw = || self.ledger.0.get(id).is_some_and(|entry| entry.deletion_policy.withdraws());
        self.policies.meta(id).map_or_else(will_withdraw, PolicyMeta::is_active) && !self.retentions.contains_key(id)
    }

    /// Returns the objects that hold these policies, whether or not they exist.
    pub fn objects_of<'a>(&self, ids: impl IntoIterator<Item = &'a PolicyId>) -> Vec<ObjectId> {
        let object = |id: &PolicyId| Some(ObjectId::new(self.policies.kind_of(id)?.resource.clone(), "", id.name()));
        ids.into_iter().filter_map(object).collect()
    }

    /// Compares policies by address, because a policy is compiled again only when its spec changes.
    pub fn changes_since<'a>(&'a self, old: &'a Self) -> PolicyChanges<'a> {
        let state = |set: &'a Self, id| {
            (set.policies.get(id).map(Arc::as_ptr), set.ledger.0.get(id), set.retentions.contains_key(id))
        };
        let ids =
            [old, self].into_iter().flat_map(|set| set.policies.metas().map(|it| &it.id).chain(set.ledger.0.keys()));
        PolicyChanges { old, new: self, ids: ids.filter(|id| state(old, *id) != state(self, *id)).collect() }
    }
}

impl PolicyChanges<'_> {
    /// Lists the old and the new version of each changed policy, as far as they exist and are valid.
    pub fn versions(&self) -> impl Iterator<Item = &Arc<Policy>> {
        let versions = self.ids.iter().flat_map(|id| [self.old, self.new].map(|set| set.policies.get(id)));
        versions.flatten().filter(|policy| policy.is_valid())
    }
}

/// Returns what must be cached to apply the valid policies, and to withdraw what the ledger lists.
fn watches(policies: &Policies, ledger: &Ledger) -> Watches {
    let mut watches = Watches { needs: policies.needs(), ..Watches::default() };
    let mut watch = |id, entry: &LedgerEntry, needs| {
        if let Some(kind) = policies.kind_of(id) {
            watches.needs.extend(&needs);
            let annotations = Paths::of_annotations(entry.annotations());
            entry.resources.iter().for_each(|resource| watches.needs.add(resource.clone(), &annotations, &[]));
            (kind.watch)(&mut watches, &entry.resources, entry.labels().next().is_some(), needs);
        }
    };
    for Policy { meta, .. } in policies.iter().map(Arc::as_ref).filter(|policy| policy.is_valid()) {
        watch(&meta.id, &LedgerEntry::of(meta), meta.needs.clone());
    }
    ledger.0.iter().for_each(|(id, entry)| watch(id, entry, Needs::default()));
    watches
}
