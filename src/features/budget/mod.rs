//! BudgetPolicy: a PodDisruptionBudget for every workload that needs one, and defaults for users' own budgets.
//!
//! `reconcile`, `admit`, `plan` and `report` all call the decisions in `decide`.

mod admit;
mod affected;
mod api;
mod copy_labels;
mod decide;
mod plan;
mod pod_label;
mod quota;
mod reconcile;
mod report;
mod rules;
mod state;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use self::{
    admit::BudgetMutator, plan::BudgetPlanner, pod_label::PodLabel, reconcile::BudgetReconciler,
    report::BudgetsSection, rules::BudgetRules, state::State,
};
pub use self::{
    api::{BudgetMatch, BudgetPolicy, BudgetPolicySpec, SelectPodsBy},
    decide::defaulted_by,
    report::DrainReadiness,
    rules::{parse_max_unavailable, parse_ttl},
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
