//! The ManagedClusterSet resource, and the ManagedClusterSetBinding resource that opens a set to a namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which clusters are in the set.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1beta2",
    kind = "ManagedClusterSet",
    shortname = "mclset",
    shortname = "mclsets",
    status = "ConditionsStatus",
    doc = "A set of ManagedClusters, which a binding opens to a namespace.",
    printcolumn(
        name = "Empty",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"ClusterSetEmpty\")].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterSetSpec {
    /// How the members are chosen.
    pub cluster_selector: SetSelector,
    /// Namespaces that Open Cluster Management keeps on the members. Trimtab does not use them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub managed_namespaces: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SetSelector {
    /// ExclusiveClusterSetLabel takes the clusters whose label
    /// cluster.open-cluster-management.io/clusterset names the set. LabelSelector uses labelSelector.
    pub selector_type: SelectorType,
    /// Absent, it matches no cluster; empty, it matches all.
    pub label_selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub enum SelectorType {
    #[default]
    ExclusiveClusterSetLabel,
    LabelSelector,
}

/// The set to bind.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1beta2",
    kind = "ManagedClusterSetBinding",
    namespaced,
    shortname = "mclsetbinding",
    shortname = "mclsetbindings",
    status = "ConditionsStatus",
    doc = "Lets the Placements of its namespace select from a set. Creating one needs create on managedclustersets/bind."
)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterSetBindingSpec {
    /// The set's name, which must also be the binding's.
    #[schemars(length(min = 1))]
    pub cluster_set: String,
}

/// What the hub has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConditionsStatus {
    /// ClusterSetEmpty on a set; Bound on a binding.
    pub conditions: Vec<Condition>,
}
