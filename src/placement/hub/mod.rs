//! What the rest of an OCM hub would do, for a hub that has only Trimtab.

mod gate;
pub mod taints;

use std::sync::Arc;

pub use gate::{Gate, webhooks};
use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{
    Setting, Write,
    api::{self, Conditions, ManagedClusterSetBindingSpec},
    decide::{Fleet, News, Set},
};
use crate::{
    cluster::{Object, ObjectId, Statement},
    policy::patch,
};

/// The resources whose objects can have a duty.
pub const RESOURCES: [&str; 3] = [api::CLUSTERS, api::SETS, api::BINDINGS];

/// The objects whose duty a change can alter.
pub(super) fn concerned(id: &ObjectId, news: &News, fleet: &Fleet) -> Vec<ObjectId> {
    if fleet.setting != Setting::Alone || !RESOURCES.contains(&id.resource.as_str()) {
        return Vec::new();
    }
    let mut ids = vec![id.clone()];
    match news {
        News::Set => {
            let bound = fleet.bindings.iter().filter(|(_, names)| names.contains(&id.name));
            ids.extend(bound.map(|(namespace, _)| ObjectId::new(api::BINDINGS, namespace, &id.name)));
        }
        News::Cluster(old) => {
            let has_moved = |set: &Set| {
                old.as_ref().is_some_and(|it| set.has(it)) != fleet.clusters.get(&id.name).is_some_and(|it| set.has(it))
            };
            ids.extend(fleet.sets.iter().filter(|(_, set)| has_moved(set)).map(|(name, _)| id.beside(api::SETS, name)));
        }
        _ => {}
    }
    ids
}

pub(super) fn duty(object: &Arc<Object>, fleet: &Fleet, now: Timestamp) -> Option<Write> {
    if fleet.setting != Setting::Alone || object.deleting {
        return None;
    }
    let (type_, statement) = match object.id.resource.as_str() {
        api::CLUSTERS => {
            // For a write that admission missed.
            let stamp = taints::stamped(object, None, now)
                .map(|taints| patch::put_if_at(&object.resource_version, &taints::PATH, taints));
            return Some(Write::Repair(object.clone(), stamp.or_else(|| patch::drop_repair_entry(object))?));
        }
        api::SETS => {
            let set = fleet.sets.get(&object.id.name).filter(|set| !matches!(set, Set::Invalid(_)))?;
            let statement = match fleet.clusters.values().filter(|cluster| set.has(cluster)).count() {
                0 => Statement::new(true, "NoClusterMatched", "No ManagedCluster selected"),
                members => Statement::new(false, "ClustersSelected", format!("{members} ManagedClusters selected")),
            };
            ("ClusterSetEmpty", statement)
        }
        api::BINDINGS => {
            let (spec, IgnoredAny): (ManagedClusterSetBindingSpec, _) = api::read(object).ok()?;
            let is_bound = fleet.sets.contains_key(spec.cluster_set.as_str());
            ("Bound", Statement::new(is_bound, if is_bound { "ClusterSetBound" } else { "ClusterSetNotFound" }, ""))
        }
        _ => return None,
    };
    let (IgnoredAny, previous): (_, Conditions) = api::read(object).unwrap_or_default();
    let mut status = previous.clone();
    statement.record(type_, &mut status.conditions, now);
    (status.conditions != previous.conditions).then(|| Write::status(object, &status))
}
