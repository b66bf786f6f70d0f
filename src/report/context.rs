//! What the sections of a report are made from.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;

use crate::{
    controller::Inputs,
    k8s::{Conditions, Listing, Object, ResourceName},
    keys::owners,
    policy::PolicyId,
    policy_set::PolicySet,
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
}

impl ReportContext<'_> {
    /// Lists objects from the API server, and passes each to `take`. A resource that the cluster lacks counts as one
    /// with no objects.
    pub async fn each(&self, listing: Listing<'_>, take: impl FnMut(Object)) -> anyhow::Result<()> {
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

pub async fn list_nodes(client: &Client) -> anyhow::Result<Vec<NodeSummary>> {
    let mut nodes = Vec::new();
    let listing = Listing::of(ResourceName::NODES, &["spec.unschedulable", "status.conditions"]);
    let listed = listing.each(client, |node| {
        let (spec, status): (Value, Conditions) = node.spec_and_status();
        nodes.push(NodeSummary {
            name: node.id.name.clone(),
            is_ready: status.holds("Ready"),
            is_cordoned: spec["unschedulable"] == true,
            owners: owners(&node).into_values().collect(),
        });
    });
    listed.await.context("cannot list nodes").map(|_| nodes)
}
