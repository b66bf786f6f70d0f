//! The report's `status.budgets`. Doc comments here are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{List, Text};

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
    /// Those with none, with the single replicas last.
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
    /// Why Trimtab has made no budget.
    pub reason: Text,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DrainReadiness {
    /// How many have only pods that could all be evicted at once.
    pub drainable: usize,
    /// Those where some pods must wait until others have been replaced.
    pub waiting: List<Cause>,
    /// Those with a pod whose eviction would be refused.
    pub blocked: List<Cause>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// A node's name, or the namespace/name of a budget or a quota.
    pub name: Text,
    /// Why it is listed.
    pub reason: Text,
}
