//! Decides what becomes of a deleted policy's work: it is kept, or it is withdrawn unless all of Trimtab is
//! being uninstalled.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::{task::JoinSet, time::sleep};
use tracing::{info, warn};

use super::entries::Ledger;
use crate::{
    k8s::{Caches, Health, Installation, ResourceName},
    policy::{Policies, PolicyId, api::DeletionPolicy},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Deletion {
    /// It is not known yet whether this is part of an uninstall. The check began at this revision.
    Checking(u64),
    Withdraw,
    Keep,
}

/// Says whether a policy was deleted as part of an uninstall. The check began at `revision`.
pub struct CheckResult {
    policy: PolicyId,
    revision: u64,
    is_an_uninstall: bool,
}

/// Tracks the policies that are in the ledger but have been deleted from the cluster.
pub struct DeletedPolicies {
    installation: Installation,
    caches: Arc<Caches>,
    known: BTreeMap<PolicyId, Deletion>,
    /// The result of each check is to be passed to `conclude`.
    pub checks: JoinSet<CheckResult>,
}

impl DeletedPolicies {
    pub fn new(installation: Installation, caches: &Arc<Caches>) -> Self {
        Self { installation, caches: caches.clone(), known: BTreeMap::new(), checks: JoinSet::new() }
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Starts a check for each newly deleted policy, and drops from the ledger those that need no more care.
    pub fn update(&mut self, policies: &Policies, ledger: &mut Ledger, revision: u64) {
        self.known.retain(|id, _| policies.get(id).is_none() && ledger.0.contains_key(id));
        ledger.0.retain(|id, entry| {
            let Some(kind) = policies.kind_if_deleted(id) else { return true };
            let deletion = self.known.entry(id.clone()).or_insert_with(|| match entry.deletion_policy {
                DeletionPolicy::Keep => Deletion::Keep,
                DeletionPolicy::Withdraw | DeletionPolicy::Restore => {
                    let (installation, caches) = (self.installation.clone(), self.caches.clone());
                    self.checks.spawn(check(installation, caches, kind.resource.clone(), id.clone(), revision));
                    Deletion::Checking(revision)
                }
            });
            kind.outlives_deletion || *deletion != Deletion::Keep
        });
    }

    /// Lists the policies whose work is to be withdrawn, because their checks found no uninstall.
    pub fn to_withdraw(&self) -> BTreeSet<PolicyId> {
        self.known.iter().filter(|(_, deletion)| **deletion == Deletion::Withdraw).map(|(id, _)| id.clone()).collect()
    }

    /// Whether the policy is gone, and it is known what becomes of its work.
    pub fn is_decided(&self, id: &PolicyId) -> bool {
        matches!(self.known.get(id), Some(Deletion::Withdraw | Deletion::Keep))
    }

    pub fn are_all_decided(&self) -> bool {
        self.known.keys().all(|id| self.is_decided(id))
    }

    /// Applies a check's result. Returns false if the result is out of date, as when the policy has been created again.
    pub fn conclude(&mut self, result: CheckResult, ledger: &mut Ledger) -> bool {
        let CheckResult { policy, revision, is_an_uninstall } = result;
        let deletion = self.known.get_mut(&policy).filter(|deletion| **deletion == Deletion::Checking(revision));
        let (Some(deletion), Some(entry)) = (deletion, ledger.0.get_mut(&policy)) else { return false };
        if is_an_uninstall {
            info!(policy = policy.as_str(), "deleted as part of an uninstall, so nothing is withdrawn");
            (*deletion, entry.deletion_policy) = (Deletion::Keep, DeletionPolicy::Keep);
        } else {
            info!(policy = policy.as_str(), "deleted; withdrawing");
            *deletion = Deletion::Withdraw;
        }
        true
    }
}

/// Gives an uninstall time to show itself, and then asks whether there is one until it gets an answer.
async fn check(
    installation: Installation,
    caches: Arc<Caches>,
    crd: ResourceName,
    policy: PolicyId,
    revision: u64,
) -> CheckResult {
    loop {
        sleep(Installation::GRACE).await;
        match installation.is_being_removed(&crd).await {
            // The policy may be missing only from a list that failed, and not from the cluster.
            Ok(false) if caches.health(&crd) != Health::Synced => {}
            Ok(is_an_uninstall) => return CheckResult { policy, revision, is_an_uninstall },
            Err(error) => warn!(
                policy = policy.as_str(),
                error = error.to_string(),
                "cannot tell a deletion from an uninstall; waiting"
            ),
        }
    }
}
