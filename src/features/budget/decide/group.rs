//! Finds the workloads that share one budget under `groupBy`.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    super::rules::BudgetRules,
    context::{Context, Winner},
};
use crate::{
    k8s::{ObjectId, Operator, Requirement, Selector, Strings},
    policy::{MatchResult, Policies, PolicyMeta},
    workloads::{Budget, Index, UNKNOWN_VALUE, Workload},
};

/// Two or more workloads that share a budget. It belongs to one of them, as any other budget belongs to its workload.
pub struct Group<'a> {
    pub labels: Strings,
    pub members: Vec<&'a Workload>,
    /// The member that has the budget, with the replicas, the readiness and the selector of the whole group.
    pub whole: Workload,
}

impl<'a> Group<'a> {
    /// Returns the group that the workload is in if this policy applies to it.
    pub fn of(workload: &Workload, policy: &PolicyMeta, rules: &BudgetRules, context: &Context<'a>) -> Option<Self> {
        let (index, labels) = (context.index, labels_of(workload, rules).filter(|_| rules.spec.generate)?);
        let mut members = with_labels(index, workload, &labels);
        members.retain(|member| is_member(member, &labels, policy, rules, context));
        if members.len() < 2 || members.iter().all(|member| member.id() != workload.id()) {
            return None;
        }
        // A budget that exists is widened, so that the group is never without one.
        let seniority = |member: &Workload| {
            let ours = index.budgets_made_for(member.id()).filter(|budget| budget.is_ours());
            ours.map(|budget| (budget.group() != Some(&labels), budget.object.created)).min()
        };
        let owner =
            members.iter().min_by_key(|member| (seniority(member).is_none(), seniority(member), member.id()))?;
        let is_one_kind = members.iter().all(|member| member.kind == owner.kind);
        let whole = Workload {
            object: owner.object.clone(),
            kind: owner.kind,
            replicas: members.iter().map(|member| member.replicas).fold(0, u32::saturating_add),
            is_ready: members.iter().all(|member| member.is_ready),
            selector: Some(
                selector(&labels).and(is_one_kind.then(|| Requirement::exists(owner.kind.identifying_label()))),
            ),
            template: owner.template.clone(),
            reference: None,
        };
        Some(Self { labels, members, whole })
    }
}

/// A workload stays out while some of its Pods lack the labels, and if someone else's budget covers it.
fn is_member(
    workload: &Workload,
    labels: &Strings,
    policy: &PolicyMeta,
    rules: &BudgetRules,
    context: &Context,
) -> bool {
    let (index, selector) = (context.index, selector(labels));
    let is_outranked = matches!(context.winner(workload), Winner::Policy(winner, _) if winner.rank() < policy.rank());
    let mut pods = index.pods_of(workload).chain([&workload.template]);
    !workload.object.deleting
        && workload.selector.is_some()
        && rules.evaluate(policy, &context.target(&workload.object)) == MatchResult::Matches
        && !is_outranked
        && index.budgets_made_for(workload.id()).all(|budget| context.holder(budget, policy).is_none())
        && pods.all(|group| selector.matches(&group.labels) && index.others_budgets_over(group).next().is_none())
}

/// Returns the workloads that a budget is to go on selecting while no policy in force decides on it.
pub fn held_members<'a>(budget: &Budget, owner: &'a Workload, context: &Context<'a>) -> Vec<&'a Workload> {
    let mut members = budget.group().map(|labels| with_labels(context.index, owner, labels)).unwrap_or_default();
    members.retain(|member| {
        let is_won =
            matches!(context.winner(member), Winner::Policy(winner, _) if context.holder(budget, winner).is_none());
        !is_won && context.index.budgets_made_for(member.id()).next().is_none()
    });
    members.push(owner);
    members
}

/// Finds the shared budget of another workload that selects this one's Pods.
pub fn shared_budget_over<'a>(workload: &'a Workload, index: &'a Index) -> Option<&'a Arc<Budget>> {
    index
        .budgets_over(&workload.template)
        .find(|budget| budget.group().is_some() && budget.workload() != Some(workload.id()))
}

/// Lists the workloads that some policy could group with these. A change to one member can change all decisions.
pub fn possible_members(ids: &[ObjectId], policies: &Policies, index: &Index) -> Vec<ObjectId> {
    let mut groups = BTreeMap::new();
    for workload in ids.iter().filter_map(|id| index.workload(id)) {
        let labels = policies.of::<BudgetRules>().filter_map(|(_, rules)| labels_of(workload, rules));
        groups.extend(labels.map(|labels| ((&workload.id().namespace, labels), workload)));
    }
    let members = groups.iter().flat_map(|((_, labels), workload)| with_labels(index, workload, labels));
    members.map(|member| member.id().clone()).collect()
}

/// Returns a key of `groupBy` that the workload has among its own labels, but does not give its Pods.
pub fn missing_on_pods<'r>(workload: &Workload, rules: &'r BudgetRules) -> Option<&'r String> {
    let keys = &rules.spec.group_by;
    let is_meant = keys.iter().all(|key| workload.object.labels().contains_key(key));
    keys.iter().find(|key| is_meant && !workload.template.labels.contains_key(key))
}

/// A budget selects Pods, so the values are those of the Pod template.
fn labels_of(workload: &Workload, rules: &BudgetRules) -> Option<Strings> {
    let value = |key: &String| workload.template.labels.get(key).filter(|value| *value != UNKNOWN_VALUE);
    let labels = rules.spec.group_by.iter().map(|key| Some((key.clone(), value(key)?.into())));
    labels.collect::<Option<Strings>>().filter(|labels| !labels.is_empty())
}

fn with_labels<'a>(index: &'a Index, beside: &Workload, labels: &Strings) -> Vec<&'a Workload> {
    let selector = selector(labels);
    let templates = index.selected_by(&beside.id().namespace, &selector).filter(|group| group.is_a_template());
    templates.filter_map(|template| index.parent(template)).map(Arc::as_ref).collect()
}

fn selector(labels: &Strings) -> Selector {
    labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value])).collect()
}
