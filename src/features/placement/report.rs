//! The report's section `status.placements`, which counts the satisfied Placements and lists the others.

use anyhow::ensure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::api::{self, PlacementSpec, PlacementStatus};
use crate::{
    k8s::{Conditions, Object, Objects},
    metrics::Gauges,
    report::{List, ReportContext, Section, SectionStatus, Table, Text, Tone, View},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placements {
    /// Whether Trimtab schedules Placements. If not, nothing is counted.
    pub enabled: bool,
    /// How many ManagedClusters there are.
    pub clusters: usize,
    /// How many Placements have what they ask for.
    pub satisfied: usize,
    /// The others.
    pub unsatisfied: List<Unsatisfied>,
    /// The named decision groups that have no cluster.
    #[serde(default)]
    pub empty_groups: List<EmptyGroup>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct EmptyGroup {
    /// The Placement's namespace/name.
    pub name: Text,
    /// The group's name.
    pub group: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Unsatisfied {
    /// Namespace/name.
    pub name: Text,
    /// The reason of its condition, or Unobserved.
    pub reason: Text,
    /// The message of its condition.
    pub message: Text,
}

pub struct PlacementsSection {
    pub is_enabled: bool,
}

impl Section for PlacementsSection {
    const NAME: &'static str = "placements";
    const DESCRIPTION: &'static str = "Multi-cluster Placements.";
    type Found = Placements;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Placements>> {
        let enabled = self.is_enabled;
        let all = |resource: &str| {
            ensure!(!enabled || context.inputs.caches.is_synced(&resource.into()), "cannot read {resource}");
            Ok(if enabled { context.inputs.caches.all(&resource.into()) } else { Vec::new() })
        };
        let placements = all(api::PLACEMENTS)?;
        let unsatisfied = List::from_iter(placements.iter().filter_map(|placement| why_unsatisfied(placement)));
        let (clusters, satisfied) = (all(api::CLUSTERS)?.len(), placements.len() - unsatisfied.total);
        let empty_groups = placements.iter().flat_map(|placement| empty_groups(placement)).collect();
        Ok(SectionStatus::new(Placements { enabled, clusters, satisfied, unsatisfied, empty_groups }, None))
    }

    fn gauges(it: &Placements) -> Vec<Gauges> {
        let counts = [("satisfied", it.satisfied), ("unsatisfied", it.unsatisfied.total)];
        Vec::from_iter(it.enabled.then(|| Gauges::new("report_placements", "Placements").by("state", counts)))
    }

    fn show(Placements { enabled, clusters, satisfied, unsatisfied, empty_groups }: &Placements, view: &mut View) {
        if *enabled {
            let totals = vec![
                ("Satisfied", format!("{satisfied} of {}", satisfied.saturating_add(unsatisfied.total))),
                ("Clusters", clusters.to_string()),
            ];
            let table = Table::of(["UNSATISFIED", "REASON", "MESSAGE"], unsatisfied, |it| {
                (Tone::Notable, [&it.name, &it.reason, &it.message])
            });
            let groups =
                Table::of(["PLACEMENT", "EMPTY GROUP"], empty_groups, |it| (Tone::Notable, [&it.name, &it.group]));
            view.add_part("Placements", totals, vec![table, groups]);
            let names = empty_groups.items.iter().map(|group| &group.name);
            view.name_problems(Tone::Notable, "Placements with an empty decision group", names, empty_groups.total);
            let names = unsatisfied.items.iter().map(|placement| &placement.name);
            view.name_problems(Tone::Notable, "Placements that are not satisfied", names, unsatisfied.total);
        }
    }
}

/// Returns why the Placement does not have what it asks for, or `None` if it does.
fn why_unsatisfied(placement: &Object) -> Option<Unsatisfied> {
    let (IgnoredAny, status): (_, Conditions) = placement.spec_and_status();
    let condition = match (status.holds(api::MISCONFIGURED), status.holds(api::SATISFIED)) {
        (true, _) => status.get(api::MISCONFIGURED),
        (false, false) => status.get(api::SATISFIED),
        (false, true) => return None,
    };
    let (reason, message) =
        condition.map_or(("Unobserved", "It has not been scheduled"), |it| (&it.reason, &it.message));
    Some(Unsatisfied { name: Text::name_of(placement), reason: Text::of(reason), message: Text::of(message) })
}

/// Returns the groups that a scheduled Placement names and has no cluster for.
fn empty_groups(placement: &Object) -> Vec<EmptyGroup> {
    let (spec, status): (PlacementSpec, PlacementStatus) = api::read(placement).unwrap_or_default();
    let is_scheduled = status.conditions.iter().any(|it| {
        it.type_ == api::MISCONFIGURED && it.status == "False" && it.observed_generation == Some(placement.generation)
    });
    let has_clusters = |name: &str| status.decision_groups.iter().any(|it| it.decision_group_name == name);
    let named = spec.decision_strategy.group_strategy.decision_groups.iter().map(|group| &group.group_name);
    let empty = named.filter(|name| is_scheduled && !has_clusters(name));
    empty.map(|name| EmptyGroup { name: Text::name_of(placement), group: Text::of(name) }).collect()
}
