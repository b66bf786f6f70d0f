//! Asks the API server at which version it serves a resource, and under which CRD.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    discovery::{self, verbs},
    error::DiscoveryError,
};

use super::{connect::timed, error::Error};
use crate::k8s::object::{Kind, ResourceName};

pub enum Discovered {
    Served(Kind, discovery::Scope),
    /// The resource is served, but does not support list, watch and patch.
    Unsupported,
    Absent,
}

/// Finds the resource at its group's preferred version, or else at the next that has it.
pub async fn discover(client: &Client, resource: &ResourceName) -> Result<Discovered, Error> {
    let group = timed(async {
        match discovery::group(client, resource.group()).await {
            Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(None),
            group => group.map(Some),
        }
    });
    let Some(group) = group.await? else { return Ok(Discovered::Absent) };
    let versions = group.preferred_version().into_iter().chain(group.versions());
    let mut served = versions.flat_map(|version| group.versioned_resources(version));
    let Some((api, capabilities)) = served.find(|(api, _)| api.plural == resource.plural()) else {
        return Ok(Discovered::Absent);
    };
    if ![verbs::LIST, verbs::WATCH, verbs::PATCH].iter().all(|verb| capabilities.supports_operation(verb)) {
        return Ok(Discovered::Unsupported);
    }
    Ok(Discovered::Served(Kind { resource: resource.clone(), api }, capabilities.scope))
}

/// What the cluster has as the CustomResourceDefinition of a resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Crd {
    /// The resource is built in, is aggregated, or does not exist.
    #[default]
    Missing,
    /// Kubernetes is deleting the resource's objects, which a watch cannot tell from ordinary deletions.
    Deleting,
    Present {
        uid: Arc<str>,
        created: Option<Timestamp>,
    },
}

impl Crd {
    pub async fn read(client: &Client, resource: &ResourceName) -> Result<Self, Error> {
        // The group of a CRD must have a dot.
        if !resource.group().contains('.') {
            return Ok(Self::Missing);
        }
        let crds = Api::<CustomResourceDefinition>::all(client.clone());
        Ok(match timed(crds.get_metadata_opt(resource.as_str())).await?.map(|crd| crd.metadata) {
            None => Self::Missing,
            Some(crd) if crd.deletion_timestamp.is_some() => Self::Deleting,
            Some(crd) => Self::Present {
                uid: crd.uid.unwrap_or_default().into(),
                created: crd.creation_timestamp.map(|it| it.0),
            },
        })
    }

    pub fn uid(&self) -> Option<&Arc<str>> {
        if let Self::Present { uid, .. } = self { Some(uid) } else { None }
    }
}
