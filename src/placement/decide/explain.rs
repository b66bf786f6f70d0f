//! One decision with its working shown, from objects that come from files or from a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;

use super::{Cluster, Decision, Fleet, Name, Page, Rules, Situation, Trigger, decide, is_unscheduled};
use crate::{cluster::Object, placement::Setting};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Name,
    pub name: Name,
    /// Why nothing is decided, so that `selected` is `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// With a flaw, too, `selected` is `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misconfigured: Option<String>,
    /// The reason and message of the condition PlacementSatisfied.
    pub reason: &'static str,
    pub message: String,
    pub warnings: Vec<String>,
    /// In the order in which they run.
    pub filters: Vec<Filter>,
    pub prioritizers: Vec<Scoring>,
    pub totals: BTreeMap<Name, i64>,
    pub selected: BTreeSet<Name>,
    pub current: BTreeSet<Name>,
    pub pages: Vec<Page>,
    pub current_pages: Vec<Page>,
}

impl Explanation {
    /// To other clusters, or to other groups or pages of the same.
    pub fn is_a_change(&self) -> bool {
        let filled = |pages: &[Page]| Vec::from_iter(pages.iter().filter(|page| !page.clusters.is_empty()).cloned());
        filled(&self.pages) != filled(&self.current_pages)
    }
}

#[derive(Debug, Serialize)]
pub struct Filter {
    /// `ClusterSets`, `Predicate` or `TaintToleration`.
    pub name: &'static str,
    pub dropped: Vec<Name>,
}

#[derive(Debug, Serialize)]
pub struct Scoring {
    pub name: String,
    pub weight: i64,
    pub scores: BTreeMap<Name, i64>,
}

impl Fleet {
    /// Objects of other resources than those in [`crate::placement::needs`] are passed over.
    pub fn of(setting: Setting, objects: impl IntoIterator<Item = Arc<Object>>) -> anyhow::Result<Self> {
        let mut fleet = Self::new(setting);
        for object in objects {
            fleet.update(&object.id, Some(object.clone())).with_context(|| format!("cannot read {}", object.id))?;
        }
        Ok(fleet)
    }
}

/// A stored Placement is as `run` finds it with [`Trigger::FirstSight`]; an edit is a
/// [`Trigger::Change`]. For the next one to see this one in its Balance, pass `pages` to
/// `fleet.records.intend`.
pub fn explain(placement: &Object, fleet: &Fleet, trigger: Trigger, now: Timestamp) -> Explanation {
    let (id, rules) = (&placement.id, Rules::compile(placement));
    let situation = Situation::new(id, fleet, now);
    let current = BTreeSet::from_iter(situation.held.iter().cloned());
    let base = Explanation {
        namespace: id.namespace.clone(),
        name: id.name.clone(),
        current,
        current_pages: super::last_good(id, fleet),
        ..Default::default()
    };
    let decision = match is_unscheduled(placement) {
        true => Err("it is being deleted, or its scheduling is disabled".into()),
        false => decide(id, &rules, fleet, trigger, now),
    };
    let Decision { stages, pages, flaw, verdict } = match decision {
        Ok(decision) => decision,
        Err(why) => {
            let pages = base.current_pages.clone();
            return Explanation { skipped: Some(why), selected: base.current.clone(), pages, ..base };
        }
    };
    let by_name = |scores: Vec<i64>| stages.feasible.iter().map(|it| it.name().clone()).zip(scores).collect();
    let filter = |name, before: &[&Cluster], after: &[&Cluster]| {
        let is_dropped = |name: &&Name| after.binary_search_by(|it| it.name().cmp(name)).is_err();
        Filter { name, dropped: before.iter().map(|it| it.name()).filter(is_dropped).cloned().collect() }
    };
    let filters = [
        filter("ClusterSets", &Vec::from_iter(fleet.clusters.values()), &stages.candidates),
        filter("Predicate", &stages.candidates, &stages.matching),
        filter("TaintToleration", &stages.matching, &stages.feasible),
    ];
    let prioritizers = rules.weights.iter().flat_map(|weights| &weights.0).map(|(prioritizer, weight)| Scoring {
        name: prioritizer.to_string(),
        weight: *weight,
        scores: by_name(prioritizer.scores(&stages.feasible, &situation)),
    });
    let ignored = rules.ignored.iter().map(|field| format!("{field} has no effect"));
    let failures = rules.predicates.iter().filter_map(|it| it.first_failure(&stages.candidates, fleet));
    let is_sound = flaw.is_none();
    Explanation {
        warnings: stages.warning.iter().cloned().chain(failures).chain(ignored).collect(),
        // A stage that did not run has dropped nothing.
        filters: filters.into_iter().filter(|_| is_sound).collect(),
        prioritizers: prioritizers.filter(|_| is_sound).collect(),
        totals: by_name(stages.totals.clone()),
        selected: pages.iter().flat_map(|page| page.clusters.iter().cloned()).collect(),
        pages,
        misconfigured: flaw.map(|flaw| flaw.to_string()),
        reason: verdict.satisfied.reason,
        message: verdict.satisfied.message,
        ..base
    }
}
