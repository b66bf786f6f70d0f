//! Makes one decision: it finds the candidate clusters, runs the stages and computes the conditions.

use super::{
    Cluster, CycleState, Fleet, Misconfiguration, Page, PlacementConditions, PlacementRules, Set, Stages, Trigger,
    Warning, warnings,
};
use crate::k8s::{ObjectId, validation};

/// The result of scheduling one Placement.
pub struct Decision<'a> {
    pub stages: Stages<'a>,
    pub pages: Vec<Page>,
    pub misconfiguration: Option<Misconfiguration>,
    pub conditions: PlacementConditions,
    pub warnings: Vec<Warning>,
}

/// Schedules one Placement. It fails if one of its sets has an invalid selector, because the members of that set
/// are then unknown, which is not the same as none.
pub fn decide<'a>(
    rules: &'a PlacementRules,
    trigger: &Trigger,
    state: &CycleState<'a>,
) -> Result<Decision<'a>, String> {
    let CycleState { placement, fleet, .. } = *state;
    let sets = Vec::from_iter(fleet.bound_sets(&placement.namespace).filter(|(name, _)| rules.allows_set(name)));
    for (name, set) in &sets {
        if let Set::Invalid(why) = set {
            return Err(format!("ManagedClusterSet {name} has an invalid selector: {why}"));
        }
    }
    let is_candidate = |it: &&Cluster| !it.object.deleting && sets.iter().any(|(_, set)| set.has(it));
    let mut stages = Stages { candidates: fleet.clusters.values().filter(is_candidate).collect(), ..Stages::default() };
    let outcome = stages.run(rules, trigger, state);
    let mut warnings = Vec::from_iter(warnings::of_rules(rules));
    warnings.extend(outcome.iter().flat_map(|pages| warnings::of_result(rules, &stages, pages)));
    let misconfiguration = outcome.as_ref().err().cloned();
    let pages = outcome.unwrap_or_else(|_| last_good_pages(placement, fleet));
    let bound_sets = Vec::from_iter(fleet.bound_sets(&placement.namespace).map(|(name, _)| &**name));
    let selected = pages.iter().map(|page| page.selected().count()).sum();
    let conditions = PlacementConditions::of(rules, &bound_sets, &stages, selected, misconfiguration.as_ref());
    Ok(Decision { stages, pages, misconfiguration, conditions, warnings })
}

/// Returns the pages that a misconfigured Placement keeps. Emptying them would make consumers remove their
/// workloads from every cluster.
pub(super) fn last_good_pages(placement: &ObjectId, fleet: &Fleet) -> Vec<Page> {
    if let Some(pages) = fleet.pages.desired(placement) {
        return pages.to_vec();
    }
    let mut pages = Vec::from_iter(fleet.pages.of(placement).map(|stored| stored.to_page()));
    // Names are compared by length first, so that page 10 follows page 9.
    pages.sort_by_key(|page| (page.group_index, page.name.len(), page.name.clone()));
    if pages.is_empty() && validation::is_label_value(&placement.name) {
        pages.push(Page::empty(&placement.name));
    }
    pages
}
