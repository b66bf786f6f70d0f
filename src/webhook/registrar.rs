//! Keeps a webhook configuration current.

use std::sync::Arc;

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use tracing::info;

use super::{
    configuration::{CONFIGURATION, ClientConfig, Endpoint, registered_version},
    handlers::{Mutator, Validator},
};
use crate::{
    controller::{Reconciled, Singleton, changed},
    k8s::{Caches, Error, Health, Installation, ResourceName, patch, timed, writer},
    metrics::Source,
    policy_set::PolicySet,
    tls::{CA, ServingCerts},
};

/// One configuration, with the handlers that say what it should hold.
pub enum Configuration {
    Mutating(Vec<Arc<dyn Mutator>>),
    Validating(Arc<dyn Validator>),
}

/// What every registrar needs to know about this installation and where its webhooks are served.
pub struct WebhookSetup {
    pub caches: Arc<Caches>,
    pub endpoint: Endpoint,
    pub installation: Installation,
    pub serving_certs: ServingCerts,
}

/// The leader's reconciler of one webhook configuration.
pub struct Registrar<'a> {
    configuration: &'a Configuration,
    setup: &'a WebhookSetup,
    serving_certs: ServingCerts,
    /// This publishes the CA bundle that the live configuration was last seen with.
    pub registered: watch::Sender<Option<Vec<u8>>>,
    /// A missing configuration is not created before this time. If this is `None`, a grace period begins when the
    /// configuration is next found to be missing.
    create_at: Option<Instant>,
}

impl<'a> Registrar<'a> {
    pub fn new(configuration: &'a Configuration, setup: &'a WebhookSetup) -> Self {
        // A Service implies a Helm chart, which may be about to create the configuration or may have just deleted it.
        // So a missing configuration gets the grace period.
        let create_at = matches!(setup.endpoint, Endpoint::Url { .. }).then(Instant::now);
        let serving_certs = setup.serving_certs.clone();
        Self { configuration, setup, serving_certs, registered: watch::Sender::default(), create_at }
    }

    fn webhooks(&self, policy_set: &PolicySet, ca_bundle: Option<&[u8]>, live: &Value) -> Value {
        let WebhookSetup { installation, endpoint, caches, .. } = self.setup;
        let client_config = ClientConfig { namespace: &installation.namespace, endpoint, ca_bundle };
        let mutators = match self.configuration {
            Configuration::Mutating(mutators) => mutators,
            Configuration::Validating(validator) => return client_config.validating_webhooks(&**validator, live),
        };
        let version = |resource: &ResourceName| {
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
        };
        let rules = mutators.iter().flat_map(|mutator| mutator.rules(policy_set)).collect();
        let created = Vec::from_iter(mutators.iter().flat_map(|mutator| mutator.creates()).copied());
        client_config.mutating_webhooks(rules, &created, version, live)
    }

    async fn patch(&self, patch: Patch<Value>) -> Result<(), Error> {
        timed(self.api().patch(self.name().1, &writer::own_params(), &patch)).await.map(drop)
    }

    async fn create(&mut self, policy_set: &PolicySet, webhooks: Value) -> Result<Reconciled, Error> {
        // An uninstall deletes the configuration first. If Trimtab recreated it then, the next install would fail.
        let now = Instant::now();
        let create_at = *self.create_at.get_or_insert(now + Installation::GRACE);
        if now < create_at {
            return Ok(Reconciled::Later(create_at - now));
        }
        let ((kind, name), installation) = (self.name(), &self.setup.installation);
        if let Some(crd) = policy_set.policies.resources().next()
            && installation.is_being_removed(crd).await?
        {
            return Ok(Reconciled::Later(Installation::GRACE));
        }
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": ObjectMeta { name: Some(name.into()), ..installation.helm_metadata() },
            "webhooks": webhooks,
        });
        // RBAC can limit a create to one name only if it is an apply.
        self.patch(Patch::Apply(configuration)).await?;
        info!(name, "created the webhook configuration");
        Ok(Reconciled::Written)
    }
}

impl Singleton for Registrar<'_> {
    type Object = DynamicObject;
    const SOURCE: Source = Source::Registration;

    fn name(&self) -> (&'static str, &'static str) {
        match self.configuration {
            Configuration::Mutating(_) => ("MutatingWebhookConfiguration", CONFIGURATION),
            Configuration::Validating(validator) => ("ValidatingWebhookConfiguration", validator.configuration_name()),
        }
    }

    /// The configuration stays untyped, so that fields from a later Kubernetes survive a write.
    fn api(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", self.name().0);
        Api::all_with(self.setup.installation.client.clone(), &ApiResource::from_gvk(&kind))
    }

    async fn changed(&mut self) {
        changed(&mut self.serving_certs).await;
    }

    async fn reconcile(&mut self, live: Option<&DynamicObject>, policy_set: &PolicySet) -> Result<Reconciled, Error> {
        if live.is_some() {
            self.create_at = None;
        }
        let Some(cert) = self.serving_certs.borrow_and_update().clone() else {
            return Ok(Reconciled::Later(Installation::GRACE));
        };
        let ca_bundle = cert.files.get(CA).map(Vec::as_slice);
        let Some(live) = live else {
            return self.create(policy_set, self.webhooks(policy_set, ca_bundle, &Value::Null)).await;
        };
        let webhooks = self.webhooks(policy_set, ca_bundle, &live.data["webhooks"]);
        if webhooks == live.data["webhooks"] {
            self.registered.send_replace(ca_bundle.map(Vec::from));
            return Ok(Reconciled::InSync);
        }
        let operations = patch::put_if_at(&live.resource_version().unwrap_or_default(), &["webhooks"], webhooks);
        self.patch(Patch::Json(json_patch::Patch(operations))).await?;
        info!(name = self.name().1, "updated the webhook configuration");
        Ok(Reconciled::Written)
    }
}
