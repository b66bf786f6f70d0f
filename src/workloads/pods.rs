//! Finds the Pods of a workload.

use crate::k8s::{ObjectId, Objects, ResourceName};

/// Lists the Pods that the object with this uid controls, directly or through ReplicaSets.
pub fn pods_of(objects: &dyn Objects, uid: &str) -> Vec<ObjectId> {
    let below = |resource: &str, uid: &str| objects.controlled_by(&resource.into(), uid);
    let replica_sets = below(ResourceName::REPLICA_SETS, uid).into_iter().map(|set| set.uid.clone());
    replica_sets.chain([uid.into()]).flat_map(|uid| below(ResourceName::PODS, &uid)).map(|pod| pod.id.clone()).collect()
}
