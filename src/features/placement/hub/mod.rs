//! Does the work of OCM's registration controller and webhooks, on a hub where only Trimtab runs.
//!
//! This file keeps the conditions of ManagedClusterSets and their bindings up to date, and sets missing times on
//! taints.

mod permissions;
pub mod taints;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

pub use self::permissions::validation;
use crate::{
    features::placement::{
        api::{self, ConditionsStatus, ManagedClusterSetBindingSpec},
        decide::{Fleet, FleetChange, HubMode, Set},
        write::Write,
    },
    k8s::{ConditionValue, Object, ObjectId, patch},
};

/// The resources whose objects Trimtab reconciles in [`HubMode::Standalone`], besides Placements.
pub const RESOURCES: [&str; 3] = [api::CLUSTERS, api::SETS, api::BINDINGS];

/// Returns the clusters, sets and bindings that must be reconciled after this change to the object `id`.
pub fn affected_objects(id: &ObjectId, change: &FleetChange, fleet: &Fleet) -> Vec<ObjectId> {
    if fleet.mode != HubMode::Standalone || !RESOURCES.contains(&id.resource.as_str()) {
        return Vec::new();
    }
    let mut ids = vec![id.clone()];
    match change {
        FleetChange::Set => {
            let bound = fleet.bindings.iter().filter(|(_, names)| names.contains(&id.name));
            ids.extend(bound.map(|(namespace, _)| ObjectId::new(api::BINDINGS, namespace, &id.name)));
        }
        FleetChange::Cluster(old) => {
            let has_moved = |set: &Set| {
                old.as_ref().is_some_and(|it| set.has(it)) != fleet.clusters.get(&id.name).is_some_and(|it| set.has(it))
            };
            ids.extend(fleet.sets.iter().filter(|(_, set)| has_moved(set)).map(|(name, _)| id.beside(api::SETS, name)));
        }
        _ => {}
    }
    ids
}

/// Returns the write that a cluster, a set or a binding needs, if any.
pub fn next_write(object: &Arc<Object>, fleet: &Fleet, now: Timestamp) -> Option<Write> {
    if fleet.mode != HubMode::Standalone || object.deleting {
        return None;
    }
    let (type_, condition) = match object.id.resource.as_str() {
        api::CLUSTERS => {
            // The webhook usually sets `timeAdded`. This covers the taints that were written while it was down.
            let add_times = taints::with_time_added(object, None, now)
                .map(|taints| patch::put_if_at(&object.resource_version, &taints::PATH, taints));
            return Some(Write::Repair(object.clone(), add_times.or_else(|| patch::drop_repair_entry(object))?));
        }
        api::SETS => {
            let set = fleet.sets.get(&object.id.name).filter(|set| !matches!(set, Set::Invalid(_)))?;
            let condition = match fleet.clusters.values().filter(|cluster| set.has(cluster)).count() {
                0 => ConditionValue::new(true, "NoClusterMatched", "No ManagedCluster selected"),
                count => ConditionValue::new(false, "ClustersSelected", format!("{count} ManagedClusters selected")),
            };
            ("ClusterSetEmpty", condition)
        }
        api::BINDINGS => {
            let spec: ManagedClusterSetBindingSpec = api::spec(object).ok()?;
            let is_bound = fleet.sets.contains_key(spec.cluster_set.as_str());
            let reason = if is_bound { "ClusterSetBound" } else { "ClusterSetNotFound" };
            ("Bound", ConditionValue::new(is_bound, reason, ""))
        }
        _ => return None,
    };
    let previous: ConditionsStatus = api::status(object).unwrap_or_default();
    let mut status = previous.clone();
    condition.set(type_, &mut status.conditions, None, now);
    (status.conditions != previous.conditions).then(|| Write::Status(object.clone(), json!(status)))
}
