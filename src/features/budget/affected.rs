//! Finds the workloads whose budgets a change may affect, so that the others are left alone.

use std::{slice, sync::Arc};

use jiff::Timestamp;

use super::{
    decide::{Context, possible_members, repairs_user_budgets},
    rules::BudgetRules,
};
use crate::{
    k8s::{Object, ObjectId, Objects},
    policy::Policies,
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
    let ids = workloads.flat_map(|id| index.under_unadopted_budgets_of(id).chain([id.clone()])).collect();
    with_dependents(with_dependents(ids, &changes.old.policies, index), &changes.new.policies, index)
}

/// Stores an object's new state in the index, and returns what that may affect.
pub fn update_index(
    index: &mut Index,
    id: &ObjectId,
    object: Option<Arc<Object>>,
    policies: &Policies,
) -> Vec<ObjectId> {
    // A workload may be about to leave its group.
    let before = possible_members(slice::from_ref(id), policies, index);
    with_dependents([before, index.update(id, object)].concat(), policies, index)
}

/// Adds the workloads that may share a budget with these, and the users' budgets whose defaults depend on them.
fn with_dependents(mut ids: Vec<ObjectId>, policies: &Policies, index: &Index) -> Vec<ObjectId> {
    ids.sort();
    ids.dedup();
    let mut dependents = possible_members(&ids, policies, index);
    if repairs_user_budgets(policies) {
        let budgets =
            ids.iter().filter_map(|id| index.workload(id)).flat_map(|it| index.others_budgets_over(&it.template));
        dependents.extend(budgets.map(|budget| budget.object.id.clone()));
    }
    ids.append(&mut dependents);
    ids
}
