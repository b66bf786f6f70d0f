//! Computes a Placement's conditions and status. The reasons and messages are OCM's, because people search for
//! them.

use jiff::Timestamp;

use super::{Misconfiguration, Page, PlacementRules, Stages};
use crate::{
    features::placement::api::{self, GroupStatus, PlacementStatus},
    k8s::ConditionValue,
};

/// The conditions PlacementMisconfigured and PlacementSatisfied, without their timestamps.
#[derive(PartialEq)]
pub struct PlacementConditions {
    pub misconfigured: ConditionValue,
    pub satisfied: ConditionValue,
    is_decided: bool,
}

impl PlacementConditions {
    /// Computes the conditions for a decision, given the sets that are bound to the Placement's namespace.
    pub(super) fn of(
        rules: &PlacementRules,
        bound_sets: &[&str],
        stages: &Stages,
        selected: usize,
        misconfiguration: Option<&Misconfiguration>,
    ) -> Self {
        let unmet = |reason, message: &str| ConditionValue::new(false, reason, message);
        let eligible_sets = Vec::from_iter(bound_sets.iter().copied().filter(|name| rules.allows_set(name)));
        let unscheduled = rules.count.clone().ok().flatten().unwrap_or(0).saturating_sub(selected);
        let satisfied = if bound_sets.is_empty() {
            unmet("NoManagedClusterSetBindings", "No valid ManagedClusterSetBindings found in placement namespace")
        } else if eligible_sets.is_empty() {
            let sets = rules.sets.join(",");
            unmet("NoIntersection", &format!("None of ManagedClusterSets [{sets}] is bound to placement namespace"))
        } else if stages.candidates.is_empty() {
            let message = format!("All ManagedClusterSets [{}] have no member ManagedCluster", eligible_sets.join(","));
            unmet("AllManagedClusterSetsEmpty", &message)
        } else if let Some((_, key)) = stages.selection.ruled_out.first() {
            let message = format!("spreadPolicy allows only {selected} clusters, because of the {key}");
            unmet("NotAllDecisionsScheduled", &message)
        } else if selected == 0 {
            unmet("NoManagedClusterMatched", "No ManagedCluster matches any of the cluster predicate")
        } else if misconfiguration.is_some() {
            unmet("NotAllDecisionsScheduled", "The placement is misconfigured, and keeps its last good decisions")
        } else if unscheduled > 0 {
            unmet("NotAllDecisionsScheduled", &format!("{unscheduled} cluster decisions unscheduled"))
        } else {
            ConditionValue::new(true, "AllDecisionsScheduled", "All cluster decisions scheduled")
        };
        let misconfigured = match misconfiguration {
            // OCM writes the colon even where it names no stage before it.
            Some(Misconfiguration::Other(why)) => ConditionValue::new(true, "Misconfigured", format!(":{why}")),
            Some(in_stage) => ConditionValue::new(true, "Misconfigured", in_stage.to_string()),
            None => ConditionValue::new(false, "Succeedconfigured", "Placement configurations check pass"),
        };
        Self { misconfigured, satisfied, is_decided: misconfiguration.is_none() }
    }

    /// Builds the Placement's status. It equals `previous` if nothing that it reports has changed.
    pub fn status(
        &self,
        pages: &[Page],
        generation: i64,
        previous: &PlacementStatus,
        now: Timestamp,
    ) -> PlacementStatus {
        let mut conditions = previous.conditions.clone();
        self.misconfigured.set(api::MISCONFIGURED, &mut conditions, Some(generation), now);
        // This condition keeps the last generation that was decided, so that the next leader knows of a pending edit.
        let before =
            previous.conditions.iter().find(|it| it.type_ == api::SATISFIED).and_then(|it| it.observed_generation);
        let decided = if self.is_decided { Some(generation) } else { before };
        self.satisfied.set(api::SATISFIED, &mut conditions, decided, now);
        let groups = Vec::from_iter(pages.chunk_by(|a, b| a.group_index == b.group_index).map(|pages| GroupStatus {
            decision_group_index: pages[0].group_index,
            decision_group_name: pages[0].group_name.clone(),
            decisions: pages.iter().map(|page| page.name.to_string()).collect(),
            cluster_count: pages.iter().map(|page| page.clusters.len() as i32).sum(),
        }));
        let number_of_selected_clusters = groups.iter().map(|group| group.cluster_count).sum();
        let last_score_update_time = previous.last_score_update_time.clone();
        PlacementStatus { number_of_selected_clusters, decision_groups: groups, last_score_update_time, conditions }
    }
}
