//! Computes a Placement's conditions and status. The reasons and messages are OCM's, because people search for
//! them.

use jiff::Timestamp;

use super::{Misconfiguration, Page, Rules, page};
use crate::{
    features::placement::{api, api::PlacementStatus},
    k8s::ConditionValue,
};

/// What the conditions need to know about a decision.
pub(super) struct SelectionSummary<'a> {
    pub has_bindings: bool,
    pub eligible_sets: Vec<&'a str>,
    pub has_candidates: bool,
    pub selected: usize,
    pub misconfiguration: Option<Misconfiguration>,
}

/// The conditions PlacementMisconfigured and PlacementSatisfied, without their timestamps.
#[derive(Clone, Debug)]
pub struct PlacementConditions {
    pub misconfigured: ConditionValue,
    pub satisfied: ConditionValue,
}

impl PlacementConditions {
    pub(super) fn of(rules: &Rules, summary: SelectionSummary) -> Self {
        let unmet = |reason, message: &str| ConditionValue::new(false, reason, message);
        let unscheduled = rules.count.clone().ok().flatten().unwrap_or(0).saturating_sub(summary.selected);
        let satisfied = if !summary.has_bindings {
            unmet("NoManagedClusterSetBindings", "No valid ManagedClusterSetBindings found in placement namespace")
        } else if summary.eligible_sets.is_empty() {
            let sets = rules.sets.join(",");
            unmet("NoIntersection", &format!("None of ManagedClusterSets [{sets}] is bound to placement namespace"))
        } else if !summary.has_candidates {
            let sets = summary.eligible_sets.join(",");
            unmet(
                "AllManagedClusterSetsEmpty",
                &format!("All ManagedClusterSets [{sets}] have no member ManagedCluster"),
            )
        } else if summary.selected == 0 {
            unmet("NoManagedClusterMatched", "No ManagedCluster matches any of the cluster predicate")
        } else if summary.misconfiguration.is_some() {
            unmet("NotAllDecisionsScheduled", "The placement is misconfigured, and keeps its last good decisions")
        } else if unscheduled > 0 {
            unmet("NotAllDecisionsScheduled", &format!("{unscheduled} cluster decisions unscheduled"))
        } else {
            ConditionValue::new(true, "AllDecisionsScheduled", "All cluster decisions scheduled")
        };
        let misconfigured = match summary.misconfiguration {
            Some(Misconfiguration { stage, message }) => {
                ConditionValue::new(true, "Misconfigured", format!("{}:{message}", stage.unwrap_or_default()))
            }
            None => ConditionValue::new(false, "Succeedconfigured", "Placement configurations check pass"),
        };
        Self { misconfigured, satisfied }
    }

    /// Builds the Placement's status. It equals `previous` if neither the conditions nor the pages have changed.
    pub fn status(&self, pages: &[Page], previous: &PlacementStatus, now: Timestamp) -> PlacementStatus {
        let mut conditions = previous.conditions.clone();
        self.misconfigured.set(api::MISCONFIGURED, &mut conditions, None, now);
        self.satisfied.set(api::SATISFIED, &mut conditions, None, now);
        let decision_groups = page::groups(pages);
        let number_of_selected_clusters = decision_groups.iter().map(|group| group.cluster_count).sum();
        PlacementStatus { number_of_selected_clusters, decision_groups, conditions }
    }
}
