//! Decides when what a policy no longer wants may be withdrawn.
//!
//! After an edit or a deletion, the policy gets a grace period. A `kubectl apply` may be about to create the policy
//! that takes over, and an uninstall takes a moment to reach everything. The period ends only when the API server has
//! confirmed the cached policies.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use tracing::info;

use super::{
    entries::Ledger,
    live::{CrdUids, LivePolicies},
};
use crate::{
    k8s::Installation,
    policy::{Policies, PolicyId, api::DeletionPolicy},
};

#[derive(Default)]
pub struct GracePeriods {
    /// Each period lasts at least until this time.
    until: BTreeMap<PolicyId, Instant>,
    /// The ledger's entries were made under these CRDs.
    pub crd_uids: CrdUids,
}

impl GracePeriods {
    pub fn begin(&mut self, id: &PolicyId) {
        self.until.insert(id.clone(), Instant::now() + Installation::GRACE);
    }

    /// Takes up a stored ledger. Its policies that are missing count as having just been deleted.
    pub fn resume(&mut self, policies: &Policies, ledger: &Ledger, crd_uids: CrdUids) {
        ledger.to_withdraw(policies).iter().for_each(|id| self.begin(id));
        self.crd_uids.extend(crd_uids);
    }

    pub fn covers(&self, id: &PolicyId) -> bool {
        self.until.contains_key(id)
    }

    /// Returns the earliest time at which a period can end.
    pub fn next_end(&self) -> Option<Instant> {
        self.until.values().min().copied()
    }

    /// Drops the entries of policies that were deleted with `Keep`, and the periods of policies that withdraw nothing.
    /// Returns the deleted policies whose work is to be withdrawn now.
    pub fn update(&mut self, policies: &Policies, ledger: &mut Ledger) -> BTreeSet<PolicyId> {
        let mut withdrawn = ledger.to_withdraw(policies);
        ledger.0.retain(|id, _| {
            policies.kind_if_deleted(id).is_none_or(|kind| kind.outlives_deletion) || withdrawn.contains(id)
        });
        self.until.retain(|id, _| match policies.meta(id) {
            Some(policy) => policy.is_active(),
            None => withdrawn.contains(id),
        });
        withdrawn.retain(|id| !self.covers(id));
        withdrawn
    }

    /// Ends the periods that had run out when `live` was read, which must agree with `policies`. Returns true if
    /// anything has changed.
    pub fn conclude(&mut self, live: &LivePolicies, policies: &Policies, ledger: &mut Ledger) -> bool {
        let mut has_changed = false;
        for (id, entry) in ledger.0.iter_mut().filter(|(_, entry)| entry.deletion_policy.withdraws()) {
            let Some(kind) = policies.kind_if_deleted(id) else { continue };
            let cause = match (self.crd_uids.get(&kind.resource), live.crd_uids.get(&kind.resource)) {
                _ if live.is_deployment_gone => "deleted as part of an uninstall",
                (_, None) => "deleted with its CRD",
                (Some(old), Some(new)) if old != new => "missing under a new CRD",
                _ => {
                    if self.until.get(id).is_some_and(|until| *until <= live.read_at) {
                        info!(policy = id.as_str(), "deleted; withdrawing");
                    }
                    continue;
                }
            };
            info!(policy = id.as_str(), "{cause}, so nothing is withdrawn");
            (entry.deletion_policy, has_changed) = (DeletionPolicy::Keep, true);
        }
        for (resource, uid) in &live.crd_uids {
            has_changed |= self.crd_uids.insert(resource.clone(), uid.clone()).as_ref() != Some(uid);
        }
        self.until.extract_if(.., |_, until| *until <= live.read_at).count() > 0 || has_changed
    }
}
