//! The BudgetPolicy resource. Doc comments here are what `kubectl explain` shows.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    policy::api::{Controls, DeletionPolicy, Exclude, Match, PolicyStatus, is_default},
    workloads::WorkloadKind,
};

/// The budgets to keep, and the workloads to keep them for.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "BudgetPolicy",
    category = "trimtab",
    status = "PolicyStatus",
    doc = "Gives each matched workload of two or more replicas a PodDisruptionBudget that never blocks a drain.",
    printcolumn(name = "Max-Unavailable", type_ = "string", json_path = ".spec.maxUnavailable")
)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetPolicySpec {
    /// Which workloads the policy applies to.
    pub r#match: BudgetMatch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Exclude>,
    /// If false, the workloads that this policy wins get no budget from Trimtab.
    pub generate: bool,
    /// How many of a workload's pods may be down at once: a number or a percentage, never zero.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",
        "message": "must be a number of at least 1, without quotes, or a percentage from 1% to 100%",
    }]))]
    pub max_unavailable: IntOrString,
    /// Copied to budgets. AlwaysAllow lets a drain evict pods that are not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy_pod_eviction_policy: Option<UnhealthyPodEvictionPolicy>,
    /// A workload that has not been fully ready for this long, such as 15m, loses its budget until
    /// it is. By default, or with 0s, it keeps it. Do not use this for a workload that needs a quorum.
    #[serde(rename = "nonReadyTTL", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$')",
        "message": "must be a duration such as 90s, 15m or 1h30m",
    }]))]
    pub non_ready_ttl: Option<String>,
    /// Selector uses the workload's own selector. ParentResourceHash labels each pod with a hash of
    /// its workload's kind and name, and selects by that.
    pub select_pods_by: SelectPodsBy,
    /// Workloads of one namespace whose Pods have the same values for all of these labels share one
    /// budget, as the StatefulSets of one quorum should.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 317)))]
    pub group_by: Vec<String>,
    /// A new budget is named <workload>-<suffix>, or with an empty suffix as its workload is. None
    /// is ever renamed.
    #[schemars(length(max = 63), regex(pattern = r"^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$"))]
    pub name_suffix: String,
    /// Globs for the keys of the workload's labels that its budget gets. One that starts with !
    /// excludes. By default all are copied, except those by which well-known tools prune.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), inner(length(max = 320)))]
    pub copy_labels: Option<Vec<String>>,
    /// Whether a workload's annotations trimtab.dev/max-unavailable, trimtab.dev/non-ready-ttl and
    /// trimtab.dev/ignore count.
    pub allow_overrides: bool,
    /// Whether admission fills in what a user's own budget leaves out, and warns of mistakes in it.
    pub default_user_budgets: bool,
    /// Whether users' budgets that exist already get those defaults too.
    #[serde(skip_serializing_if = "is_default")]
    pub repair_user_budgets: bool,
    /// When the policy is deleted, Withdraw deletes its budgets and Keep leaves them.
    pub deletion_policy: DeletionPolicy,
    #[serde(flatten)]
    pub controls: Controls,
}

impl Default for BudgetPolicySpec {
    fn default() -> Self {
        Self {
            r#match: BudgetMatch::default(),
            exclude: None,
            generate: true,
            max_unavailable: IntOrString::Int(1),
            unhealthy_pod_eviction_policy: None,
            non_ready_ttl: None,
            select_pods_by: SelectPodsBy::Selector,
            group_by: Vec::new(),
            name_suffix: "trimtab".into(),
            copy_labels: None,
            allow_overrides: true,
            default_user_budgets: true,
            repair_user_budgets: false,
            deletion_policy: DeletionPolicy::Withdraw,
            controls: Controls::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BudgetMatch {
    /// The kinds of workload. Argo Rollouts are taken up when their CRD arrives.
    #[schemars(length(min = 1))]
    pub resources: Vec<WorkloadKind>,
    #[serde(flatten)]
    pub scope: Match,
}

impl Default for BudgetMatch {
    fn default() -> Self {
        Self { resources: vec![WorkloadKind::Deployment, WorkloadKind::StatefulSet], scope: Match::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnhealthyPodEvictionPolicy {
    IfHealthyBudget,
    AlwaysAllow,
}

impl UnhealthyPodEvictionPolicy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::IfHealthyBudget => "IfHealthyBudget",
            Self::AlwaysAllow => "AlwaysAllow",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectPodsBy {
    Selector,
    ParentResourceHash,
}
