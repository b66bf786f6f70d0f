//! The PlacementDecision resource, which is one page of the clusters that a Placement has selected.

use std::sync::Arc;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1beta1",
    kind = "PlacementDecision",
    namespaced,
    status = "PlacementDecisionStatus",
    doc = "One page of a Placement's clusters. Read all that have its label cluster.open-cluster-management.io/placement."
)]
pub struct PlacementDecisionSpec {}

/// What the scheduler has selected.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PlacementDecisionStatus {
    /// The clusters of this page.
    pub decisions: Vec<ClusterDecision>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDecision {
    /// The ManagedCluster's name.
    pub cluster_name: Arc<str>,
    /// Always empty.
    pub reason: String,
    /// Never set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<i64>,
}
