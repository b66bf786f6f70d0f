//! The inputs of a decision about one namespace, and the choice of the policy that applies to a workload.

use std::sync::Arc;

use jiff::Timestamp;

use super::super::rules::{BudgetRules, indexed_resources};
use crate::{
    k8s::{Object, ObjectId, Objects},
    policy::{MatchResult, Policies, PolicyMeta, Related, Target},
    policy_set::{PolicySet, Retention},
    workloads::{Budget, CreatedBy, Index, Workload},
};

pub struct Context<'a> {
    pub policy_set: &'a PolicySet,
    pub index: &'a Index,
    pub namespace: Related,
    pub now: Timestamp,
}

/// The active policy of the highest rank that matches a workload.
pub enum Winner<'a> {
    Policy(&'a PolicyMeta, &'a BudgetRules),
    Nobody,
    /// A policy may match, but its Namespace is not known or its condition fails to evaluate.
    Unknown,
}

impl<'a> Winner<'a> {
    pub fn among(policies: &'a Policies, workload: &Target) -> Self {
        Self::among_those(policies, workload, &PolicyMeta::is_active)
    }

    /// `counts` says which policies are taken to be in force.
    pub fn among_those(policies: &'a Policies, workload: &Target, counts: &dyn Fn(&PolicyMeta) -> bool) -> Self {
        for (policy, rules) in policies.of::<BudgetRules>().filter(|(policy, _)| counts(policy)) {
            match rules.evaluate(policy, workload) {
                MatchResult::Matches => return Self::Policy(policy, rules),
                MatchResult::Unknown | MatchResult::Fails => return Self::Unknown,
                MatchResult::Differs(_) => {}
            }
        }
        Self::Nobody
    }
}

impl<'a> Context<'a> {
    /// Returns the context for the namespace that `id` is in.
    pub fn new(
        id: &ObjectId,
        policy_set: &'a PolicySet,
        index: &'a Index,
        objects: &dyn Objects,
        now: Timestamp,
    ) -> Self {
        Self { policy_set, index, namespace: namespace_of(id, policy_set, |id| objects.get_synced(id)), now }
    }

    pub fn target<'o>(&self, object: &'o Object) -> Target<'o> {
        Target::within(object, self.namespace.clone(), self.now).in_cluster(&self.policy_set.policies.cluster)
    }

    /// The API server refuses to create anything in such a Namespace.
    pub fn is_namespace_terminating(&self) -> bool {
        matches!(&self.namespace, Related::Known(namespace) if namespace.deleting)
    }

    pub fn winner(&self, workload: &Workload) -> Winner<'_> {
        Winner::among(&self.policy_set.policies, &self.target(&workload.object))
    }

    /// Finds a policy that may take the workload over as soon as it is in force.
    pub fn waiting_policy_for(&self, workload: &Workload) -> Option<&PolicyMeta> {
        let target = self.target(&workload.object);
        let mut successors = self.policy_set.policies.of::<BudgetRules>().filter(|(policy, _)| policy.is_waiting());
        successors.find(|(it, rules)| !matches!(rules.evaluate(it, &target), MatchResult::Differs(_))).map(|(it, _)| it)
    }

    /// Whether pdb-controller created the budget, and a policy is about to adopt it.
    pub fn will_adopt(&self, budget: &Budget) -> bool {
        let CreatedBy::PdbController(workload) = &budget.created_by else { return false };
        let live = self.index.workload(workload).filter(|found| !found.object.deleting && found.selector.is_some());
        let Some(Winner::Policy(policy, rules)) = live.map(|workload| self.winner(workload)) else { return false };
        let is_held = self.index.budgets_made_for(workload).any(|ours| self.holder(ours, policy).is_some());
        policy.adopt && rules.spec.generate && !is_held
    }

    /// Returns the budget's own policy if that is suspended or invalid and outranks `candidate`, which then
    /// cannot take the budget over.
    pub fn holder(&self, budget: &Budget, candidate: &PolicyMeta) -> Option<&PolicyMeta> {
        match self.retention(budget)? {
            Retention::Keep(holder) if holder.meta.rank() < candidate.rank() => Some(&holder.meta),
            _ => None,
        }
    }

    /// Whether the budget's policy has been deleted with `Keep`.
    pub fn is_kept(&self, budget: &Budget) -> bool {
        let PolicySet { policies, ledger, .. } = self.policy_set;
        let withdraws = |id| ledger.0.get(&id).is_some_and(|entry| entry.deletion_policy.withdraws());
        budget.policy().is_some_and(|id| policies.get(&id).is_none() && !withdraws(id))
    }

    pub fn retention(&self, budget: &Budget) -> Option<&Retention> {
        self.policy_set.retentions.get(&budget.policy()?)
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
