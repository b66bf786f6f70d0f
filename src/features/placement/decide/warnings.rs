//! Finds what is probably a mistake in a Placement, but does not stop it from being scheduled.

use super::{Page, PlacementRules, Stages};
use crate::terminal::listed;

/// A warning names at most this many clusters, so that it fits in an Event.
const MAX_NAMED_CLUSTERS: usize = 5;

/// The reason and the note of a Warning Event about a Placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub reason: &'static str,
    pub note: String,
}

pub(super) fn of_rules(rules: &PlacementRules) -> Option<Warning> {
    let note = format!("Set, and without effect: {}", rules.ignored.join(", "));
    (!rules.ignored.is_empty()).then_some(Warning { reason: "FieldIgnored", note })
}

pub(super) fn of_result(rules: &PlacementRules, stages: &Stages, pages: &[Page]) -> Vec<Warning> {
    let missing_keys = rules.spread.iter().flat_map(|spread| spread.constraints()).filter_map(|key| {
        let lacking = Vec::from_iter(stages.matching.iter().filter(|it| key.domain(it).is_none()).map(|it| it.name()));
        let names = listed(lacking.iter().take(MAX_NAMED_CLUSTERS), lacking.len());
        let note = format!("spreadPolicy spreads by the {key}, which these clusters lack: {names}");
        (!lacking.is_empty()).then_some(Warning { reason: "MissingTopologyKey", note })
    });
    let groups = rules.grouping.iter().flat_map(|grouping| grouping.names());
    let empty_groups = groups.filter(|name| pages.iter().all(|page| page.group_name != *name)).map(|name| Warning {
        reason: "EmptyDecisionGroup",
        note: format!("No selected cluster is in the decision group {name}, so a rollout skips that stage"),
    });
    missing_keys.chain(empty_groups).collect()
}
