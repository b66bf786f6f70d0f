//! Sorts the nodes by what their drains would meet, and lists what those would cost.

use std::{collections::BTreeMap, sync::Arc};

use super::api::{Cost, Costs, DrainReadiness};
use crate::{
    report::{Cause, List, Selection, Text},
    terminal::{counted, listed},
    workloads::{Controller, Drain, Evictions, Surges},
};

/// The reason for a node's state has at most this many parts.
const MAX_REASONS: usize = 3;

pub struct Drains {
    pub nodes: DrainReadiness,
    pub costs: Costs,
    /// The budgets that would refuse an eviction on one of the nodes.
    pub blocking: List<Cause>,
}

pub fn judge(evictions: &Evictions, mut nodes: Vec<Arc<str>>, surges: &Surges, selection: &Selection) -> Drains {
    nodes.sort();
    let (mut blocked, mut disruptive, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    let (mut costs, mut blocking) = (Costs::default(), BTreeMap::new());
    for together in nodes.chunks(if selection.is_together { nodes.len().max(1) } else { 1 }) {
        let drain = evictions.drain(together, surges);
        let states =
            [(&mut blocked, obstacles(&drain)), (&mut disruptive, losses(&drain)), (&mut waiting, delays(&drain))];
        if let Some((list, reasons)) = states.into_iter().find(|(_, reasons)| !reasons.is_empty()) {
            let reason = Text::of(first_of(&reasons));
            list.extend(together.iter().map(|node| Cause { name: Text::of(node), reason: reason.clone() }));
        }
        let node = Text::of(first_of(together));
        let cost =
            |name: &str, reason: String| Cost { node: node.clone(), name: Text::of(name), reason: Text::of(reason) };
        let outages = drain.outages.iter().map(|it| cost(&it.describe(), why_it_goes_down(it, surges)));
        costs.outages.append(outages, selection.cap);
        costs.surges.append(drain.surged.iter().map(|it| cost(&it.describe(), String::new())), selection.cap);
        costs.bare_pods.append(drain.bare_pods.iter().map(|pod| cost(pod, String::new())), selection.cap);
        costs.empty_dirs.append(drain.pods_with_empty_dir.iter().map(|pod| cost(pod, String::new())), selection.cap);
        blocking.extend(drain.refusals.into_iter().map(|(budget, reason)| (&budget.name, reason)));
    }
    let drainable = nodes.len() - blocked.len() - disruptive.len() - waiting.len();
    let [blocked, disruptive, waiting] = [blocked, disruptive, waiting].map(|nodes| List::of(nodes, selection.cap));
    let blocking = blocking.into_iter().map(|(name, reason)| Cause { name: Text::of(name), reason: Text::of(reason) });
    Drains {
        nodes: DrainReadiness { drainable, waiting, disruptive, blocked },
        costs,
        blocking: List::of(blocking, selection.cap),
    }
}

fn first_of(all: &[impl std::fmt::Display]) -> String {
    listed(all.iter().take(MAX_REASONS), all.len())
}

fn obstacles(drain: &Drain) -> Vec<String> {
    let overlaps = drain.overlaps.iter().map(|[one, other]| format!("{} and {} share a pod", one.name, other.name));
    overlaps.chain(drain.refusals.iter().map(|(budget, reason)| format!("{} {reason}", budget.name))).collect()
}

fn losses(drain: &Drain) -> Vec<String> {
    let outages = drain.outages.iter().map(|it| format!("{} would have no ready pod", it.describe()));
    outages.chain(drain.bare_pods.iter().map(|pod| format!("nothing would recreate Pod {pod}"))).collect()
}

fn delays(drain: &Drain) -> Vec<String> {
    let surges = drain.surged.iter().map(|it| format!("{} would be surged", it.describe()));
    drain.delays.iter().cloned().chain(surges).collect()
}

fn why_it_goes_down(controller: &Controller, surges: &Surges) -> String {
    let pods = match (controller.ready_pods, controller.budgets.is_empty()) {
        (1, _) => "its only ready pod is here".into(),
        (pods, true) => format!("all of its {} are here, and it has no budget", counted(pods, "ready pod")),
        (pods, false) => format!("all of its {} are here, and its budget lets them go", counted(pods, "ready pod")),
    };
    match surges.get(&controller.owner.uid) {
        Some(Err(why)) => format!("{pods}; no surge: {why}"),
        _ => pods,
    }
}
