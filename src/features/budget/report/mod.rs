//! Builds `status.budgets` of the report, which says which workloads are protected and which nodes can be drained.

mod api;
mod coverage;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::{
    api::{Budgets, Cause, Workloads},
    coverage::Coverage,
};
use super::{api::BudgetPolicy, context::Context, decide::decide, quota::QUOTAS, state::State};
use crate::{
    k8s::{Listing, ObjectId, ResourceName},
    metrics::Gauges,
    policy::Category,
    report::{List, Remark, ReportContext, Section, SectionStatus, Table, Tone, View},
    terminal::counted,
    workloads::{EVICTION_POD_PATHS, WORKLOAD_PATHS, WorkloadKind},
};

/// The HTML page draws at most this many nodes, which is twice as many as Kubernetes supports.
const MAX_SQUARES: usize = 10_000;

pub struct BudgetsSection(pub Arc<State>);

impl Section for BudgetsSection {
    const NAME: &'static str = "budgets";
    const DESCRIPTION: &'static str = "Drain readiness.";
    const HAS_HEADLINE: bool = true;
    type Found = Budgets;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Budgets>> {
        let mut coverage = Coverage::default();
        context.each(Listing::of(ResourceName::BUDGETS, &["spec", "status"]), |it| coverage.add_budget(it)).await?;
        if !coverage.evictions.budgets.is_empty() {
            context.each(Listing::of(ResourceName::PODS, EVICTION_POD_PATHS), |pod| coverage.add_pod(&pod)).await?;
        }
        if !coverage.covered.is_empty() {
            context.each(Listing::of(ResourceName::REPLICA_SETS, &[]), |set| coverage.add_replica_set(&set)).await?;
        }
        for kind in WorkloadKind::ALL {
            let listing = Listing { keep: WORKLOAD_PATHS.clone().into(), ..Listing::of(kind.resource(), &[]) };
            context.each(listing, |it| coverage.add_workload(it, kind, |id| self.why_unprotected(context, id))).await?;
        }
        let mut quotas = Ok(());
        if !coverage.budgeted.is_empty() {
            quotas = context.each(Listing::of(QUOTAS, &["spec"]), |quota| coverage.add_quota(&quota)).await;
        }
        let names = context.nodes.as_ref().ok().map(|nodes| nodes.iter().map(|node| node.name.clone()).collect());
        Ok(SectionStatus::new(coverage.finish(names), context.nodes.as_ref().err().or(quotas.as_ref().err())))
    }

    fn gauges(
        Budgets { total, workloads, blocking, overlapping, selecting_nothing, nodes, .. }: &Budgets,
    ) -> Vec<Gauges> {
        let protection =
            [("trimtab", workloads.by_trimtab), ("other", workloads.by_others), ("none", workloads.unprotected.total)];
        let budgets = [
            ("all", *total),
            ("blocking", blocking.total),
            ("overlapping", overlapping.total),
            ("selecting_nothing", selecting_nothing.total),
        ];
        let nodes =
            [("drainable", nodes.drainable), ("waiting", nodes.waiting.total), ("blocked", nodes.blocked.total)];
        vec![
            Gauges::new("report_workloads", "Workloads, by whose budget protects them").by("protection", protection),
            Gauges::new("report_budgets", "Disruption budgets; one can be in several states").by("state", budgets),
            Gauges::new("report_drain_nodes", "Nodes, by whether they could be drained").by("state", nodes),
        ]
    }

    fn show(budgets: &Budgets, view: &mut View) {
        show_drains(budgets, view);
        show_workloads(&budgets.workloads, view);
    }
}

impl BudgetsSection {
    /// Says why a workload has no budget, by making the same decision that the reconciler makes.
    fn why_unprotected(&self, context: &ReportContext, workload: &ObjectId) -> String {
        let ReportContext { policy_set, inputs, now, .. } = *context;
        let caches = &*inputs.caches;
        if !policy_set.policies.metas().any(|policy| policy.id.is::<BudgetPolicy>()) {
            return "there is no BudgetPolicy".into();
        }
        let history = self.0.histories.lock().get(workload).cloned();
        let index = self.0.index.read();
        let decision = decide(workload, history.as_ref(), &Context::new(workload, policy_set, &index, caches, now));
        let unresolved = decision.findings.iter().find(|finding| finding.category == Category::Unresolved);
        (decision.no_budget.map(|why| why.to_string()))
            .or(decision.step.map(|step| format!("Trimtab has yet to {}", step.reason)))
            .or(unresolved.map(|finding| finding.message.to_string()))
            .unwrap_or_else(|| "no BudgetPolicy in force matches it".into())
    }
}

fn show_drains(budgets: &Budgets, view: &mut View) {
    let Budgets { nodes, blocking, overlapping, selecting_nothing: idle, total, .. } = budgets;
    let (blocked, waiting, drainable) = (nodes.blocked.total, nodes.waiting.total, nodes.drainable);
    let text = match (blocked, blocked.saturating_add(waiting).saturating_add(drainable)) {
        (_, 0) => "There is no node to drain".into(),
        (0, _) => "Every node can be drained".into(),
        (_, all) => format!("{blocked} of {} cannot be drained now", counted(all, "node")),
    };
    view.headline = Remark { tone: Tone::good_if(blocked == 0), text };

    let mut tables = Vec::new();
    let table = |what, tone, list| Table::of([what, "WHY"], list, |it: &Cause| (tone, [&it.name, &it.reason]));
    for (header, problem, list) in [
        ("BLOCKED NODE", "Nodes that cannot be drained", &nodes.blocked),
        ("BLOCKING BUDGET", "Budgets that block evictions", blocking),
        ("OVERLAPPING BUDGET", "Budgets that overlap", overlapping),
    ] {
        tables.push(table(header, Tone::Bad, list));
        view.name_problems(Tone::Bad, problem, list.items.iter().map(|cause| &cause.name), list.total);
    }
    tables.push(table("WAITING NODE", Tone::Notable, &nodes.waiting));
    tables.push(Table::of(["BUDGET THAT SELECTS NOTHING"], idle, |name| (Tone::Notable, [name])));
    view.name_problems(Tone::Notable, "Budgets that select no pod", &idle.items, idle.total);
    if let Some(quotas) = &budgets.full_quotas {
        tables.push(table("FULL QUOTA", Tone::Notable, quotas));
        let names = quotas.items.iter().map(|cause| &cause.name);
        view.name_problems(Tone::Notable, "Quotas that Trimtab's budgets fill", names, quotas.total);
    }
    let states = format!("{drainable} drainable, {waiting} waiting, {blocked} blocked");
    view.add_part("Drain readiness", vec![("Nodes", states), ("Budgets", total.to_string())], tables);

    let others = (0..drainable).map(|_| Remark { tone: Tone::Good, text: "drainable".into() });
    let named = squares(Tone::Bad, &nodes.blocked).chain(squares(Tone::Notable, &nodes.waiting));
    view.squares = named.chain(others).take(MAX_SQUARES).collect();
    view.squares_legend =
        vec![("bad", "blocked", blocked), ("notable", "waiting", waiting), ("good", "drainable", drainable)];
}

/// Returns a square for each of these nodes, including those that the report has no room to name.
fn squares(tone: Tone, nodes: &List<Cause>) -> impl Iterator<Item = Remark> {
    (0..nodes.total).map(move |position| {
        let text =
            nodes.items.get(position).map_or("not listed".into(), |node| format!("{}: {}", node.name, node.reason));
        Remark { tone, text }
    })
}

fn show_workloads(&Workloads { by_trimtab, by_others, single_replicas, ref unprotected }: &Workloads, view: &mut View) {
    let counts = format!("{by_trimtab} protected by Trimtab, {by_others} by others, {} unprotected", unprotected.total);
    let table =
        Table::of(["UNPROTECTED", "KIND", "WHY"], unprotected, |it| (Tone::Notable, [&it.name, &it.kind, &it.reason]));
    view.add_part("Coverage", vec![("Workloads", counts)], vec![table]);
    let names = unprotected.items.iter().filter(|it| !it.single_replica).map(|it| &it.name);
    let replicated = unprotected.total.saturating_sub(single_replicas);
    view.name_problems(Tone::Notable, "Workloads with several replicas and no budget", names, replicated);
    let segments = vec![
        ("good", "protected by Trimtab", by_trimtab),
        ("other", "by others", by_others),
        ("notable", "unprotected", replicated),
        ("idle", "with one replica and no budget", single_replicas),
    ];
    view.bars.push(("Workloads", segments));
}
