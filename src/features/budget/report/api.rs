//! The report's `status.budgets`. Doc comments here are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    policy::api::is_default,
    report::{Cause, List, Text},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budgets {
    /// How many PodDisruptionBudgets there are.
    pub total: usize,
    /// Deployments, StatefulSets and Rollouts that want at least one replica.
    pub workloads: Workloads,
    /// Budgets that would now refuse to let a pod go.
    pub blocking: List<Cause>,
    /// Budgets that share a pod with another. Such a pod cannot be evicted at all.
    pub overlapping: List<Cause>,
    /// Budgets that select no pod, as namespace/name.
    pub selecting_nothing: List<Text>,
    /// ResourceQuotas that Trimtab's budgets fill, so that nobody can create another budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_quotas: Option<List<Cause>>,
    /// What a drain of each node, by itself, would meet.
    pub nodes: DrainReadiness,
    /// What those drains would cost.
    #[serde(default)]
    pub costs: Costs,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Costs {
    /// Workloads that would be left with no ready pod.
    pub outages: List<Cost>,
    /// Pods that nothing would recreate.
    pub bare_pods: List<Cost>,
    /// Pods that would lose the data in an emptyDir volume.
    pub empty_dirs: List<Cost>,
    /// Deployments whose evictions would wait for a replacement.
    pub surges: List<Cost>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    /// The node whose drain has this cost.
    pub node: Text,
    /// A Pod's namespace/name, or a workload's kind and namespace/name.
    pub name: Text,
    /// Why nothing prevents an outage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Text,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workloads {
    /// How many have a budget that Trimtab made.
    pub by_trimtab: usize,
    /// How many have someone else's.
    pub by_others: usize,
    /// How many of those with none have only one replica.
    pub single_replicas: usize,
    /// Those with none, or with one that misses some pods or lets all go. Single replicas come last.
    pub unprotected: List<Unprotected>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Unprotected {
    /// With one replica, a budget could only block drains.
    pub single_replica: bool,
    /// Namespace/name.
    pub name: Text,
    /// Deployment, StatefulSet or Rollout.
    pub kind: Text,
    /// What is wrong with its budget, or why Trimtab has made none.
    pub reason: Text,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DrainReadiness {
    /// How many have only pods that could all be evicted at once, with no outage.
    pub drainable: usize,
    /// Those where some pods must wait until others have been replaced.
    pub waiting: List<Cause>,
    /// Those whose drain would finish, but leave a workload with no ready pod or lose a Pod for good.
    #[serde(default)]
    pub disruptive: List<Cause>,
    /// Those with a pod whose eviction would be refused.
    pub blocked: List<Cause>,
}
