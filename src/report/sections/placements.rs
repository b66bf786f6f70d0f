//! `status.placements`: which are satisfied, and which are not.

use anyhow::ensure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Conditions, Survey, Text, name_of, parts};
use crate::{
    cluster::{Object, Objects},
    placement::{
        api,
        api::{CLUSTERS, PLACEMENTS},
    },
    report::bounded::List,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Placements {
    /// Whether Trimtab schedules Placements. If not, nothing is counted.
    pub enabled: bool,
    /// How many ManagedClusters there are.
    pub clusters: usize,
    /// How many Placements have what they ask for.
    pub satisfied: usize,
    /// The others.
    pub unsatisfied: List<Unsatisfied>,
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

pub fn section(survey: &Survey) -> anyhow::Result<Placements> {
    let enabled = survey.rulebook.policies.placement.is_some();
    let all = |resource: &str| {
        ensure!(!enabled || survey.caches.is_whole(&resource.into()), "cannot read {resource}");
        Ok(if enabled { survey.caches.all(&resource.into()) } else { Vec::new() })
    };
    let placements = all(PLACEMENTS)?;
    let unsatisfied = List::from_iter(placements.iter().filter_map(|placement| complaint(placement)));
    Ok(Placements {
        enabled,
        clusters: all(CLUSTERS)?.len(),
        satisfied: placements.len() - unsatisfied.total,
        unsatisfied,
    })
}

fn complaint(placement: &Object) -> Option<Unsatisfied> {
    let (IgnoredAny, status): (_, Conditions) = parts(placement);
    let condition = match (status.holds(api::MISCONFIGURED), status.holds(api::SATISFIED)) {
        (true, _) => status.get(api::MISCONFIGURED),
        (false, false) => status.get(api::SATISFIED),
        (false, true) => return None,
    };
    let (reason, message) =
        condition.map_or(("Unobserved", "It has not been scheduled"), |it| (&it.reason, &it.message));
    Some(Unsatisfied { name: name_of(placement), reason: Text::of(reason), message: Text::of(message) })
}
