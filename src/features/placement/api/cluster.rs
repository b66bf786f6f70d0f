//! The ManagedCluster resource, and the AddOnPlacementScore resource in which add-ons publish a cluster's scores.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The pattern for the key of a taint or a toleration.
pub(super) const KEY: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";

/// How the cluster is reached, and what keeps Placements off it.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1",
    kind = "ManagedCluster",
    shortname = "mcl",
    shortname = "mcls",
    status = "ManagedClusterStatus",
    doc = "A cluster that Placements can select.",
    printcolumn(name = "Taints", type_ = "string", json_path = ".spec.taints[*].key"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterSpec {
    /// Whether the hub accepts the cluster's agent. Scheduling does not consult it.
    pub hub_accepts_client: bool,
    /// How often the cluster's agent renews its lease. Scheduling does not consult it.
    pub lease_duration_seconds: Option<i32>,
    /// The addresses of the cluster's API server.
    pub managed_cluster_client_configs: Vec<ClientConfig>,
    /// A Placement must tolerate these to select the cluster.
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    /// The API server's URL.
    pub url: String,
    /// The CA that signed its certificate: PEM, in base64.
    #[schemars(extend("format" = "byte"))]
    pub ca_bundle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// What a toleration names.
    #[schemars(length(max = 316), regex(pattern = KEY))]
    pub key: String,
    /// What a toleration with the operator Equal must have too.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub value: String,
    /// NoSelect keeps Placements off. NoSelectIfNew lets those stay that have the cluster.
    /// PreferNoSelect does nothing.
    pub effect: Effect,
    /// When tolerationSeconds starts to count. It is filled in if absent.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub time_added: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSelect,
    PreferNoSelect,
    NoSelectIfNew,
}

/// What the cluster's agent, or whatever stands in for one, reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterStatus {
    /// The resources that workloads can have, such as cpu and memory.
    pub allocatable: BTreeMap<String, Quantity>,
    /// The resources in all. One is scored only if it is both here and in allocatable.
    pub capacity: BTreeMap<String, Quantity>,
    /// Facts about the cluster, for claim selectors.
    pub cluster_claims: Vec<Claim>,
    /// The cluster's state. Only CEL expressions read it.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Namespaces that Open Cluster Management keeps on the cluster. Trimtab does not use them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub managed_namespaces: Vec<serde_json::Value>,
    /// What the cluster runs.
    pub version: Version,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Claim {
    /// The key that a claim selector uses.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The fact.
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Version {
    /// The version of Kubernetes, such as v1.34.3.
    pub kubernetes: String,
}

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1alpha1",
    kind = "AddOnPlacementScore",
    namespaced,
    status = "Scores",
    doc = "Scores for the cluster after which its namespace is named."
)]
pub struct AddOnPlacementScoreSpec {}

/// The scores, as their publisher last wrote them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scores {
    /// The publisher's state. Scheduling does not consult it.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The scores, by name.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub scores: Vec<Score>,
    /// After this time, prioritizers count the scores as 0. Absent, they last.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub valid_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    /// What a prioritizer's scoreName refers to.
    pub name: String,
    /// From -100 to 100.
    #[schemars(range(min = -100, max = 100))]
    pub value: i32,
}
