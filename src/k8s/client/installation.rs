//! Distinguishes an uninstall of Trimtab from the ordinary deletion of one of its objects.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};
use kube::{Api, Client, api::ObjectMeta};

use super::{connect::timed, discovery::Crd, error::Error};
use crate::k8s::object::ResourceName;

/// What Trimtab found out at its start about how it is installed.
#[derive(Clone)]
pub struct Installation {
    pub client: Client,
    pub namespace: String,
    /// This is `None` if Trimtab does not run as a Deployment.
    pub deployment: Option<ObjectMeta>,
}

impl Installation {
    /// How long to wait after a deletion before checking for an uninstall, which takes a moment to reach everything.
    pub const GRACE: Duration = Duration::from_secs(3);

    /// Records whether Trimtab's Deployment exists. Only if it does can its later absence show an uninstall.
    pub async fn observe(client: Client, namespace: &str, deployment: &str) -> Result<Self, Error> {
        let deployments = Api::<Deployment>::namespaced(client.clone(), namespace);
        let found = match timed(deployments.get_metadata_opt(deployment)).await {
            Err(Error::Forbidden(_)) => None,
            found => found?,
        };
        Ok(Self { client, namespace: namespace.into(), deployment: found.map(|found| found.metadata) })
    }

    /// Returns the label and annotations by which Helm recognises an object of this release. Trimtab puts them on an
    /// object of the chart that it has to recreate.
    pub fn helm_metadata(&self) -> ObjectMeta {
        let ObjectMeta { mut labels, mut annotations, .. } = self.deployment.clone().unwrap_or_default();
        labels.iter_mut().for_each(|labels| labels.retain(|key, _| key == "app.kubernetes.io/managed-by"));
        annotations.iter_mut().for_each(|annotations| annotations.retain(|key, _| key.starts_with("meta.helm.sh/")));
        ObjectMeta { labels, annotations, ..Default::default() }
    }

    /// Counts the ready Pods of Trimtab's own Deployment, if there is one.
    pub async fn ready_replicas(&self) -> Result<Option<i32>, Error> {
        let Some(ObjectMeta { name: Some(name), .. }) = &self.deployment else { return Ok(None) };
        let deployment = timed(Api::<Deployment>::namespaced(self.client.clone(), &self.namespace).get(name)).await?;
        Ok(Some(deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0)))
    }

    /// Returns whether this CRD or Trimtab's own Deployment is gone or is being deleted.
    pub async fn is_being_removed(&self, crd: &ResourceName) -> Result<bool, Error> {
        Ok(Crd::read(&self.client, crd).await?.uid().is_none() || self.is_deployment_gone().await?)
    }

    /// Returns whether Trimtab's own Deployment is gone or is being deleted.
    pub async fn is_deployment_gone(&self) -> Result<bool, Error> {
        let Some(ObjectMeta { name: Some(name), .. }) = &self.deployment else {
            return Ok(false);
        };
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
        Ok(timed(deployments.get_metadata_opt(name)).await?.is_none_or(|it| it.metadata.deletion_timestamp.is_some()))
    }
}

/// Returns the uid of the Namespace `kube-public`. Kubernetes never lets that Namespace be deleted, so the
/// uid lasts as long as the cluster does.
pub async fn cluster_uid(client: &Client) -> anyhow::Result<Arc<str>> {
    let namespace = timed(Api::<Namespace>::all(client.clone()).get_metadata("kube-public")).await;
    Ok(namespace.context("cannot read the Namespace kube-public")?.metadata.uid.unwrap_or_default().into())
}
