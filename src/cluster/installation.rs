//! Tells an uninstall from an ordinary deletion.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Namespace},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PartialObjectMeta},
};

use super::{Error, ResourceName, timed};

/// The name of the MutatingWebhookConfiguration.
pub const CONFIGURATION: &str = "trimtab";

#[derive(Clone)]
pub struct Installation {
    client: Client,
    namespace: String,
    /// `None` where Trimtab does not run as a Deployment.
    deployment: Option<ObjectMeta>,
}

impl Installation {
    /// How long after a deletion to ask: an uninstall takes a moment to reach everything.
    pub const GRACE: Duration = Duration::from_secs(3);

    /// Notes whether the Deployment is there now, so that its absence means something later.
    pub async fn observe(client: Client, namespace: &str, deployment: &str) -> Result<Self, Error> {
        let found =
            match timed(Api::<Deployment>::namespaced(client.clone(), namespace).get_metadata_opt(deployment)).await {
                Err(Error::Forbidden(_)) => None,
                found => found?,
            };
        Ok(Self { client, namespace: namespace.into(), deployment: found.map(|found| found.metadata) })
    }

    pub fn has_a_deployment(&self) -> bool {
        self.deployment.is_some()
    }

    /// The marks by which Helm knows an object of this release, for one that Trimtab has to recreate.
    pub fn release_marks(&self) -> ObjectMeta {
        let ObjectMeta { mut labels, mut annotations, .. } = self.deployment.clone().unwrap_or_default();
        labels.iter_mut().for_each(|labels| labels.retain(|key, _| key == "app.kubernetes.io/managed-by"));
        annotations.iter_mut().for_each(|annotations| annotations.retain(|key, _| key.starts_with("meta.helm.sh/")));
        ObjectMeta { labels, annotations, ..Default::default() }
    }

    /// Whether this CRD or Trimtab's own Deployment is gone or going.
    pub async fn is_being_removed(&self, crd: &ResourceName) -> Result<bool, Error> {
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        if is_going(timed(crds.get_metadata_opt(crd.as_str())).await?) {
            return Ok(true);
        }
        let Some(ObjectMeta { name: Some(name), .. }) = &self.deployment else {
            return Ok(false);
        };
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
        Ok(is_going(timed(deployments.get_metadata_opt(name)).await?))
    }
}

pub async fn namespace_uid(client: &Client, name: &str) -> anyhow::Result<String> {
    let namespace = timed(Api::<Namespace>::all(client.clone()).get_metadata(name)).await;
    Ok(namespace.with_context(|| format!("cannot read the Namespace {name}"))?.metadata.uid.unwrap_or_default())
}

fn is_going<K>(object: Option<PartialObjectMeta<K>>) -> bool {
    object.is_none_or(|object| object.metadata.deletion_timestamp.is_some())
}
