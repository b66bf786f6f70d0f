//! Keeps a feature's ValidatingAdmissionPolicy and its binding in place. The API server evaluates such a policy by
//! itself, so it holds while Trimtab is down, and no webhook has to fail closed.

use std::convert::Infallible;

use futures::{FutureExt, future::select_all};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use super::{chart_object::ChartObject, registrar::WebhookSetup};
use crate::{
    controller::{Inputs, Reconciled, Singleton, SyncStatus, keep_in_sync},
    k8s::{Error, Installation, patch, timed, writer},
    metrics::Source,
    policy_set::PolicySet,
};

/// A ValidatingAdmissionPolicy that denies what it does not accept, in the whole cluster.
pub struct Validation {
    /// The name of the policy and of its binding.
    pub name: &'static str,
    /// The policy's spec, with everything that the API server would default.
    pub spec: Value,
}

impl Validation {
    /// Keeps the policy and its binding. Once they are in force, it deletes the ValidatingWebhookConfiguration of the
    /// same name that the first release stored. Nothing serves that, so it would refuse the writes that it covers.
    pub async fn keep(&self, setup: &WebhookSetup, inputs: &Inputs) -> Infallible {
        let statuses: [watch::Sender<SyncStatus>; 3] = Default::default();
        let keep = |kind, spec, status| {
            let object = ChartObject::new(kind, self.name, &setup.installation, &setup.endpoint);
            keep_in_sync(FixedSpec { object, spec }, inputs, status)
        };
        let delete_webhook = async {
            for status in &statuses[..2] {
                _ = status.subscribe().wait_for(|status| matches!(status, SyncStatus::Current(_))).await;
            }
            // An API server compiles new policies once a second.
            sleep(Installation::GRACE).await;
            keep("ValidatingWebhookConfiguration", None, &statuses[2]).await
        };
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        let tasks = [
            keep("ValidatingAdmissionPolicy", Some(self.spec.clone()), &statuses[0]).boxed_local(),
            keep("ValidatingAdmissionPolicyBinding", Some(binding), &statuses[1]).boxed_local(),
            delete_webhook.boxed_local(),
        ];
        select_all(tasks).await.0
    }
}

/// Gives an object this spec, or deletes it if there is none.
struct FixedSpec<'a> {
    object: ChartObject<'a>,
    spec: Option<Value>,
}

impl Singleton for FixedSpec<'_> {
    type Object = DynamicObject;
    const SOURCE: Source = Source::Registration;

    fn name(&self) -> (&'static str, &'static str) {
        (self.object.kind, self.object.name)
    }

    fn api(&self) -> Api<DynamicObject> {
        self.object.api()
    }

    async fn reconcile(&mut self, live: Option<&DynamicObject>, policy_set: &PolicySet) -> Result<Reconciled, Error> {
        let (kind, name) = self.name();
        let Some(spec) = &self.spec else {
            if live.is_none() {
                return Ok(Reconciled::InSync);
            }
            timed(self.api().delete(name, &DeleteParams::default())).await?;
            info!(kind, name, "deleted");
            return Ok(Reconciled::Written);
        };
        if let Some(pause) = self.object.pause_before_creating(live, policy_set).await? {
            return Ok(Reconciled::Later(pause));
        }
        let patch = match live {
            Some(live) if live.data["spec"] == *spec => return Ok(Reconciled::InSync),
            Some(live) => {
                let version = live.resource_version().unwrap_or_default();
                Patch::Json(json_patch::Patch(patch::put_if_at(&version, &["spec"], spec.clone())))
            }
            None => self.object.creation(json!({"spec": spec})),
        };
        self.object.patch(patch, &writer::own_params()).await?;
        info!(kind, name, "wrote");
        Ok(Reconciled::Written)
    }
}
