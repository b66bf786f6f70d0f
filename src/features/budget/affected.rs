//! Finds the workloads whose budgets a change to policies may affect, so that the others are left alone.

use jiff::Timestamp;

use super::{context::Context, rules::BudgetRules};
use crate::{
    k8s::{ObjectId, Objects},
    policy_set::PolicyChanges,
    workloads::Index,
};

/// `objects` supplies the Namespaces. A workload may be listed more than once.
pub fn affected_workloads(
    changes: &PolicyChanges,
    index: &Index,
    objects: &dyn Objects,
    now: Timestamp,
) -> Vec<ObjectId> {
    let versions = Vec::from_iter(changes.versions().filter_map(|policy| policy.downcast::<BudgetRules>()));
    let may_match = |id: &ObjectId| {
        let target = index.workload(id).map(|it| Context::new(id, changes.new, index, objects, now).target(&it.object));
        target.is_some_and(|target| versions.iter().any(|(policy, rules)| rules.evaluate(policy, &target).may_match()))
    };
    let has_changed_owner = |id: &ObjectId| {
        index.budgets_made_for(id).filter_map(|budget| budget.policy()).any(|it| changes.ids.contains(&it))
    };
    let workloads = index.workload_ids().filter(|id| has_changed_owner(id) || may_match(id));
    workloads.flat_map(|id| index.under_unadopted_budgets_of(id).chain([id.clone()])).collect()
}
