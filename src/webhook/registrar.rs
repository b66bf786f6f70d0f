//! Keeps the webhook configuration current. A rule that the API server refuses is left out, so it costs no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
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
    handlers::Mutator,
    secret::{PLAIN_PATH, Tokens},
};
use crate::{
    controller::{Reconciled, Singleton, changed},
    k8s::{Caches, Error, Health, Installation, ResourceName, patch, writer},
    metrics::Source,
    policy_set::PolicySet,
    tls::{CA, ServingCerts},
};

/// A refused rule is tried again after this long, or as soon as any rule changes.
const RETRY_REFUSED: Duration = Duration::from_secs(300);
/// This pause keeps an API server whose refusals vary from being asked in a tight loop.
const AFTER_REFUSAL: Duration = Duration::from_millis(250);

/// The resources whose rules the API server refuses, each with its message.
pub type RefusedRules = BTreeMap<ResourceName, String>;

/// What the registrar needs to know about this installation and where its webhook is served.
pub struct WebhookSetup {
    pub caches: Arc<Caches>,
    pub endpoint: Endpoint,
    pub installation: Installation,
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
    /// This publishes the rules that the live configuration was last seen without.
    refused_rules: &'a watch::Sender<RefusedRules>,
    refusal: Option<Refusal>,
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
    pub fn new(setup: &'a WebhookSetup, refused_rules: &'a watch::Sender<RefusedRules>) -> Self {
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
            refused_rules,
            refusal: None,
        }
    }

    async fn write(&self, live: Option<&DynamicObject>, webhooks: Value, params: &PatchParams) -> Result<(), Error> {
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
                other => other?,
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
            () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => self.refusal = None,
        }
    }

    async fn reconcile(&mut self, live: Option<&DynamicObject>, policy_set: &PolicySet) -> Result<Reconciled, Error> {
        let Some(cert) = self.serving_certs.borrow_and_update().clone() else {
            return Ok(Reconciled::Later(Installation::GRACE));
        };
        if let Some(pause) = self.object.pause_before_creating(live, policy_set).await? {
            return Ok(Reconciled::Later(pause));
        }
        let WebhookSetup { installation, endpoint, caches, mutators, verifies_clients, .. } = self.setup;
        let (ca_bundle, secret_path) = (cert.files.get(CA), self.tokens.borrow_and_update().path.clone());
        let client_config = ClientConfig {
            namespace: &installation.namespace,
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
        if webhooks == *stored {
            self.registered.send_replace(ca_bundle.cloned());
            let before = self.refused_rules.send_replace(refused.clone());
            for (resource, cause) in refused.iter().filter(|(resource, _)| !before.contains_key(*resource)) {
                warn!(%resource, cause, "the webhook's rule is refused, so only repairs cover this resource");
            }
            return Ok(Reconciled::InSync);
        }
        match self.write(live, webhooks, &writer::own_params()).await {
            Ok(()) => info!(name = CONFIGURATION, "wrote the webhook configuration"),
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
