//! Drops from the ledger what no policy names and no object has any more.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::entries::{Ledger, LedgerEntry};
use crate::{
    k8s::{Caches, Health, ResourceName},
    policy::{Policies, PolicyId, PolicyKind},
};

/// A name stays in the ledger for this long after it was last seen on an object, because a write that was admitted
/// under the old policy may still be on its way.
const LINGER: Duration = Duration::from_secs(3);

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
        caches: &Caches,
        is_clean: impl Fn(&PolicyId) -> bool,
    ) -> bool {
        let is_readable = |resource: &ResourceName| {
            matches!(caches.health(resource), Health::Synced | Health::Absent | Health::Unsupported)
        };
        let mut has_changed = false;
        let was_prunable = std::mem::take(&mut self.prunable);
        ledger.0.retain(|id, entry| {
            let current = policies.meta(id).filter(|meta| meta.is_active()).map(LedgerEntry::of);
            let has_evidence = |kind: &PolicyKind| kind.evidence.iter().all(|&resource| is_readable(&resource.into()));
            if !policies.kind_of(id).is_some_and(has_evidence) || current.is_none() && policies.get(id).is_some() {
                return true;
            }
            let pruned = entry.pruned(current, is_readable);
            if pruned.as_ref() == Some(entry) || !is_clean(id) {
                return true;
            }
            let since = was_prunable.get(id).copied().unwrap_or_else(Instant::now);
            self.prunable.insert(id.clone(), since);
            if since.elapsed() < LINGER {
                return true;
            }
            has_changed = true;
            let Some(pruned) = pruned else { return false };
            *entry = pruned;
            true
        });
        has_changed
    }
}
