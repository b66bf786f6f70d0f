//! The pure decision: candidates, predicates, taints, scores, the selection and its pages.

mod cel;

pub mod explain;
mod filter;
mod fleet;
mod order;
mod page;
mod quantity;
mod records;
mod rules;
pub mod score;
mod selector;
mod stages;
mod taints;
mod verdict;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::{
    cel::STACK_BYTES,
    fleet::{Cluster, Fleet, News, Set},
    order::{Step, next_step},
    page::Page,
    rules::{Flaw, Rules, is_unscheduled},
    stages::Stages,
    verdict::Verdict,
};
use crate::cluster::ObjectId;

pub type Name = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Something that the Placement depends on has changed.
    Change,
    /// A start or a takeover, with nothing known to have changed. Balance drifts as other
    /// Placements come and go, which is no reason to move anything now.
    FirstSight,
}

/// What the stages of one decision share.
pub struct Situation<'a> {
    fleet: &'a Fleet,
    /// The clusters that the Placement has now, sorted, once for each page that they are in.
    held: Vec<Name>,
    now: Timestamp,
}

impl<'a> Situation<'a> {
    fn new(placement: &ObjectId, fleet: &'a Fleet, now: Timestamp) -> Self {
        let mut held = fleet.records.held_by(placement);
        held.sort_unstable();
        Self { fleet, held, now }
    }

    fn times_held(&self, name: &Name) -> u32 {
        self.held[self.held.partition_point(|held| held < name)..].iter().take_while(|held| *held == name).count()
            as u32
    }

    fn is_held(&self, cluster: &Cluster) -> bool {
        self.held.binary_search(cluster.name()).is_ok()
    }
}

pub struct Decision<'a> {
    pub stages: Stages<'a>,
    pub pages: Vec<Page>,
    pub flaw: Option<Flaw>,
    pub verdict: Verdict,
}

/// Fails if a set's selector is invalid: what that set holds is then unknown, not empty.
pub fn decide<'a>(
    placement: &ObjectId,
    rules: &Rules,
    fleet: &'a Fleet,
    trigger: Trigger,
    now: Timestamp,
) -> Result<Decision<'a>, String> {
    let sets = Vec::from_iter(fleet.bound_sets(&placement.namespace).filter(|(name, _)| rules.admits_set(name)));
    for (name, set) in &sets {
        if let Set::Invalid(why) = set {
            return Err(format!("ManagedClusterSet {name} has an invalid selector: {why}"));
        }
    }
    let is_candidate = |it: &&Cluster| !it.object.deleting && sets.iter().any(|(_, set)| set.has(it));
    let mut stages = Stages { candidates: fleet.clusters.values().filter(is_candidate).collect(), ..Stages::default() };
    let outcome = stages.run(&placement.name, rules, trigger, &Situation::new(placement, fleet, now));
    let flaw = outcome.as_ref().err().cloned();
    let pages = outcome.unwrap_or_else(|_| last_good(placement, fleet));
    let facts = verdict::Facts {
        has_bindings: fleet.bound_sets(&placement.namespace).next().is_some(),
        eligible_sets: sets.iter().map(|(name, _)| &***name).collect(),
        has_candidates: !stages.candidates.is_empty(),
        selected: pages.iter().map(|page| page.clusters.len()).sum(),
        flaw: flaw.clone(),
    };
    Ok(Decision { stages, pages, flaw, verdict: Verdict::of(rules, facts) })
}

/// What a misconfigured Placement keeps, since consumers would take an empty page at its word.
fn last_good(placement: &ObjectId, fleet: &Fleet) -> Vec<Page> {
    if let Some(pages) = fleet.records.intent(placement) {
        return pages.to_vec();
    }
    let mut pages = Vec::from_iter(fleet.records.of(placement).map(Page::as_stored));
    // By length first, so that page 10 follows page 9.
    pages.sort_by_key(|page| (page.group_index, page.name.len(), page.name.clone()));
    if pages.is_empty() && crate::policy::syntax::is_label_value(&placement.name) {
        pages.push(Page::empty(&placement.name));
    }
    pages
}
