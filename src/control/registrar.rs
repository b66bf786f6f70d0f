//! Keeps a webhook configuration current.

use std::marker::PhantomData;

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use tracing::info;

use super::{
    inputs::changed,
    leader::Leader,
    singleton::{Mended, Singleton},
};
use crate::{
    cluster::{CONFIGURATION, Caches, Error, Health, Installation, ResourceName, Source, timed},
    policy::patch,
    rulebook::{POLICY_RESOURCES, Rulebook},
    webhook::{Endpoint, Identities, Registration, identity::CA, registered_version},
};

/// One configuration, and what it should hold.
pub trait Hooks {
    const KIND: &'static str;
    const NAME: &'static str;

    fn webhooks(registration: &Registration, caches: &Caches, rulebook: &Rulebook, live: &Value) -> Value;
}

/// The mutating webhook, for what the policies match.
pub struct Mutations;

impl Hooks for Mutations {
    const KIND: &'static str = "MutatingWebhookConfiguration";
    const NAME: &'static str = CONFIGURATION;

    fn webhooks(registration: &Registration, caches: &Caches, rulebook: &Rulebook, live: &Value) -> Value {
        let version = |resource: &ResourceName| match (caches.health(resource), caches.kind(resource)) {
            // Nothing is set that could not be taken back.
            (Health::Forbidden | Health::Unsupported, _) => None,
            // Until its first list, nothing is known against what is registered. So a restart
            // writes nothing, and a slow resource holds up no other.
            (Health::Syncing | Health::Failing(_), _) => registered_version(live, resource),
            (_, Some(kind)) => Some(kind.api.version.clone()),
            // So that the first object of a CRD that comes later is not missed.
            (_, None) => Some("*".into()),
        };
        registration.webhooks(rulebook, version, live)
    }
}

/// Those of a placement hub.
pub struct PermissionChecks;

impl Hooks for PermissionChecks {
    const KIND: &'static str = "ValidatingWebhookConfiguration";
    const NAME: &'static str = "trimtab-placement";

    fn webhooks(registration: &Registration, _: &Caches, _: &Rulebook, live: &Value) -> Value {
        registration.gate_webhooks(live)
    }
}

pub struct Registrar<'a, H> {
    hooks: PhantomData<H>,
    leader: &'a Leader,
    identities: Identities,
    registered: watch::Sender<Option<Vec<u8>>>,
    presence: Presence,
}

enum Presence {
    NeverSeen,
    Seen,
    MissingSince(Instant),
}

impl<'a, H: Hooks> Registrar<'a, H> {
    pub fn new(leader: &'a Leader) -> Self {
        // With a Service there is a chart, which may be just about to create it, or have just deleted it.
        let presence =
            if matches!(leader.endpoint, Endpoint::Service { .. }) { Presence::Seen } else { Presence::NeverSeen };
        Self {
            hooks: PhantomData,
            leader,
            identities: leader.identities.clone(),
            registered: watch::Sender::default(),
            presence,
        }
    }

    /// The CA bundle that the configuration has been seen with.
    pub fn registered(&self) -> watch::Receiver<Option<Vec<u8>>> {
        self.registered.subscribe()
    }

    fn webhooks(&self, rulebook: &Rulebook, ca_bundle: Option<&[u8]>, live: &Value) -> Value {
        let Leader { namespace, endpoint, inputs, .. } = self.leader;
        H::webhooks(&Registration { namespace, endpoint, ca_bundle }, &inputs.caches, rulebook, live)
    }

    async fn create(&mut self, webhooks: Value) -> Result<Mended, Error> {
        // An uninstall deletes it first, and one that is recreated then fails the next install.
        if let Presence::Seen = self.presence {
            self.presence = Presence::MissingSince(Instant::now());
        }
        if let Presence::MissingSince(since) = self.presence
            && since.elapsed() < Installation::GRACE
        {
            return Ok(Mended::Later(Installation::GRACE.saturating_sub(since.elapsed())));
        }
        let [crd, ..] = POLICY_RESOURCES.clone();
        if self.leader.installation.is_being_removed(&crd).await? {
            return Ok(Mended::Later(Installation::GRACE));
        }
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": Self::KIND,
            "metadata": ObjectMeta { name: Some(H::NAME.into()), ..self.leader.installation.release_marks() },
            "webhooks": webhooks,
        });
        // RBAC can limit a create to one name only if it is an apply.
        timed(self.api().patch(H::NAME, &self.leader.writer().patch_params(), &Patch::Apply(configuration))).await?;
        info!(name = H::NAME, "created the webhook configuration");
        Ok(Mended::Written)
    }
}

impl<H: Hooks> Singleton for Registrar<'_, H> {
    type Object = DynamicObject;
    const KIND: &'static str = H::KIND;
    const NAME: &'static str = H::NAME;
    const SOURCE: Source = Source::Registration;

    /// Untyped, so that fields from a later Kubernetes survive a write.
    fn api(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", H::KIND);
        Api::all_with(self.leader.client.clone(), &ApiResource::from_gvk(&kind))
    }

    async fn changed(&mut self) {
        changed(&mut self.identities).await;
    }

    async fn mend(&mut self, live: Option<&DynamicObject>, rulebook: &Rulebook) -> Result<Mended, Error> {
        if live.is_some() {
            self.presence = Presence::Seen;
        }
        let Some(identity) = self.identities.borrow_and_update().clone() else {
            return Ok(Mended::Later(Installation::GRACE));
        };
        let ca_bundle = identity.files.get(CA).map(Vec::as_slice);
        let Some(live) = live else {
            return self.create(self.webhooks(rulebook, ca_bundle, &Value::Null)).await;
        };
        let webhooks = self.webhooks(rulebook, ca_bundle, &live.data["webhooks"]);
        if webhooks == live.data["webhooks"] {
            self.registered.send_replace(ca_bundle.map(Vec::from));
            return Ok(Mended::AlreadyTrue);
        }
        let operations = patch::put_if_at(&live.resource_version().unwrap_or_default(), &["webhooks"], webhooks);
        let patch = Patch::<()>::Json(json_patch::Patch(operations));
        timed(self.api().patch(H::NAME, &self.leader.writer().patch_params(), &patch)).await?;
        info!(name = H::NAME, "updated the webhook configuration");
        Ok(Mended::Written)
    }
}
