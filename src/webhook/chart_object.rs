//! Writes an admission object that the chart also declares, and recreates it in a way that Helm can live with.

use std::time::Duration;

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{configuration::Endpoint, secret::redact};
use crate::{
    k8s::{Error, Installation, timed},
    policy_set::PolicySet,
};

const GROUP: &str = "admissionregistration.k8s.io";

pub struct ChartObject<'a> {
    pub kind: &'static str,
    pub name: &'static str,
    installation: &'a Installation,
    /// A missing object is not created before this time. If this is `None`, a grace period begins when the object is
    /// next found to be missing.
    create_at: Option<Instant>,
}

impl<'a> ChartObject<'a> {
    pub fn new(kind: &'static str, name: &'static str, installation: &'a Installation, endpoint: &Endpoint) -> Self {
        // A Service implies a Helm chart, which may be about to create the object or may have just deleted it.
        // So a missing object gets the grace period.
        Self { kind, name, installation, create_at: matches!(endpoint, Endpoint::Url { .. }).then(Instant::now) }
    }

    /// The object stays untyped, so that fields from a later Kubernetes survive a write.
    pub fn api(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk(GROUP, "v1", self.kind);
        Api::all_with(self.installation.client.clone(), &ApiResource::from_gvk(&kind))
    }

    /// Returns how long to wait if the object is missing and may not be created yet. An uninstall deletes the object
    /// first. If Trimtab recreated it then, the next install would fail.
    pub async fn pause_before_creating(
        &mut self,
        live: Option<&DynamicObject>,
        policy_set: &PolicySet,
    ) -> Result<Option<Duration>, Error> {
        if live.is_some() {
            self.create_at = None;
            return Ok(None);
        }
        let now = Instant::now();
        let create_at = *self.create_at.get_or_insert(now + Installation::GRACE);
        if now < create_at {
            return Ok(Some(create_at - now));
        }
        let Some(crd) = policy_set.policies.resources().next() else { return Ok(None) };
        Ok(self.installation.is_being_removed(crd).await?.then_some(Installation::GRACE))
    }

    /// Returns the patch that creates the object with these fields. RBAC can limit a create to one name only if it is
    /// an apply.
    pub fn creation(&self, mut fields: Value) -> Patch<Value> {
        fields["apiVersion"] = format!("{GROUP}/v1").into();
        fields["kind"] = self.kind.into();
        fields["metadata"] = json!(ObjectMeta { name: Some(self.name.into()), ..self.installation.helm_metadata() });
        Patch::Apply(fields)
    }

    /// Errors reach the log, the statuses and the report, so they come without the webhook's token. It returns the
    /// resourceVersion that the object then has.
    pub async fn patch(&self, patch: Patch<Value>, params: &PatchParams) -> Result<Option<String>, Error> {
        let call = async {
            let mut result = self.api().patch(self.name, params, &patch).await;
            if let Err(kube::Error::Api(status)) = &mut result {
                status.message = redact(&status.message);
            }
            result
        };
        timed(call).await.map(|stored| stored.metadata.resource_version)
    }
}
