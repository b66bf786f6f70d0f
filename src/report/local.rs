//! Makes a report in the user's own process, with the user's permissions. It only reads, and needs nothing installed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};
use serde_json::json;
use tokio::sync::watch;

use super::{
    api::{NAME, TrimtabReport},
    context::{ReportContext, Selection, list_nodes},
    sections::Sections,
};
use crate::{
    controller::Inputs,
    k8s::{Caches, Error, Listing, Object, timed},
    ledger::Ledger,
    policy::{Policies, SystemNamespaces},
    policy_set::PolicySet,
    workloads::Surges,
};

pub struct LocalReport<'a> {
    pub client: &'a Client,
    pub selection: &'a Selection,
    pub namespaces: SystemNamespaces,
    /// What the report takes no account of, because the user may not read it.
    pub warnings: Vec<String>,
}

impl LocalReport<'_> {
    /// Returns a TrimtabReport that has the sections which work locally.
    pub async fn make(&mut self, sections: &Sections, no_policies: Policies) -> anyhow::Result<DynamicObject> {
        let Self { client, selection, .. } = *self;
        let nodes = match list_nodes(client, selection).await {
            // Judging other Nodes than those that were asked for would mislead.
            Err(error) if !selection.nodes.is_empty() || selection.node_labels.is_some() => return Err(error),
            nodes => nodes,
        };
        if let Some((labels, nodes)) = selection.node_labels.as_ref().zip(nodes.as_ref().ok()) {
            ensure!(!nodes.is_empty(), "no node has the labels {labels}");
        }
        if let Some(name) = &selection.namespace
            && let Ok(None) = timed(Api::<Namespace>::all(client.clone()).get_metadata_opt(name)).await
        {
            bail!("the cluster has no namespace {name}");
        }
        let policy_set = Arc::new(self.read_policies(no_policies).await?);
        let inputs = Inputs::new(
            self.fill_caches(&policy_set).await?.into(),
            Arc::default(),
            watch::channel(policy_set.clone()).1,
        );
        let context = ReportContext {
            client,
            policy_set: &policy_set,
            inputs: &inputs,
            nodes,
            certificate_expiry: None,
            webhook_failure: None,
            now: Timestamp::now(),
            is_local: true,
            selection,
            surges: Surges::new(),
        };
        let empty = DynamicObject::new(NAME, &ApiResource::erase::<TrimtabReport>(&()));
        let status = sections.collect(context, &empty, "", Duration::ZERO).await;
        Ok(empty.data(json!({"status": status})))
    }

    async fn read_policies(&mut self, mut policies: Policies) -> anyhow::Result<PolicySet> {
        let namespaces = self.namespaces.clone();
        for resource in Vec::from_iter(policies.resources().cloned()) {
            let add = |policy: Object| _ = policies.update(&policy.id, Some(&policy), &namespaces);
            self.read(Listing::of(resource, &["spec", "status"]), add).await?;
        }
        Ok(PolicySet::new(1, policies, Ledger::default(), &BTreeSet::new()))
    }

    /// Reads what the decisions on workloads need. With no policy, that is nothing.
    async fn fill_caches(&mut self, PolicySet { watches, .. }: &PolicySet) -> anyhow::Result<Caches> {
        let (caches, namespace) = (Caches::default(), self.selection.namespace.as_deref());
        caches.require(&watches.needs);
        let is_read =
            |resource| ["BudgetPolicy", "DrainPolicy"].iter().any(|kind| watches.awaited_for(kind).contains(resource));
        for (resource, need) in watches.needs.0.iter().filter(|(resource, _)| is_read(*resource)) {
            let listing = Listing { resource: resource.clone(), keep: need.paths.clone(), namespace, labels: None };
            if self.read(listing, |object| caches.put(object.id.clone(), Some(object), true)).await? {
                caches.finish_list(resource, &need.paths, None);
            }
        }
        Ok(caches)
    }

    /// Returns false if the cluster lacks the resource, or the user may not list it.
    async fn read(&mut self, listing: Listing<'_>, take: impl FnMut(Object)) -> anyhow::Result<bool> {
        match listing.each(self.client, take).await {
            Err(Error::Forbidden(_)) => {
                self.warnings
                    .push(format!("the report takes no account of {}, which you may not list", listing.resource));
                Ok(false)
            }
            listed => listed.with_context(|| format!("cannot list {}", listing.resource)),
        }
    }
}
