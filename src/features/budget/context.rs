//! What a decision knows of a namespace, and which policy a workload goes to.

use std::sync::Arc;

use jiff::Timestamp;

use super::rules::{BudgetRules, indexed_resources};
use crate::{
    k8s::{Object, ObjectId},
    ledger::{Retention, Retentions},
    policy::{MatchResult, Policies, PolicyMeta, Related, Target},
    policy_set::PolicySet,
    workloads::{Budget, CreatedBy, Index, Workload},
};

pub struct Context<'a> {
    pub policies: &'a Policies,
    pub retentions: &'a Retentions,
    pub index: &'a Index,
    pub namespace: Related,
    pub now: Timestamp,
}

pub(super) enum Winner<'a> {
    Policy(&'a PolicyMeta, &'a BudgetRules),
    Nobody,
    Unknown,
}

impl<'a> Context<'a> {
    pub fn new(policy_set: &'a PolicySet, index: &'a Index, namespace: Related, now: Timestamp) -> Self {
        Self { policies: &policy_set.policies, retentions: &policy_set.retentions, index, namespace, now }
    }

    pub(super) fn matching(
        &self,
        workload: &Workload,
    ) -> impl Iterator<Item = (&PolicyMeta, &BudgetRules, MatchResult)> {
        let target = Target::within(&workload.object, self.namespace.clone(), self.now);
        let all = self
            .policies
            .of::<BudgetRules>()
            .map(move |(policy, rules)| (policy, rules, rules.evaluate(policy, &target)));
        all.filter(|(.., result)| result.may_match())
    }

    pub(super) fn winner(&self, workload: &Workload) -> Winner<'_> {
        match self.matching(workload).find(|(policy, ..)| policy.is_active()) {
            Some((policy, rules, MatchResult::Matches)) => Winner::Policy(policy, rules),
            Some(_) => Winner::Unknown,
            None => Winner::Nobody,
        }
    }

    /// Whether the budget is pdb-controller's, and about to be ours.
    pub(super) fn will_adopt(&self, budget: &Budget) -> bool {
        let CreatedBy::PdbController { workload } = &budget.created_by else { return false };
        let live = self.index.workload(workload).filter(|found| !found.object.deleting && found.selector.is_some());
        let Some(Winner::Policy(policy, rules)) = live.map(|workload| self.winner(workload)) else { return false };
        let is_held = self.index.budgets_made_for(workload).any(|ours| self.holder(ours, policy).is_some());
        policy.adopt && rules.spec.generate && !is_held
    }

    /// The suspended or invalid policy that holds the budget against this one.
    pub(super) fn holder(&self, budget: &Budget, against: &PolicyMeta) -> Option<&PolicyMeta> {
        match self.retention(budget)? {
            Retention::Hold(holder) if holder.meta.rank() < against.rank() => Some(&holder.meta),
            _ => None,
        }
    }

    pub(super) fn retention(&self, budget: &Budget) -> Option<&Retention> {
        self.retentions.get(&budget.policy()?)
    }
}

/// Finds an object's Namespace with `find`, provided that some BudgetPolicy reads Namespaces.
pub fn namespace_of(
    id: &ObjectId,
    policy_set: &PolicySet,
    find: impl FnOnce(&ObjectId) -> Option<Arc<Object>>,
) -> Related {
    let namespace = id.namespace_id().filter(|id| indexed_resources(policy_set).contains(&id.resource));
    namespace.and_then(|id| find(&id)).map_or(Related::Unknown, Related::Known)
}
