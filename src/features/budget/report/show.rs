//! Puts drain readiness and coverage into words.

use super::api::{Budgets, Cost, Costs, Workloads};
use crate::{
    report::{Cause, List, Remark, Table, Tone, View},
    terminal::counted,
};

/// The HTML page draws at most this many nodes, which is twice as many as Kubernetes supports.
const MAX_SQUARES: usize = 10_000;

pub fn show_drains(budgets: &Budgets, view: &mut View) {
    let Budgets { nodes, blocking, overlapping, selecting_nothing: idle, total, .. } = budgets;
    let [blocked, disruptive, waiting] = [&nodes.blocked, &nodes.disruptive, &nodes.waiting].map(|list| list.total);
    let drainable = nodes.drainable;
    let all = [blocked, disruptive, waiting].into_iter().fold(drainable, usize::saturating_add);
    let (tone, text) = match (blocked, disruptive, all) {
        (_, _, 0) => (Tone::Good, "There is no node to drain".into()),
        (0, 0, _) => (Tone::Good, "Every node can be drained".into()),
        (0, ..) => {
            (Tone::Notable, format!("{disruptive} of {} cannot be drained without downtime", counted(all, "node")))
        }
        _ => (Tone::Bad, format!("{blocked} of {} cannot be drained now", counted(all, "node"))),
    };
    view.headline = Remark { tone, text };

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
    tables.push(table("DISRUPTIVE NODE", Tone::Notable, &nodes.disruptive));
    let names = nodes.disruptive.items.iter().map(|cause| &cause.name);
    view.name_problems(Tone::Notable, "Nodes whose drain would cause downtime", names, disruptive);
    tables.push(table("WAITING NODE", Tone::Good, &nodes.waiting));
    tables.push(Table::of(["BUDGET THAT SELECTS NOTHING"], idle, |name| (Tone::Notable, [name])));
    view.name_problems(Tone::Notable, "Budgets that select no pod", &idle.items, idle.total);
    if let Some(quotas) = &budgets.full_quotas {
        tables.push(table("FULL QUOTA", Tone::Notable, quotas));
        let names = quotas.items.iter().map(|cause| &cause.name);
        view.name_problems(Tone::Notable, "Quotas that Trimtab's budgets fill", names, quotas.total);
    }
    let states = format!("{drainable} drainable, {waiting} waiting, {disruptive} disruptive, {blocked} blocked");
    view.add_part("Drain readiness", vec![("Nodes", states), ("Budgets", total.to_string())], tables);

    let others = (0..drainable).map(|_| Remark { tone: Tone::Good, text: "drainable".into() });
    let named = [(Tone::Bad, &nodes.blocked), (Tone::Notable, &nodes.disruptive), (Tone::Good, &nodes.waiting)];
    view.squares =
        named.into_iter().flat_map(|(tone, list)| squares(tone, list)).chain(others).take(MAX_SQUARES).collect();
    view.squares_legend = vec![
        ("bad", "blocked", blocked),
        ("notable", "disruptive", disruptive),
        ("good", "drainable or waiting", drainable.saturating_add(waiting)),
    ];
}

pub fn show_costs(Costs { outages, bare_pods, empty_dirs, surges }: &Costs, view: &mut View) {
    let table = |what, tone, list| Table::of(["NODE", what], list, |it: &Cost| (tone, [&it.node, &it.name]));
    let tables = vec![
        Table::of(["NODE", "LEFT WITH NO READY POD", "WHY"], outages, |it| {
            (Tone::Bad, [&it.node, &it.name, &it.reason])
        }),
        table("POD THAT NOTHING RECREATES", Tone::Bad, bare_pods),
        table("POD THAT LOSES ITS EMPTYDIR", Tone::Notable, empty_dirs),
        table("SURGED", Tone::Good, surges),
    ];
    if tables.iter().any(|table| !table.rows.is_empty()) {
        view.add_part("What a drain would cost", Vec::new(), tables);
    }
}

/// Returns a square for each of these nodes, including those that the report has no room to name.
fn squares(tone: Tone, nodes: &List<Cause>) -> impl Iterator<Item = Remark> {
    (0..nodes.total).map(move |position| {
        let text =
            nodes.items.get(position).map_or("not listed".into(), |node| format!("{}: {}", node.name, node.reason));
        Remark { tone, text }
    })
}

pub fn show_workloads(
    &Workloads { by_trimtab, by_others, single_replicas, ref unprotected }: &Workloads,
    view: &mut View,
) {
    let counts = format!("{by_trimtab} protected by Trimtab, {by_others} by others, {} unprotected", unprotected.total);
    let table =
        Table::of(["UNPROTECTED", "KIND", "WHY"], unprotected, |it| (Tone::Notable, [&it.name, &it.kind, &it.reason]));
    view.add_part("Coverage", vec![("Workloads", counts)], vec![table]);
    let names = unprotected.items.iter().filter(|it| !it.single_replica).map(|it| &it.name);
    let replicated = unprotected.total.saturating_sub(single_replicas);
    view.name_problems(Tone::Notable, "Workloads with several replicas that no budget protects", names, replicated);
    let segments = vec![
        ("good", "protected by Trimtab", by_trimtab),
        ("other", "by others", by_others),
        ("notable", "unprotected", replicated),
        ("idle", "with one replica and no budget", single_replicas),
    ];
    view.bars.push(("Workloads", segments));
}
