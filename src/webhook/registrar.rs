//! Keeps the webhook configuration current. A rule that the API server refuses is left out, so it costs no other.
//! Selectors that the platform has narrowed are left as they are, because it would only narrow them again.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, PartialObjectMeta, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use super::{
    chart_object::ChartObject,
    configuration::{CONFIGURATION, ClientConfig, Endpoint, registered_version},
    gaps::{Gaps, Narrowing, RefusedRules},
    handlers::Mutator,
    secret::{PLAIN_PATH, Tokens},
};
use crate::{
    controller::{Reconciled, Singleton, changed},
    k8s::{Caches, Error, Health, Installation, ResourceName, patch, watch_names, writer},
    metrics::Source,
    policy::SystemNamespaces,
    policy_set::PolicySet,
    tls::{CA, ServingCerts},
};

/// A refused rule is tried again after this long, or as soon as any rule changes.
const RETRY_REFUSED: Duration = Duration::from_secs(300);
/// This pause keeps an API server whose refusals vary from being asked in a tight loop.
const AFTER_REFUSAL: Duration = Duration::from_millis(250);

/// What the registrar needs to know about this installation and where its webhook is served.
pub struct WebhookSetup {
    pub caches: Arc<Caches>,
    pub endpoint: Endpoint,
    pub installation: Installation,
    pub namespaces: SystemNamespaces,
    pub mutators: Vec<Arc<dyn Mutator>>,
    pub serving_certs: ServingCerts,
    pub tokens: watch::Receiver<Tokens>,
    /// If only clients with a certificate can connect, the path needs no token.
    pub verifies_clients: bool,
}

/// The leader's reconciler of the webhook configuration.
pub struct Registrar<'a> {
    setup: &'a WebhookSetup,
    object: ChartObject<'a>,
    serving_certs: ServingCerts,
    tokens: watch::Receiver<Tokens>,
    /// This publishes the CA bundle that the live configuration was last seen with.
    pub registered: watch::Sender<Option<Vec<u8>>>,
    /// This publishes what the live configuration was last seen to lack.
    gaps: &'a watch::Sender<Gaps>,
    refusal: Option<Refusal>,
    own_write: Option<OwnWrite>,
    /// A selector takes no globs, and a match condition would cost every write time, so the system namespaces that
    /// exist are named one by one. This is `None` until they have been listed.
    system_namespaces: Option<BTreeSet<String>>,
    namespace_changes: BoxStream<'static, Result<BTreeSet<String>, Error>>,
}

/// The entries that this leader last wrote or found stored. Only by them can it tell what others have added from what
/// earlier policies needed, so a new leader writes a narrowed configuration once.
struct OwnWrite {
    webhooks: Value,
    /// The resourceVersion that the write replaced, which the watch may still show.
    replaced: Option<String>,
}

struct Refusal {
    /// The entries that the API server refused as a whole.
    webhooks: Value,
    rules: RefusedRules,
    retry_at: Instant,
}

/// Builds the entries with the rules of only those resources that pass a filter.
type Build<'a> = dyn Fn(&dyn Fn(&ResourceName) -> bool) -> Value + 'a;

impl<'a> Registrar<'a> {
    pub fn new(setup: &'a WebhookSetup, gaps: &'a watch::Sender<Gaps>) -> Self {
        let system = setup.namespaces.clone();
        let namespaces = Api::<PartialObjectMeta<Namespace>>::all(setup.installation.client.clone());
        Self {
            setup,
            object: ChartObject::new(
                "MutatingWebhookConfiguration",
                CONFIGURATION,
                &setup.installation,
                &setup.endpoint,
            ),
            serving_certs: setup.serving_certs.clone(),
            tokens: setup.tokens.clone(),
            registered: watch::Sender::default(),
            gaps,
            refusal: None,
            own_write: None,
            system_namespaces: (!system.has_globs()).then(BTreeSet::new),
            namespace_changes: match system.has_globs() {
                true => watch_names(namespaces, move |name| system.contains(name)),
                false => stream::pending().boxed(),
            },
        }
    }

    fn publish(&self, gaps: Gaps) {
        let before = self.gaps.send_replace(gaps.clone());
        for (resource, cause) in gaps.refused_rules.iter().filter(|(it, _)| !before.refused_rules.contains_key(*it)) {
            warn!(%resource, cause, "the webhook's rule is refused, so only repairs cover this resource");
        }
        if let Some(message) = gaps.narrowing.describe().filter(|_| gaps.narrowing != before.narrowing) {
            warn!("{message}");
        }
    }

    async fn write(
        &self,
        live: Option<&DynamicObject>,
        webhooks: Value,
        params: &PatchParams,
    ) -> Result<Option<String>, Error> {
        let patch = match live.and_then(ResourceExt::resource_version) {
            Some(version) => Patch::Json(json_patch::Patch(patch::put_if_at(&version, &["webhooks"], webhooks))),
            None => self.object.creation(json!({"webhooks": webhooks})),
        };
        self.object.patch(patch, params).await
    }

    /// Adds one resource at a time in dry runs, which also finds rules that are only refused together. It fails if the
    /// configuration is refused even with no rule.
    async fn find_refused(
        &self,
        live: Option<&DynamicObject>,
        resources: BTreeSet<ResourceName>,
        build: &Build<'_>,
    ) -> Result<RefusedRules, Error> {
        let (dry_run, mut refused) = (writer::own_params().dry_run(), RefusedRules::new());
        self.write(live, build(&|_| false), &dry_run).await?;
        for last in resources {
            match self.write(live, build(&|it| *it <= last && !refused.contains_key(it)), &dry_run).await {
                Err(Error::Refused(cause)) => drop(refused.insert(last, cause)),
                other => drop(other?),
            }
        }
        Ok(refused)
    }
}

/// Returns the API version at which to register the resource, or `None` to leave it out.
fn version(caches: &Caches, resource: &ResourceName, live: &Value) -> Option<String> {
    let stored = resource.without_subresource();
    match (caches.health(&stored), caches.kind(&stored)) {
        // Trimtab could not withdraw a key from a resource that it cannot watch, so it sets none.
        (Health::Forbidden | Health::Unsupported, _) => None,
        // Until a resource has been listed, its rule stays as it is. So a restart writes nothing, and a
        // slow resource holds up no other.
        (Health::Syncing | Health::Failing(_), _) => registered_version(live, resource),
        (_, Some(kind)) => Some(kind.api.version.clone()),
        // Any version is asked for, so that the first object of a CRD that comes later is not missed.
        (_, None) => Some("*".into()),
    }
}

impl Singleton for Registrar<'_> {
    type Object = DynamicObject;
    const SOURCE: Source = Source::Registration;

    fn name(&self) -> (&'static str, &'static str) {
        (self.object.kind, self.object.name)
    }

    fn api(&self) -> Api<DynamicObject> {
        self.object.api()
    }

    async fn changed(&mut self) {
        let retry_at = self.refusal.as_ref().map(|refusal| refusal.retry_at);
        tokio::select! {
            () = changed(&mut self.serving_certs) => {}
            () = changed(&mut self.tokens) => {}
            // If the Namespaces cannot be listed, the webhook is called for a few more, and leaves them alone.
            Some(names) = self.namespace_changes.next() => {
                self.system_namespaces = names.ok().or(self.system_namespaces.take()).or(Some(BTreeSet::new()));
            }
            () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => self.refusal = None,
        }
    }

    async fn reconcile(&mut self, live: Option<&DynamicObject>, policy_set: &PolicySet) -> Result<Reconciled, Error> {
        let (Some(cert), Some(existing)) = (self.serving_certs.borrow_and_update().clone(), &self.system_namespaces)
        else {
            return Ok(Reconciled::Later(Installation::GRACE));
        };
        let system_namespaces = Vec::from_iter(existing.iter().chain(self.setup.namespaces.names()).cloned());
        if let Some(pause) = self.object.pause_before_creating(live, policy_set).await? {
            return Ok(Reconciled::Later(pause));
        }
        let WebhookSetup { installation, endpoint, caches, mutators, verifies_clients, .. } = self.setup;
        let (ca_bundle, secret_path) = (cert.files.get(CA), self.tokens.borrow_and_update().path.clone());
        let client_config = ClientConfig {
            namespace: &installation.namespace,
            system_namespaces: &system_namespaces,
            endpoint,
            path: if *verifies_clients { PLAIN_PATH } else { &secret_path },
            ca_bundle: ca_bundle.map(Vec::as_slice),
        };
        let stored = live.map_or(&Value::Null, |live| &live.data["webhooks"]);
        let rules = || mutators.iter().flat_map(|mutator| mutator.rules(policy_set));
        let created = Vec::from_iter(mutators.iter().flat_map(|mutator| mutator.creates()).copied());
        let build = |includes: &dyn Fn(&ResourceName) -> bool| {
            let rules = rules().filter(|rule| includes(&rule.resource)).collect();
            client_config.webhooks(rules, &created, |resource| version(caches, resource, stored), stored)
        };

        let all = build(&|_| true);
        self.refusal.take_if(|refusal| refusal.webhooks != all);
        let refused = self.refusal.as_ref().map(|refusal| refusal.rules.clone()).unwrap_or_default();
        let webhooks = if refused.is_empty() { all.clone() } else { build(&|it| !refused.contains_key(it)) };
        let live_version = live.and_then(ResourceExt::resource_version);
        if webhooks == *stored {
            self.own_write = Some(OwnWrite { webhooks: webhooks.clone(), replaced: None });
        }
        let is_written =
            self.own_write.as_ref().is_some_and(|it| it.webhooks == webhooks && it.replaced != live_version);
        if let Some(narrowing) = Narrowing::between(&webhooks, stored).filter(|_| is_written) {
            self.registered.send_replace(ca_bundle.cloned());
            self.publish(Gaps { refused_rules: refused, narrowing });
            return Ok(Reconciled::InSync);
        }
        match self.write(live, webhooks.clone(), &writer::own_params()).await {
            Ok(version) => {
                info!(name = CONFIGURATION, "wrote the webhook configuration");
                // A write changes nothing if the platform narrows it at once to what is stored already.
                let replaced = live_version.filter(|live| Some(live) != version.as_ref());
                self.own_write = Some(OwnWrite { webhooks, replaced });
            }
            Err(error @ Error::Refused(_)) => {
                let found = self.find_refused(live, rules().map(|rule| rule.resource).collect(), &build).await?;
                // A dry run does not reach etcd, so it can miss the cause.
                if found == refused {
                    return Err(error);
                }
                self.refusal = Some(Refusal { webhooks: all, rules: found, retry_at: Instant::now() + RETRY_REFUSED });
                return Ok(Reconciled::Later(AFTER_REFUSAL));
            }
            Err(error) => return Err(error),
        }
        Ok(Reconciled::Written)
    }
}
