//! Explains a decision for `trimtab plan`: which clusters each filter dropped, and how the others were scored.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    CycleState, Decision, Fleet, Name, Page, PlacementRules, Trigger, causes::Stage, decide, decision, is_skipped,
};
use crate::k8s::Object;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Name,
    pub name: Name,
    /// Why the Placement is not decided. If this is set, `selected` equals `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// What is wrong with the Placement's spec. If this is set, `selected` equals `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misconfigured: Option<String>,
    /// The reason and message of the condition PlacementSatisfied.
    pub reason: &'static str,
    pub message: String,
    pub warnings: Vec<String>,
    /// The filters, in the order in which they run.
    pub filters: Vec<Filter>,
    pub prioritizers: Vec<Scoring>,
    pub totals: BTreeMap<Name, i64>,
    pub selected: BTreeSet<Name>,
    pub current: BTreeSet<Name>,
    pub pages: Vec<Page>,
    pub current_pages: Vec<Page>,
}

impl Explanation {
    /// Whether the decision selects other clusters, or moves a cluster to another group or page.
    pub fn is_a_change(&self) -> bool {
        let filled = |pages: &[Page]| Vec::from_iter(pages.iter().filter(|page| !page.clusters.is_empty()).cloned());
        filled(&self.pages) != filled(&self.current_pages)
    }
}

#[derive(Debug, Serialize)]
pub struct Filter {
    pub name: Stage,
    pub dropped: Vec<Name>,
    /// The same clusters, grouped by what the filter found wrong with them.
    pub causes: BTreeMap<String, Vec<Name>>,
}

#[derive(Debug, Serialize)]
pub struct Scoring {
    pub name: String,
    pub weight: i64,
    pub scores: BTreeMap<Name, i64>,
}

/// Decides a Placement and explains the result.
///
/// For the Balance scores of later Placements to include this decision, pass its pages to `fleet.pages.set_desired`.
pub fn explain(placement: &Object, fleet: &Fleet, trigger: &Trigger, now: Timestamp) -> Explanation {
    let (id, rules) = (&placement.id, PlacementRules::compile(placement));
    let state = CycleState::new(id, fleet, now);
    let base = Explanation {
        namespace: id.namespace.clone(),
        name: id.name.clone(),
        current: state.current.iter().cloned().collect(),
        current_pages: decision::last_good_pages(id, fleet),
        ..Default::default()
    };
    let decision = match is_skipped(placement) {
        true => Err("it is being deleted, or its scheduling is disabled".into()),
        false => decide(&rules, trigger, &state),
    };
    let Decision { stages, pages, misconfiguration, conditions, warnings } = match decision {
        Ok(decision) => decision,
        Err(why) => {
            let pages = base.current_pages.clone();
            return Explanation { skipped: Some(why), selected: base.current.clone(), pages, ..base };
        }
    };
    let by_name = |scores: Vec<i64>| stages.feasible.iter().map(|it| it.name().clone()).zip(scores).collect();
    // A misconfigured Placement may have skipped stages, which would look as if they had dropped every cluster.
    let is_valid = misconfiguration.is_none();
    let causes = stages.causes(fleet.clusters.keys().filter(|_| is_valid), &rules, &state);
    let filters = [Stage::ClusterSets, Stage::Predicate, Stage::TaintToleration, Stage::Spread].map(|name| {
        let of_stage = causes.iter().filter(|((stage, _), _)| *stage == name);
        let causes = BTreeMap::from_iter(of_stage.map(|((_, cause), clusters)| (cause.clone(), clusters.clone())));
        let dropped = BTreeSet::from_iter(causes.values().flatten().cloned());
        Filter { name, dropped: dropped.into_iter().collect(), causes }
    });
    let prioritizers =
        rules.weights.iter().flat_map(|weights| &weights.prioritizers).map(|(prioritizer, weight)| Scoring {
            name: prioritizer.to_string(),
            weight: *weight,
            scores: by_name(prioritizer.scores(&stages.feasible, &state)),
        });
    let failures = rules.predicates.iter().filter_map(|it| it.first_failure(&stages.candidates, fleet));
    Explanation {
        warnings: stages
            .warning
            .iter()
            .cloned()
            .chain(failures.filter(|_| is_valid))
            .chain(warnings.into_iter().map(|it| it.note))
            .collect(),
        filters: filters.into_iter().filter(|_| is_valid).collect(),
        prioritizers: prioritizers.filter(|_| is_valid).collect(),
        totals: by_name(stages.totals.clone()),
        selected: pages.iter().flat_map(|page| page.selected().cloned()).collect(),
        pages,
        misconfigured: misconfiguration.map(|misconfiguration| misconfiguration.to_string()),
        reason: conditions.satisfied.reason,
        message: conditions.satisfied.message,
        ..base
    }
}
