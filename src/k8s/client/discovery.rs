//! Asks the API server at which version it serves a resource.

use kube::{
    Client,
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
