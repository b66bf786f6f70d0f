//! Builds `status.budgets` of the report, which says which workloads are protected and which nodes can be drained.

mod api;
mod coverage;
mod drains;
mod show;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::api::DrainReadiness;
use self::{
    api::Budgets,
    coverage::Coverage,
    show::{show_costs, show_drains, show_workloads},
};
use super::{
    api::BudgetPolicy,
    decide::{Context, decide},
    quota::QUOTAS,
    rules::{BudgetRules, indexed_resources},
    state::State,
};
use crate::{
    k8s::{Listing, Object, Objects, ResourceName},
    metrics::Gauges,
    policy::{Category, MatchResult},
    report::{ReportContext, Section, SectionStatus, View},
    workloads::{EVICTION_POD_PATHS, Index, WORKLOAD_PATHS, WorkloadKind},
};

pub struct BudgetsSection(pub Arc<State>);

impl Section for BudgetsSection {
    const NAME: &'static str = "budgets";
    const DESCRIPTION: &'static str = "Drain readiness.";
    const HAS_HEADLINE: bool = true;
    const WORKS_LOCALLY: bool = true;
    type Found = Budgets;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Budgets>> {
        let mut coverage = Coverage::default();
        context.each(Listing::of(ResourceName::BUDGETS, &["spec", "status"]), |it| coverage.add_budget(it)).await?;
        let evictions = &mut coverage.evictions;
        context.each(Listing::of(ResourceName::PODS, EVICTION_POD_PATHS), |pod| evictions.add_pod(&pod)).await?;
        context.each(Listing::of(ResourceName::REPLICA_SETS, &[]), |set| evictions.add_replica_set(&set)).await?;
        if context.is_local {
            let indexed = indexed_resources(context.policy_set).iter();
            *self.0.index.write() = Index::of(indexed.flat_map(|resource| context.inputs.caches.all(resource)));
        }
        for kind in WorkloadKind::ALL {
            let listing = Listing { keep: WORKLOAD_PATHS.clone().into(), ..Listing::of(kind.resource(), &[]) };
            context.each(listing, |it| coverage.add_workload(it, kind, |it| self.why_unprotected(context, it))).await?;
        }
        let mut quotas = Ok(());
        // Whoever asks about a drain may not be allowed to list quotas, and has no need to.
        if !coverage.budgeted.is_empty() && !context.is_local {
            quotas = context.each(Listing::of(QUOTAS, &["spec"]), |quota| coverage.add_quota(&quota)).await;
        }
        let names = context.nodes.as_ref().ok().map(|nodes| nodes.iter().map(|node| node.name.clone()).collect());
        let found = coverage.finish(names, &context.surges, context.selection);
        Ok(SectionStatus::new(found, context.nodes.as_ref().err().or(quotas.as_ref().err())))
    }

    fn gauges(
        Budgets { total, workloads, blocking, overlapping, selecting_nothing, nodes, costs, .. }: &Budgets,
    ) -> Vec<Gauges> {
        let protection =
            [("trimtab", workloads.by_trimtab), ("other", workloads.by_others), ("none", workloads.unprotected.total)];
        let budgets = [
            ("all", *total),
            ("blocking", blocking.total),
            ("overlapping", overlapping.total),
            ("selecting_nothing", selecting_nothing.total),
        ];
        let nodes = [
            ("drainable", nodes.drainable),
            ("waiting", nodes.waiting.total),
            ("disruptive", nodes.disruptive.total),
            ("blocked", nodes.blocked.total),
        ];
        let costs = [
            ("outage", costs.outages.total),
            ("bare_pod", costs.bare_pods.total),
            ("empty_dir", costs.empty_dirs.total),
            ("surge", costs.surges.total),
        ];
        vec![
            Gauges::new("report_workloads", "Workloads, by whose budget protects them").by("protection", protection),
            Gauges::new("report_budgets", "Disruption budgets; one can be in several states").by("state", budgets),
            Gauges::new("report_drain_nodes", "Nodes, by whether they could be drained").by("state", nodes),
            Gauges::new("report_drain_costs", "What draining each node in turn would cost").by("cost", costs),
        ]
    }

    fn show(budgets: &Budgets, view: &mut View) {
        show_drains(budgets, view);
        show_costs(&budgets.costs, view);
        show_workloads(&budgets.workloads, view);
    }
}

impl BudgetsSection {
    /// Says why a workload has no budget, by making the same decision that the reconciler makes.
    fn why_unprotected(&self, context: &ReportContext, object: &Object) -> String {
        let ReportContext { policy_set, inputs, now, .. } = *context;
        let (caches, workload) = (&*inputs.caches, &object.id);
        if !policy_set.policies.metas().any(|policy| policy.id.is::<BudgetPolicy>()) {
            return "there is no BudgetPolicy".into();
        }
        let history = self.0.histories.lock().get(workload).cloned();
        let index = self.0.index.read();
        let context = Context::new(workload, policy_set, &index, caches, now);
        let decision = decide(workload, history.as_ref(), &context);
        let unresolved = decision.findings.iter().find(|finding| finding.category == Category::Unresolved);
        (decision.no_budget.map(|why| why.to_string()))
            .or(decision.step.map(|step| format!("Trimtab has yet to {}", step.reason)))
            .or(unresolved.map(|finding| finding.message.to_string()))
            .unwrap_or_else(|| why_unmatched(object, &context))
    }
}

/// Gives the reason of the policy that comes closest to applying.
fn why_unmatched(workload: &Object, context: &Context) -> String {
    let target = context.target(workload);
    let reasons = context.policy_set.policies.of::<BudgetRules>().map(|(policy, rules)| {
        let id = &policy.id;
        match rules.evaluate(policy, &target) {
            MatchResult::Matches if !policy.is_active() => (0, format!("{id} matches it, but is not in force")),
            MatchResult::Fails => (1, format!("{id}: {}", MatchResult::FAILURE)),
            MatchResult::Matches | MatchResult::Unknown => (1, format!("{id} has yet to decide on it")),
            MatchResult::Differs(why) if policy.scope.exempts(workload) => (2, why.into()),
            MatchResult::Differs(why) => (3, format!("{id} does not match it: {why}")),
        }
    });
    reasons.min_by_key(|(closeness, _)| *closeness).map_or("no BudgetPolicy is valid".into(), |(_, reason)| reason)
}
