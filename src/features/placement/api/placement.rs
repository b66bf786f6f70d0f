//! The Placement resource, and the PlacementDecision resource that lists one page of its selected clusters.
//!
//! A field that OCM's schema leaves as a free string is a string here too, so that a wrong value is reported in the
//! status.

#![expect(clippy::duplicated_attributes, reason = "each printed column has its own type")]

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector, LabelSelectorRequirement},
    util::intstr::IntOrString,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::{Effect, cluster::KEY};

/// Which clusters to select. Empty, it selects all that are bound to the namespace.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1beta1",
    kind = "Placement",
    namespaced,
    status = "PlacementStatus",
    doc = "Selects ManagedClusters from the sets that are bound to its namespace, and lists them in PlacementDecisions.",
    printcolumn(
        name = "Succeeded",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"PlacementSatisfied\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"PlacementSatisfied\")].reason"
    ),
    printcolumn(name = "SelectedClusters", type_ = "integer", json_path = ".status.numberOfSelectedClusters")
)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementSpec {
    /// The bound sets to select from. Empty, it is all of them.
    pub cluster_sets: Vec<String>,
    /// How many clusters to select, best total first. Absent, it is all that qualify.
    pub number_of_clusters: Option<i32>,
    /// A cluster must match one of these, if there are any.
    pub predicates: Vec<Predicate>,
    /// The taints that do not keep this Placement off a cluster.
    pub tolerations: Vec<Toleration>,
    /// How clusters are scored.
    pub prioritizer_policy: PrioritizerPolicy,
    /// How the selected clusters are divided.
    pub decision_strategy: DecisionStrategy,
    /// How the selected clusters are spread over regions, zones or other domains.
    pub spread_policy: SpreadPolicy,
    /// Accepted, and ignored: a page is sorted by name.
    pub sort_by: Option<String>,
    /// Accepted, and ignored.
    pub score_rate_limit: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Predicate {
    /// Selectors that must all match.
    pub required_cluster_selector: PredicateSelector,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PredicateSelector {
    #[serde(flatten)]
    pub selector: ClusterSelector,
    /// Selects by CEL.
    pub cel_selector: CelSelector,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSelector {
    /// Selects by the cluster's labels.
    pub label_selector: LabelSelector,
    /// Selects by the cluster's claims.
    pub claim_selector: ClaimSelector,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSelector {
    /// Requirements that must all hold, with a claim's name as the key.
    pub match_expressions: Vec<LabelSelectorRequirement>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CelSelector {
    /// Expressions on the variable managedCluster that must all be true.
    pub cel_expressions: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key. Absent, with the operator Exists, it is any.
    #[schemars(length(max = 316), regex(pattern = KEY))]
    pub key: String,
    /// Equal compares the value; Exists does not.
    #[schemars(extend("default" = "Equal"))]
    pub operator: String,
    /// The taint's value, for Equal.
    #[schemars(length(max = 1024))]
    pub value: String,
    /// The taint's effect. Absent, it is any.
    pub effect: Option<Effect>,
    /// For how long after the taint's timeAdded. Absent, it is for ever.
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PrioritizerPolicy {
    /// Additive starts from Balance and Steady at weight 1; Exact starts from nothing.
    #[schemars(extend("default" = "Additive"))]
    pub mode: String,
    /// The prioritizers and their weights.
    pub configurations: Vec<PrioritizerConfiguration>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrioritizerConfiguration {
    /// The prioritizer.
    #[schemars(required)]
    pub score_coordinate: Option<ScoreCoordinate>,
    /// What its scores are multiplied by, from -10 to 10; 0 turns it off.
    #[serde(default = "one")]
    #[schemars(range(min = -10, max = 10))]
    pub weight: i32,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScoreCoordinate {
    /// Whether builtIn or addOn names the prioritizer.
    pub r#type: CoordinateType,
    /// Balance, Steady, ResourceAllocatableCPU or ResourceAllocatableMemory.
    pub built_in: String,
    /// A score that an add-on publishes.
    pub add_on: Option<AddOn>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub enum CoordinateType {
    #[default]
    BuiltIn,
    AddOn,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddOn {
    /// The name of the AddOnPlacementScore in each cluster's namespace.
    pub resource_name: String,
    /// The name of the score within it.
    pub score_name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadPolicy {
    /// Earlier constraints count more, and each later one applies within the domains of those before it.
    #[schemars(length(max = MAX_SPREAD_CONSTRAINTS))]
    #[serde(deserialize_with = "without_empty_constraints")]
    pub spread_constraints: Vec<SpreadConstraint>,
}

/// A CRD without the constraints' fields prunes each one to `{}`. A Placement that was stored so is still scheduled.
fn without_empty_constraints<'de, D: Deserializer<'de>>(stored: D) -> Result<Vec<SpreadConstraint>, D::Error> {
    let constraints = Vec::<Map<String, Value>>::deserialize(stored)?.into_iter().filter(|it| !it.is_empty());
    constraints.map(|it| serde_json::from_value(it.into()).map_err(de::Error::custom)).collect()
}

pub const MAX_SPREAD_CONSTRAINTS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    /// The label or claim to spread by. The clusters that have the same value form one domain.
    #[schemars(length(max = 316), regex(pattern = KEY))]
    pub topology_key: String,
    /// Whether topologyKey names a label or a claim.
    pub topology_key_type: TopologyKeyType,
    /// With DoNotSchedule, a domain gets at most this many clusters more than the least used domain has.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub max_skew: i32,
    /// DoNotSchedule selects fewer clusters rather than exceed maxSkew. ScheduleAnyway prefers the least used domain.
    #[serde(default)]
    pub when_unsatisfiable: WhenUnsatisfiable,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum TopologyKeyType {
    Label,
    Claim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    #[default]
    ScheduleAnyway,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DecisionStrategy {
    /// The groups, for a rollout in stages.
    pub group_strategy: GroupStrategy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStrategy {
    /// The size of a group: a number, or a percentage of the selected clusters.
    #[schemars(extend("default" = "100%", "pattern" = "^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$"))]
    pub clusters_per_decision_group: Option<IntOrString>,
    /// Groups that come first, in this order. The other clusters follow in groups with no name.
    pub decision_groups: Vec<NamedGroup>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedGroup {
    /// The value of the label decision-group-name on the group's pages.
    #[schemars(regex(pattern = r"^[a-zA-Z0-9][-A-Za-z0-9_.]{0,61}[a-zA-Z0-9]$"))]
    pub group_name: String,
    /// Which of the selected clusters it takes, unless an earlier group has.
    pub group_cluster_selector: ClusterSelector,
}

/// What the scheduler has made of the Placement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementStatus {
    /// How many clusters its PlacementDecisions list.
    pub number_of_selected_clusters: i32,
    /// The groups, in order.
    pub decision_groups: Vec<GroupStatus>,
    /// When Open Cluster Management's scheduler last updated the scores. Trimtab leaves it as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub last_score_update_time: Option<String>,
    /// PlacementMisconfigured and PlacementSatisfied.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    /// The group's place, from 0.
    pub decision_group_index: i32,
    /// The group's name, which may be empty.
    pub decision_group_name: String,
    /// The names of its PlacementDecisions.
    pub decisions: Vec<String>,
    /// How many clusters it has.
    pub cluster_count: i32,
}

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
    /// Empty, unless the cluster has been replaced and is listed only for the time of trimtab.dev/move-overlap.
    pub reason: String,
    /// Never set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<i64>,
}
