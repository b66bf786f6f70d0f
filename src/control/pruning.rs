//! Drops from the ledger what no policy names and no object has any more.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{departures::Departures, inputs::Inputs};
use crate::{
    budget::{self, BudgetPolicy},
    cluster::{Health, ResourceName},
    policy::{
        Category, PolicyId,
        ledger::{Entry, Ledger},
    },
    rulebook::Policies,
};

/// How long a name stays in the ledger after the last sight of it: a write that was admitted under
/// the old policy may still be on its way.
const LINGER: Duration = Duration::from_secs(3);

enum Cut {
    To(Entry),
    Whole,
}

pub struct Pruner {
    inputs: Inputs,
    /// Since when each entry has had something to drop.
    prunable: BTreeMap<PolicyId, Instant>,
}

impl Pruner {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, prunable: BTreeMap::new() }
    }

    /// For a new rulebook, under which nothing has lingered yet.
    pub fn start_over(&mut self) {
        self.prunable.clear();
    }

    /// Says whether the ledger has changed.
    pub fn prune(&mut self, ledger: &mut Ledger, policies: &Policies, departures: &Departures) -> bool {
        let cuts =
            ledger.0.iter().filter_map(|(id, entry)| Some((id.clone(), self.cut(id, entry, policies, departures)?)));
        let cuts: BTreeMap<_, _> = cuts.filter(|(id, _)| self.has_no_leftovers(id)).collect();
        self.prunable.retain(|id, _| cuts.contains_key(id));
        let mut has_changed = false;
        for (id, cut) in cuts {
            if self.prunable.entry(id.clone()).or_insert_with(Instant::now).elapsed() >= LINGER {
                match cut {
                    Cut::To(entry) => ledger.0.insert(id, entry),
                    Cut::Whole => ledger.0.remove(&id),
                };
                has_changed = true;
            }
        }
        has_changed
    }

    /// `None` while the entry must stay as it is.
    fn cut(&self, id: &PolicyId, entry: &Entry, policies: &Policies, departures: &Departures) -> Option<Cut> {
        let current = policies.head(id).filter(|head| head.is_active()).map(Entry::of);
        let is_in_sight = |resource: &ResourceName| {
            matches!(self.inputs.caches.health(resource), Health::Synced | Health::Absent | Health::Unsupported)
        };
        let lacks_evidence =
            id.is::<BudgetPolicy>() && !budget::EVIDENCE.map(ResourceName::from).iter().all(is_in_sight);
        if lacks_evidence || current.is_none() && !departures.is_settled(id) {
            return None;
        }
        match entry.pruned(current, is_in_sight) {
            Some(pruned) => (pruned != *entry).then_some(Cut::To(pruned)),
            None => Some(Cut::Whole),
        }
    }

    /// False too until everything has been examined.
    fn has_no_leftovers(&self, id: &PolicyId) -> bool {
        let (_, mark) = self.inputs.current();
        let is_clean =
            self.inputs.with_tallies(mark, |all| all.iter().all(|tally| tally.count(id, Category::Leftover) == 0));
        is_clean == Some(true) && self.inputs.is_warm()
    }
}
