//! What the sections of a report are made from.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail};
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;

use super::bounded::Cap;
use crate::{
    controller::Inputs,
    k8s::{Conditions, Listing, Object, ResourceName},
    keys::owners,
    policy::PolicyId,
    policy_set::PolicySet,
    workloads::Surges,
};

/// The statuses of Pods, Nodes and budgets are listed afresh for each report. To cache them would wake the
/// controllers with every change.
pub struct ReportContext<'a> {
    pub client: &'a Client,
    pub policy_set: &'a PolicySet,
    pub inputs: &'a Inputs,
    /// Several sections need the Nodes, so they are listed once for all.
    pub nodes: anyhow::Result<Vec<NodeSummary>>,
    pub certificate_expiry: Option<Timestamp>,
    /// Why the webhook's configuration or certificate cannot be kept in sync, if that is so.
    pub webhook_failure: Option<String>,
    pub now: Timestamp,
    /// `trimtab report --local` makes the report, so no reconciler runs, and the caches were filled only once.
    pub is_local: bool,
    pub selection: &'a Selection,
    /// A section fills this in for the others, when it prepares.
    pub surges: Surges,
}

/// Limits a local report to a part of the cluster. The default is what the stored report covers.
#[derive(Default)]
pub struct Selection {
    /// If there are any, only the Nodes with these names are judged.
    pub nodes: Vec<String>,
    /// A label selector for the Nodes.
    pub node_labels: Option<String>,
    /// Whether the Nodes are drained at once, and not each by itself.
    pub is_together: bool,
    pub namespace: Option<String>,
    pub cap: Cap,
}

impl ReportContext<'_> {
    /// Lists objects from the API server, and passes each to `take`. A resource that the cluster lacks counts as one
    /// with no objects.
    pub async fn each(&self, listing: Listing<'_>, take: impl FnMut(Object)) -> anyhow::Result<()> {
        let listing = Listing { namespace: self.selection.namespace.as_deref(), ..listing };
        listing.each(self.client, take).await.map(drop).with_context(|| format!("cannot list {}", listing.resource))
    }
}

pub struct NodeSummary {
    pub name: Arc<str>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// The policies that own a label, annotation or taint of the Node.
    pub owners: BTreeSet<PolicyId>,
}

pub async fn list_nodes(client: &Client, selection: &Selection) -> anyhow::Result<Vec<NodeSummary>> {
    let mut nodes = Vec::new();
    let listing = Listing::of(ResourceName::NODES, &["spec.unschedulable", "status.conditions"]);
    let listing = Listing { labels: selection.node_labels.as_deref(), ..listing };
    let listed = listing.each(client, |node| {
        let (spec, status): (Value, Conditions) = node.spec_and_status();
        nodes.push(NodeSummary {
            name: node.id.name.clone(),
            is_ready: status.holds("Ready"),
            is_cordoned: spec["unschedulable"] == true,
            owners: owners(&node).into_values().collect(),
        });
    });
    listed.await.context("cannot list nodes")?;
    if let Some(missing) = selection.nodes.iter().find(|name| nodes.iter().all(|node| *node.name != ***name)) {
        bail!("the cluster has no node {missing}");
    }
    nodes.retain(|node| selection.nodes.is_empty() || selection.nodes.iter().any(|name| **name == *node.name));
    Ok(nodes)
}
