//! Drops from the ledger what no policy names and no object has any more.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    deleted_policies::DeletedPolicies,
    entries::{Ledger, LedgerEntry},
};
use crate::{
    k8s::{Caches, Health, ResourceName},
    policy::{Policies, PolicyId},
};

/// How long a name stays in the ledger after the last sight of it: a write that was admitted under
/// the old policy may still be on its way.
const LINGER: Duration = Duration::from_secs(3);

enum Prune {
    To(LedgerEntry),
    Everything,
}

#[derive(Default)]
pub struct Pruner {
    /// For each entry, this is the time since which it has had something to drop.
    prunable: BTreeMap<PolicyId, Instant>,
}

impl Pruner {
    /// Returns true if the ledger has changed. `is_clean` says whether every object has been reconciled, and
    /// none has anything left that the policy no longer names.
    pub fn prune(
        &mut self,
        ledger: &mut Ledger,
        policies: &Policies,
        deleted: &DeletedPolicies,
        caches: &Caches,
        is_clean: impl Fn(&PolicyId) -> bool,
    ) -> bool {
        let is_readable = |resource: &ResourceName| {
            matches!(caches.health(resource), Health::Synced | Health::Absent | Health::Unsupported)
        };
        let wanted = |id: &PolicyId, entry: &LedgerEntry| {
            let current = policies.meta(id).filter(|meta| meta.is_active()).map(LedgerEntry::of);
            let has_evidence = policies.kind_of(id)?.evidence.iter().all(|&resource| is_readable(&resource.into()));
            if !has_evidence || current.is_none() && !deleted.is_decided(id) {
                return None;
            }
            match entry.pruned(current, is_readable) {
                Some(pruned) => (pruned != *entry).then_some(Prune::To(pruned)),
                None => Some(Prune::Everything),
            }
        };
        let prunes = ledger.0.iter().filter_map(|(id, entry)| Some((id.clone(), wanted(id, entry)?)));
        let prunes: BTreeMap<_, _> = prunes.filter(|(id, _)| is_clean(id)).collect();
        self.prunable.retain(|id, _| prunes.contains_key(id));
        let mut has_changed = false;
        for (id, prune) in prunes {
            if self.prunable.entry(id.clone()).or_insert_with(Instant::now).elapsed() >= LINGER {
                match prune {
                    Prune::To(entry) => ledger.0.insert(id, entry),
                    Prune::Everything => ledger.0.remove(&id),
                };
                has_changed = true;
            }
        }
        has_changed
    }
}
