//! Tells an uninstall from an ordinary deletion.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Namespace},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PartialObjectMeta},
};

use super::{connect::timed, error::Error};
use crate::k8s::object::ResourceName;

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
        let deployments = Api::<Deployment>::namespaced(client.clone(), namespace);
        let found = match timed(deployments.get_metadata_opt(deployment)).await {
            Err(Error::Forbidden(_)) => None,
            found => found?,
        };
        Ok(Self { client, namespace: namespace.into(), deployment: found.map(|found| found.metadata) })
    }

    /// This is an installation that has no Deployment, so only its CRDs can show an uninstall.
    #[cfg(test)]
    pub fn without_a_deployment(client: Client) -> Self {
        Self { client, namespace: String::new(), deployment: None }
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

/// Returns the uid of the Namespace `kube-public`. Kubernetes never lets that Namespace be deleted, so the
/// uid lasts as long as the cluster does.
pub async fn cluster_uid(client: &Client) -> anyhow::Result<Arc<str>> {
    let namespace = timed(Api::<Namespace>::all(client.clone()).get_metadata("kube-public")).await;
    Ok(namespace.context("cannot read the Namespace kube-public")?.metadata.uid.unwrap_or_default().into())
}

fn is_going<K>(object: Option<PartialObjectMeta<K>>) -> bool {
    object.is_none_or(|object| object.metadata.deletion_timestamp.is_some())
}
