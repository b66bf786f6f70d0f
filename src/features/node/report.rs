//! The report's `status.nodes`, which counts Nodes by their state and by what Trimtab knows of them.

use std::collections::{BTreeMap, HashSet};

use anyhow::anyhow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    api::NodePolicy,
    facts::{NODE_FACTS, failing_sources},
};
use crate::{
    k8s::Listing,
    metrics::Gauges,
    policy::{Category, PolicyId},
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
    /// Those for which a NodePolicy in force has no value for some key.
    #[serde(default)]
    pub unresolved: List<NodeProblem>,
    /// Those whose NodeFacts have a source that is failing.
    #[serde(default)]
    pub failing_sources: List<NodeProblem>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct NodeProblem {
    /// The Node's name.
    pub node: Text,
    /// The first cause, if there are several.
    pub message: Text,
}

pub struct NodesSection;

impl Section for NodesSection {
    const NAME: &'static str = "nodes";
    const DESCRIPTION: &'static str = "Nodes, and what Trimtab knows of them.";
    type Found = Nodes;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Nodes>> {
        let nodes = context.nodes.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let (mut with_facts, mut failing) = (HashSet::new(), Vec::new());
        let listing = context.each(Listing::of(NODE_FACTS, &["status"]), |facts| {
            with_facts.insert(facts.id.name.clone());
            let (_, status): (IgnoredAny, _) = facts.spec_and_status();
            failing.extend(failing_sources(status).first().map(|(source, status)| NodeProblem {
                node: Text::of(&facts.id.name),
                message: Text::of(format_args!("{source}: {}", status.message)),
            }));
        });
        let facts = listing.await;
        let found = Nodes {
            total: nodes.len(),
            cordoned: nodes.iter().filter(|node| node.is_cordoned).count(),
            managed: nodes.iter().filter(|node| node.owners.iter().any(PolicyId::is::<NodePolicy>)).count(),
            with_facts: nodes.iter().filter(|node| with_facts.contains(&node.name)).count(),
            not_ready: nodes.iter().filter(|node| !node.is_ready).map(|node| Text::of(&node.name)).collect(),
            unresolved: unresolved(context),
            failing_sources: failing.into_iter().collect(),
        };
        Ok(SectionStatus::new(found, facts.as_ref().err()))
    }

    fn gauges(
        &Nodes { total, cordoned, managed, with_facts, ref not_ready, ref unresolved, ref failing_sources }: &Nodes,
    ) -> Vec<Gauges> {
        let counts = [
            ("all", total),
            ("not_ready", not_ready.total),
            ("cordoned", cordoned),
            ("managed", managed),
            ("with_facts", with_facts),
            ("unresolved", unresolved.total),
            ("failing_source", failing_sources.total),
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
        let tables = vec![
            Table::of(["NOT READY"], &it.not_ready, |name| (Tone::Notable, [name])),
            Table::of(["UNRESOLVED", "CAUSE"], &it.unresolved, |it| (Tone::Notable, [&it.node, &it.message])),
            Table::of(["FAILING SOURCE ON", "CAUSE"], &it.failing_sources, |it| {
                (Tone::Notable, [&it.node, &it.message])
            }),
        ];
        view.add_part("Nodes", summary, tables);
        let problems = [
            ("Nodes that are unresolved", &it.unresolved),
            ("Nodes with a failing source of facts", &it.failing_sources),
        ];
        for (what, list) in problems {
            view.name_problems(Tone::Notable, what, list.items.iter().map(|it| &it.node), list.total);
        }
        view.name_problems(Tone::Notable, "Nodes that are not ready", &it.not_ready.items, it.not_ready.total);
        if it.managed > 0 {
            let others = it.total.saturating_sub(it.managed);
            view.bars.push(("Nodes", vec![("good", "under a NodePolicy", it.managed), ("idle", "others", others)]));
        }
    }
}

fn unresolved(context: &ReportContext) -> List<NodeProblem> {
    let mut by_node = BTreeMap::new();
    context.inputs.each_findings(|findings| {
        for policy in context.policy_set.policies.metas().filter(|it| it.id.is::<NodePolicy>() && it.is_active()) {
            for (node, finding) in findings.by_object(&policy.id, Category::Unresolved) {
                let message = || Text::of(format_args!("{}: {}", policy.id, finding.message));
                by_node.entry(Text::of(&node.name)).or_insert_with(message);
            }
        }
    });
    by_node.into_iter().map(|(node, message)| NodeProblem { node, message }).collect()
}
