//! Decides which defaults `repairUserBudgets` adds to a user's budget that exists already.

use std::sync::Arc;

use super::{
    super::rules::BudgetRules,
    context::Context,
    step::{Operation, Step},
    user_budgets::{Admitted, defaulted_by, missing_defaults},
    workload::{Decision, leftover},
};
use crate::{
    k8s::{Object, patch},
    policy::{Category, Finding, Policies, PolicyMeta},
};

pub fn repairs_user_budgets(policies: &Policies) -> bool {
    policies.of::<BudgetRules>().any(|(_, rules)| rules.spec.repair_user_budgets)
}

pub fn decide_repair(budget: &Arc<Object>, context: &Context) -> Decision {
    let (policy_set, mut step) = (context.policy_set, None);
    // A default on a user's budget keeps budgets in the ledger, and with that the webhook's rule for them.
    let mut findings =
        Vec::from_iter(defaulted_by(budget).and_then(|policy| leftover(&policy, &budget.id, policy_set)));
    for (policy, _) in policy_set.policies.of::<BudgetRules>().filter(|(_, rules)| rules.spec.repair_user_budgets) {
        let counts = |other: &PolicyMeta| other.is_active() || other.id == policy.id;
        let Admitted { edits, operations, fields, .. } = missing_defaults(budget, context, &counts);
        let names =
            Vec::from_iter(fields.iter().filter(|it| it.policy == policy.id).map(|it| format!("spec.{}", it.name)));
        let repair = |patch, reason| Step {
            operation: Operation::Repair(budget.clone(), patch),
            policy: Some(policy.id.clone()),
            reason,
        };
        if !names.is_empty() {
            let reason = format!("set {}", names.join(" and "));
            findings.push(Finding::new(&policy.id, Category::Pending, &reason));
            step = policy
                .is_active()
                .then(|| repair([patch::guarded(budget, &edits), operations].concat(), reason))
                .or(step);
        } else if policy.is_active() && budget.managers.repair_entry.is_some() {
            step = step.or_else(|| Some(repair(Vec::new(), "give up owning its defaults".into())));
        }
    }
    Decision { step, findings, ..Decision::default() }
}
