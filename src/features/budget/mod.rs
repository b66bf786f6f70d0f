//! BudgetPolicy: a PodDisruptionBudget for every workload that needs one, and defaults for users' own budgets.
//!
//! `decide` picks the next write for one workload, and `user_budgets` decides what admission adds to a budget
//! that a user writes. `reconcile`, `admit`, `plan` and `report` call those two.

mod admit;
mod affected;
mod api;
mod context;
mod copy_labels;
mod decide;
mod desired;
mod group;
mod history;
mod narrow;
mod overrides;
mod plan;
mod pod_label;
mod quota;
mod reconcile;
mod repair;
mod report;
mod rules;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod user_budgets;
mod write;

use std::sync::Arc;

use self::{
    admit::BudgetMutator, plan::BudgetPlanner, pod_label::PodLabel, reconcile::BudgetReconciler,
    report::BudgetsSection, rules::BudgetRules, state::State,
};
pub use self::{
    api::{BudgetMatch, BudgetPolicy, BudgetPolicySpec, SelectPodsBy},
    report::DrainReadiness,
    rules::{parse_max_unavailable, parse_ttl},
    user_budgets::defaulted_by,
};
use crate::{app::Feature, policy::PolicyKind};

pub fn feature() -> Feature {
    let state = Arc::<State>::default();
    Feature {
        policy_kind: Some(PolicyKind::of::<BudgetRules>()),
        keys: Some(Arc::new(PodLabel)),
        planner: Some(Box::<BudgetPlanner>::default()),
        report: Some(Arc::new(BudgetsSection(state.clone()))),
        setup: Some(Box::new(|manager| {
            manager.add_controller(BudgetReconciler::new(manager.client.clone(), &manager.inputs.caches, &state));
            manager.mutators.push(Arc::new(BudgetMutator(state)));
        })),
        ..Feature::default()
    }
}
