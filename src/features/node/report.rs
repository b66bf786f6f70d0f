//! The report's `status.nodes`, which counts Nodes by their state and by what Trimtab knows of them.

use std::collections::HashSet;

use anyhow::anyhow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{api::NodePolicy, facts::NODE_FACTS};
use crate::{
    k8s::Listing,
    metrics::Gauges,
    policy::PolicyId,
    report::{List, ReportContext, Section, SectionStatus, Table, Text, Tone, View},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Nodes {
    /// How many there are.
    pub total: usize,
    /// How many are unschedulable.
    pub cordoned: usize,
    /// How many have a label, annotation or taint from a NodePolicy.
    pub managed: usize,
    /// How many have NodeFacts.
    pub with_facts: usize,
    /// Those whose Ready condition does not hold.
    pub not_ready: List<Text>,
}

pub struct NodesSection;

impl Section for NodesSection {
    const NAME: &'static str = "nodes";
    const DESCRIPTION: &'static str = "Nodes, and what Trimtab knows of them.";
    type Found = Nodes;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Nodes>> {
        let nodes = context.nodes.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let mut with_facts = HashSet::new();
        let facts =
            context.each(Listing::of(NODE_FACTS, &[]), |facts| _ = with_facts.insert(facts.id.name.clone())).await;
        let found = Nodes {
            total: nodes.len(),
            cordoned: nodes.iter().filter(|node| node.is_cordoned).count(),
            managed: nodes.iter().filter(|node| node.owners.iter().any(PolicyId::is::<NodePolicy>)).count(),
            with_facts: nodes.iter().filter(|node| with_facts.contains(&node.name)).count(),
            not_ready: nodes.iter().filter(|node| !node.is_ready).map(|node| Text::of(&node.name)).collect(),
        };
        Ok(SectionStatus::new(found, facts.as_ref().err()))
    }

    fn gauges(&Nodes { total, cordoned, managed, with_facts, ref not_ready }: &Nodes) -> Vec<Gauges> {
        let counts = [
            ("all", total),
            ("not_ready", not_ready.total),
            ("cordoned", cordoned),
            ("managed", managed),
            ("with_facts", with_facts),
        ];
        vec![Gauges::new("report_nodes", "Nodes; one can be in several states").by("state", counts)]
    }

    fn show(it: &Nodes, view: &mut View) {
        let summary = vec![
            ("Ready", format!("{} of {}", it.total.saturating_sub(it.not_ready.total), it.total)),
            ("Cordoned", it.cordoned.to_string()),
            ("Under a NodePolicy", it.managed.to_string()),
            ("With facts", it.with_facts.to_string()),
        ];
        view.add_part("Nodes", summary, vec![Table::of(["NOT READY"], &it.not_ready, |name| (Tone::Notable, [name]))]);
        view.name_problems(Tone::Notable, "Nodes that are not ready", &it.not_ready.items, it.not_ready.total);
        if it.managed > 0 {
            let others = it.total.saturating_sub(it.managed);
            view.bars.push(("Nodes", vec![("good", "under a NodePolicy", it.managed), ("idle", "others", others)]));
        }
    }
}
