//! The webhook's part in budgets: it reviews the budgets that users write, and registers for the Pods that are to
//! get the parent hash.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{
    api::BudgetPolicy,
    decide::{Context, FieldChange, SELECTS_NOTHING, admit_budget, namespace_of},
    rules::{BudgetRules, indexed_resources},
    state::State,
};
use crate::{
    k8s::{Caches, Health, Paths, ResourceName},
    policy::{Category, Finding},
    policy_set::PolicySet,
    webhook::{Mutator, Review, Rule},
    workloads::{BUDGET_PATHS, MANAGED_BY},
};

pub struct BudgetMutator(pub Arc<State>);

impl Mutator for BudgetMutator {
    fn rules(&self, PolicySet { policies, ledger, .. }: &PolicySet) -> Vec<Rule> {
        let labelling = policies
            .of::<BudgetRules>()
            .filter(|(policy, rules)| policy.is_active() && policy.admission && rules.labels_pods());
        // Only the namespaceSelector is copied, because a policy's `selector` matches workloads and not their Pods.
        let for_pods = labelling.map(|(policy, _)| Rule {
            namespace_selector: policy.scope.namespace_selector.clone(),
            ..Rule::for_writes(ResourceName::PODS)
        });
        // Budgets are reviewed in every namespace for as long as the ledger names them. Otherwise a `maxUnavailable`
        // that Trimtab filled in could not be dropped, and the user's later `minAvailable` would be refused.
        let budgets = ResourceName::from(ResourceName::BUDGETS);
        let has_defaults =
            ledger.0.iter().any(|(id, entry)| id.is::<BudgetPolicy>() && entry.resources.contains(&budgets));
        for_pods.chain(has_defaults.then(|| Rule::for_writes(budgets))).collect()
    }

    fn creates(&self) -> &'static [&'static str] {
        &[ResourceName::BUDGETS]
    }

    fn reads(&self, resource: &ResourceName, policy_set: &PolicySet) -> Option<Arc<Paths>> {
        (*resource == ResourceName::BUDGETS && !indexed_resources(policy_set).is_empty())
            .then(|| BUDGET_PATHS.clone().into())
    }

    fn works_before_sync(&self, _: &ResourceName, _: &PolicySet, _: &Caches) -> bool {
        true
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        let Review { object, stored, policy_set, caches, .. } = *review;
        Box::pin(async move {
            let namespace = review.lookup.resolve(|find| namespace_of(&object.id, policy_set, find)).await;
            // Without its Rollouts, the index lacks only their overrides, and their Pods are still known.
            let is_listed = |it: &ResourceName| matches!(self.0.health(it, caches), Health::Synced | Health::Absent);
            let is_complete =
                indexed_resources(policy_set).iter().all(|it| is_listed(it) || *it == ResourceName::ROLLOUTS);
            let index = self.0.index.read();
            let context = Context { policy_set, index: &index, namespace, now: Timestamp::now() };
            let mut admitted = admit_budget(object, stored, is_complete.then_some(&context));
            // Helm creates a release's budgets before its workloads.
            if stored.is_none() && object.labels().get(MANAGED_BY.0) == Some("Helm") {
                admitted.mistakes.retain(|mistake| mistake != SELECTS_NOTHING);
            }
            review.response.warnings.extend(admitted.warnings());
            for FieldChange { verb, name, policy } in &admitted.fields {
                review.response.findings.push(Finding::new(policy, Category::Pending, format!("{verb} spec.{name}")));
            }
            review.response.edits.extend(admitted.edits);
            review.response.operations.extend(admitted.operations);
        })
    }
}
