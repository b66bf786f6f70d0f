//! Reads the metadata of every object in the cluster, and keeps the objects that have something of Trimtab's.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::{Context as _, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ServiceReference},
    coordination::v1::Lease,
    core::v1::Service,
};
use kube::{
    Api, Client,
    discovery::{self, Scope, verbs},
};
use serde::{Deserialize, de::IgnoredAny};

use super::decide::{Context, MarkedObjects, is_marked, is_state};
use crate::{
    controller::LEASE,
    k8s::{Installation, Listing, Object, ResourceName, Strings, cluster_uid, timed},
    ledger::StoredLedger,
    policy::{Policies, SystemNamespaces},
    webhook::CONFIGURATION,
};

/// A leader renews its Lease every two seconds. The rest allows for a difference between the clocks.
const RECENTLY: SignedDuration = SignedDuration::from_secs(60);

pub struct Scanner {
    pub client: Client,
    /// Only the objects in this namespace are scanned, if it is set.
    pub only: Option<String>,
    pub own_namespace: String,
    pub no_policies: Policies,
}

/// Returns the marked objects, and a message for each API group or resource that could not be read.
pub async fn scan(
    Scanner { client, only, own_namespace, .. }: &Scanner,
) -> anyhow::Result<(MarkedObjects, Vec<String>)> {
    let groups = timed(client.list_api_groups()).await.context("cannot list the cluster's API groups")?.groups;
    let (mut resources, mut failures) = (BTreeSet::new(), Vec::new());
    for name in groups.iter().map(|group| group.name.as_str()).chain([""]) {
        match timed(discovery::group(client, name)).await {
            Ok(group) => {
                let served = group.versions().flat_map(|version| group.versioned_resources(version));
                // Events are many, and no policy applies to them.
                let served = served.filter(|(api, can)| api.kind != "Event" && can.supports_operation(verbs::PATCH));
                let served = served.filter(|(_, can)| only.is_none() || can.scope == Scope::Namespaced);
                resources.extend(served.map(|(api, _)| ResourceName::new(&api.plural, name)));
            }
            Err(error) => failures.push(format!("cannot read the API group {name}: {error}")),
        }
    }
    let mut objects = MarkedObjects::new();
    for resource in resources {
        let paths: &[&str] = match resource.as_str() {
            ResourceName::NODES => &["metadata.annotations", "spec.taints"],
            _ => &["metadata.annotations"],
        };
        let listing = Listing { namespace: only.as_deref(), ..Listing::of(resource.clone(), paths) };
        let listed = listing.each(client, |object| {
            // Trimtab's own objects go only with everything else, because they are needed to clear that.
            let is_in_reach = only.is_none() || !is_state(&object.id, own_namespace);
            let marked = Some(Arc::new(object)).filter(|object| is_in_reach && is_marked(object, own_namespace));
            objects.extend(marked.map(|object| (object.id.clone(), object)));
        });
        failures.extend(listed.await.err().map(|error| format!("cannot list {resource}: {error}")));
    }
    Ok((objects, failures))
}

impl Scanner {
    /// This must be read after the objects, so that it knows every policy that their records can name.
    pub async fn context(&self) -> anyhow::Result<Context> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct ServiceSpec {
            selector: Strings,
        }
        let Self { client, own_namespace, no_policies, .. } = self;
        let (mut installed, mut selected) = (None, HashSet::new());
        if self.is_installed().await? {
            let (mut policies, namespaces) = (no_policies.clone(), SystemNamespaces::around(own_namespace));
            for resource in no_policies.resources() {
                let add = |policy: Object| _ = policies.update(&policy.id, Some(&policy), &namespaces);
                let listed = Listing::of(resource.clone(), &[]).each(client, add).await;
                listed.with_context(|| format!("cannot list {resource}"))?;
            }
            installed = Some((policies, StoredLedger::load(client, own_namespace).await?.ledger));
        }
        let services = Listing::of("services", &["spec.selector"]);
        let listed = services.each(client, |service| {
            let (ServiceSpec { selector }, IgnoredAny) = service.spec_and_status();
            selected.extend(selector.into_iter().map(|(key, value)| [service.id.namespace.to_string(), key, value]));
        });
        listed.await.context("cannot list Services")?;
        Ok(Context {
            installed,
            own_namespace: own_namespace.clone(),
            cluster_uid: cluster_uid(client).await?,
            selected,
        })
    }

    /// Any one sign counts, because a Trimtab that is only down will need its records again.
    async fn is_installed(&self) -> anyhow::Result<bool> {
        let Self { client, own_namespace, .. } = self;
        let lease = timed(Api::<Lease>::namespaced(client.clone(), own_namespace).get_opt(LEASE)).await;
        let lease = lease.context("cannot read Trimtab's Lease")?.and_then(|lease| lease.spec);
        let is_served = self.has_webhook_service(lease.is_some()).await?;
        let held = lease.filter(|lease| lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()));
        let is_led =
            held.and_then(|it| it.renew_time).is_some_and(|at| Timestamp::now().duration_since(at.0) < RECENTLY);
        let deployment = Installation::observe(client.clone(), own_namespace, "trimtab").await?.deployment;
        Ok(is_served || is_led || deployment.is_some())
    }

    /// Returns whether the webhook configuration names a Service that exists. It fails if Trimtab may be running in
    /// another namespace.
    async fn has_webhook_service(&self, has_lease: bool) -> anyhow::Result<bool> {
        let Self { client, own_namespace, .. } = self;
        let live = timed(Api::<MutatingWebhookConfiguration>::all(client.clone()).get_opt(CONFIGURATION)).await;
        let entries = live.context("cannot read Trimtab's webhook configuration")?.and_then(|live| live.webhooks);
        let Some(entry) = entries.into_iter().flatten().next() else { return Ok(false) };
        let advice = "name its namespace with --trimtab-namespace";
        let Some(ServiceReference { namespace, name, .. }) = entry.client_config.service else {
            ensure!(has_lease, "Trimtab has registered a webhook, but has no Lease in {own_namespace}: {advice}");
            return Ok(false);
        };
        let service = timed(Api::<Service>::namespaced(client.clone(), &namespace).get_metadata_opt(&name)).await;
        let exists = service.context("cannot read Trimtab's Service")?.is_some();
        ensure!(!exists || namespace == *own_namespace, "Trimtab is installed in {namespace}: {advice}");
        Ok(exists)
    }
}
