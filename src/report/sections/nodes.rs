//! `status.nodes`: their state, and what Trimtab knows of them.

use std::{collections::HashSet, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, Section, Survey, Text, parts};
use crate::{
    cluster::{Listing, ResourceName},
    node::NodePolicy,
    policy::owners,
    report::bounded::List,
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

pub struct Node {
    pub name: Arc<str>,
    is_ready: bool,
    is_cordoned: bool,
    is_managed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

pub async fn list(survey: &Survey<'_>) -> anyhow::Result<Vec<Node>> {
    let mut nodes = Vec::new();
    let listing = Listing::of(ResourceName::NODES, &["spec.unschedulable", "status.conditions"]);
    let listed = survey.each(listing, |node| {
        let (spec, status): (Spec, Conditions) = parts(&node);
        let is_managed = owners(&node).values().any(|policy| policy.is::<NodePolicy>());
        let (is_ready, is_cordoned) = (status.holds("Ready"), spec.unschedulable);
        nodes.push(Node { name: node.id.name.clone(), is_ready, is_cordoned, is_managed });
    });
    listed.await.map(|()| nodes)
}

pub async fn section(survey: &Survey<'_>, nodes: &anyhow::Result<Vec<Node>>) -> Section<Nodes> {
    let nodes = match nodes {
        Ok(nodes) => nodes,
        Err(error) => return Section::failed(error),
    };
    let mut with_facts = HashSet::new();
    let facts = survey
        .each(Listing::of(ResourceName::NODE_FACTS, &[]), |facts| _ = with_facts.insert(facts.id.name.clone()))
        .await;
    let found = Nodes {
        total: nodes.len(),
        cordoned: nodes.iter().filter(|node| node.is_cordoned).count(),
        managed: nodes.iter().filter(|node| node.is_managed).count(),
        with_facts: nodes.iter().filter(|node| with_facts.contains(&node.name)).count(),
        not_ready: nodes.iter().filter(|node| !node.is_ready).map(|node| Text::of(&node.name)).collect(),
    };
    Section::partial(found, facts.as_ref().err())
}
