//! A Placement's conditions and status. The reasons and messages are OCM's, which people search for.

use jiff::Timestamp;

use super::{Flaw, Page, Rules, page};
use crate::{
    cluster::Statement,
    placement::api::{self, PlacementStatus},
};

pub(super) struct Facts<'a> {
    pub has_bindings: bool,
    pub eligible_sets: Vec<&'a str>,
    pub has_candidates: bool,
    pub selected: usize,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub misconfigured: Statement,
    pub satisfied: Statement,
}

impl Verdict {
    pub(super) fn of(rules: &Rules, facts: Facts) -> Self {
        let unmet = |reason, message: &str| Statement::new(false, reason, message);
        let unscheduled = rules.count.clone().ok().flatten().unwrap_or(0).saturating_sub(facts.selected);
        let satisfied = if !facts.has_bindings {
            unmet("NoManagedClusterSetBindings", "No valid ManagedClusterSetBindings found in placement namespace")
        } else if facts.eligible_sets.is_empty() {
            let sets = rules.sets.join(",");
            unmet("NoIntersection", &format!("None of ManagedClusterSets [{sets}] is bound to placement namespace"))
        } else if !facts.has_candidates {
            let sets = facts.eligible_sets.join(",");
            unmet(
                "AllManagedClusterSetsEmpty",
                &format!("All ManagedClusterSets [{sets}] have no member ManagedCluster"),
            )
        } else if facts.selected == 0 {
            unmet("NoManagedClusterMatched", "No ManagedCluster matches any of the cluster predicate")
        } else if facts.flaw.is_some() {
            unmet("NotAllDecisionsScheduled", "The placement is misconfigured, and keeps its last good decisions")
        } else if unscheduled > 0 {
            unmet("NotAllDecisionsScheduled", &format!("{unscheduled} cluster decisions unscheduled"))
        } else {
            Statement::new(true, "AllDecisionsScheduled", "All cluster decisions scheduled")
        };
        let misconfigured = match facts.flaw {
            Some(Flaw { stage, message }) => {
                Statement::new(true, "Misconfigured", format!("{}:{message}", stage.unwrap_or_default()))
            }
            None => Statement::new(false, "Succeedconfigured", "Placement configurations check pass"),
        };
        Self { misconfigured, satisfied }
    }

    /// The same verdict on the same pages gives an equal status.
    pub fn status(&self, pages: &[Page], previous: &PlacementStatus, now: Timestamp) -> PlacementStatus {
        let mut conditions = previous.conditions.clone();
        self.misconfigured.record(api::MISCONFIGURED, &mut conditions, now);
        self.satisfied.record(api::SATISFIED, &mut conditions, now);
        let decision_groups = page::groups(pages);
        let number_of_selected_clusters = decision_groups.iter().map(|group| group.cluster_count).sum();
        PlacementStatus { number_of_selected_clusters, decision_groups, conditions }
    }
}
