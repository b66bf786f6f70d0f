//! What becomes of deleted policies: their work is kept, or withdrawn unless all of Trimtab is going.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
};

use anyhow::Context;
use tokio::{task::JoinSet, time::sleep};
use tracing::{info, warn};

use crate::{
    budget::BudgetPolicy,
    cluster::{Caches, Health, Installation},
    policy::{PolicyId, api::DeletionPolicy, ledger::Ledger},
    rulebook::{Policies, resource_of},
};

/// A policy that the ledger has and the cluster no longer does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Departure {
    /// Waiting to see whether all of Trimtab is going. It holds the revision at which that began.
    Unsure(u64),
    Withdrawn,
    Kept,
}

enum Cause {
    Uninstall,
    Deletion,
}

/// Why a policy went, for the departure that began at this revision.
pub struct Checked {
    policy: PolicyId,
    revision: u64,
    cause: Cause,
}

pub struct Departures {
    installation: Installation,
    caches: Arc<Caches>,
    known: BTreeMap<PolicyId, Departure>,
    checks: JoinSet<Checked>,
}

impl Departures {
    pub fn new(installation: Installation, caches: &Arc<Caches>) -> Self {
        Self { installation, caches: caches.clone(), known: BTreeMap::new(), checks: JoinSet::new() }
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Notes the policies that only the ledger still has, and drops from it those that need no more care.
    pub fn update(&mut self, policies: &Policies, ledger: &mut Ledger, revision: u64) {
        self.known.retain(|id, _| policies.head(id).is_none() && ledger.0.contains_key(id));
        for (id, entry) in ledger.0.iter().filter(|(id, _)| policies.head(id).is_none()) {
            self.known.entry(id.clone()).or_insert_with(|| match entry.deletion_policy {
                DeletionPolicy::Keep => Departure::Kept,
                DeletionPolicy::Withdraw => {
                    self.checks.spawn(check(self.installation.clone(), self.caches.clone(), id.clone(), revision));
                    Departure::Unsure(revision)
                }
            });
        }
        // Kept budgets must still yield to other people's.
        ledger.0.retain(|id, _| id.is::<BudgetPolicy>() || self.known.get(id) != Some(&Departure::Kept));
    }

    pub fn withdrawn(&self) -> BTreeSet<PolicyId> {
        self.known
            .iter()
            .filter(|(_, departure)| **departure == Departure::Withdrawn)
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Whether the policy is gone, and it is known what becomes of its work.
    pub fn is_settled(&self, id: &PolicyId) -> bool {
        matches!(self.known.get(id), Some(Departure::Withdrawn | Departure::Kept))
    }

    pub async fn next_check(&mut self) -> anyhow::Result<Checked> {
        match self.checks.join_next().await {
            Some(checked) => checked.context("a check died"),
            None => pending().await,
        }
    }

    /// Says whether that changed anything.
    pub fn conclude(&mut self, Checked { policy, revision, cause }: Checked, ledger: &mut Ledger) -> bool {
        let departure = self.known.get_mut(&policy).filter(|departure| **departure == Departure::Unsure(revision));
        let (Some(departure), Some(entry)) = (departure, ledger.0.get_mut(&policy)) else { return false };
        match cause {
            Cause::Uninstall => {
                info!(policy = policy.as_str(), "deleted as part of an uninstall, so nothing is withdrawn");
                (*departure, entry.deletion_policy) = (Departure::Kept, DeletionPolicy::Keep);
            }
            Cause::Deletion => {
                info!(policy = policy.as_str(), "deleted; withdrawing");
                *departure = Departure::Withdrawn;
            }
        }
        true
    }
}

async fn check(installation: Installation, caches: Arc<Caches>, policy: PolicyId, revision: u64) -> Checked {
    let resource = resource_of(&policy);
    let cause = loop {
        sleep(Installation::GRACE).await;
        match installation.is_being_removed(&resource).await {
            Ok(true) => break Cause::Uninstall,
            Ok(false) if caches.health(&resource) == Health::Synced => break Cause::Deletion,
            // The policy is missing from a list that failed, not from the cluster.
            Ok(false) => {}
            Err(error) => warn!(
                policy = policy.as_str(),
                error = error.to_string(),
                "cannot tell a deletion from an uninstall; waiting"
            ),
        }
    };
    Checked { policy, revision, cause }
}
