//! `status.budgets`: which workloads are protected, and which nodes can be drained.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Section, Survey, Text,
    drain::{self, Drain},
    nodes::Node,
};
use crate::{
    budget::{self, History, WorkloadKind},
    cluster::{Listing, ObjectId, ResourceName},
    policy::Category,
    report::bounded::List,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// What a drain of each node, by itself, would meet.
    pub nodes: Nodes,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Nodes {
    /// How many have only pods that could all be evicted at once.
    pub drainable: usize,
    /// Those where some pods must wait until others have been replaced.
    pub waiting: List<Cause>,
    /// Those with a pod whose eviction would be refused.
    pub blocked: List<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// A node's name, or a budget's namespace/name.
    pub name: Text,
    /// Why it is listed.
    pub reason: Text,
}

pub async fn section(survey: &Survey<'_>, nodes: &anyhow::Result<Vec<Node>>) -> Section<Budgets> {
    let names = nodes.as_ref().ok().map(|nodes| nodes.iter().map(|node| node.name.clone()).collect());
    match read(survey).await {
        Ok(drain) => Section::partial(drain.conclude(names), nodes.as_ref().err()),
        Err(error) => Section::failed(&error),
    }
}

async fn read(survey: &Survey<'_>) -> anyhow::Result<Drain> {
    let mut drain = Drain::default();
    survey.each(Listing::of(ResourceName::BUDGETS, &["spec", "status"]), |budget| drain.add_budget(budget)).await?;
    if drain.has_budgets() {
        survey.each(Listing::of(ResourceName::PODS, drain::POD_PATHS), |pod| drain.add_pod(&pod)).await?;
    }
    if drain.covers_pods() {
        survey.each(Listing::of(ResourceName::REPLICA_SETS, &[]), |set| drain.add_replica_set(&set)).await?;
    }
    for kind in WorkloadKind::ALL {
        let listing = Listing { keep: budget::WORKLOAD_PATHS.clone().into(), ..Listing::of(kind.resource(), &[]) };
        survey.each(listing, |workload| drain.add_workload(workload, kind, |id| why_unprotected(survey, id))).await?;
    }
    Ok(drain)
}

/// Asks the decision that the reconciler makes.
fn why_unprotected(survey: &Survey, workload: &ObjectId) -> String {
    if survey.rulebook.policies.budget.is_empty() {
        return "there is no BudgetPolicy".into();
    }
    let index = survey.index.read();
    let context = survey.rulebook.budget_context(workload, survey.caches, &index, survey.now);
    let decision = budget::decide(workload, &History::default(), &context);
    let unresolved = decision.findings.iter().find(|finding| finding.category == Category::Unresolved);
    (decision
        .why_none
        .map(|why| why.to_string())
        .or(decision.step.map(|step| format!("Trimtab has yet to {}", step.reason))))
    .or(unresolved.map(|finding| finding.message.to_string()))
    .unwrap_or_else(|| "no BudgetPolicy in force matches it".into())
}
