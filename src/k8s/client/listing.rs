//! Reads the objects of a resource once.

use std::sync::Arc;

use kube::{Client, discovery::Scope};
use serde::de::Error as _;

use super::{
    discovery::{Discovered, discover},
    error::Error,
    raw::{Collection, Identity},
};
use crate::k8s::object::{Kind, Object, Paths, ResourceName};

/// Which objects to list, and which of their paths to keep.
pub struct Listing<'a> {
    pub resource: ResourceName,
    pub keep: Arc<Paths>,
    /// This is ignored for a cluster-scoped resource.
    pub namespace: Option<&'a str>,
    /// A label selector, in the syntax of `kubectl --selector`.
    pub labels: Option<&'a str>,
}

impl Listing<'_> {
    /// Returns a listing of all objects of the resource, cut down to these dotted paths.
    pub fn of(resource: impl Into<ResourceName>, paths: &[&str]) -> Self {
        Self { resource: resource.into(), keep: Arc::new(Paths::of(paths)), namespace: None, labels: None }
    }

    /// Calls `take` with each object. Returns false if the cluster does not serve the resource.
    pub async fn each(&self, client: &Client, mut take: impl FnMut(Object)) -> Result<bool, Error> {
        let Discovered::Served(kind, scope) = discover(client, &self.resource).await? else { return Ok(false) };
        let (kind, namespace) = (Arc::new(kind), self.namespace.filter(|_| scope == Scope::Namespaced));
        let collection = Collection {
            labels: self.labels.map(Into::into),
            ..Collection::of(client.clone(), &kind, namespace, &self.keep)
        };
        let parse = |json: &str| {
            let unreadable =
                |error| serde_json::Error::custom(format!("{}: {error}", Identity::of(json).id(&self.resource)));
            Object::parse(json, &kind, &self.keep).map(&mut take).map_err(unreadable)
        };
        collection.list(parse).await.map(|_| true)
    }
}

/// Returns the kind under which the cluster serves a resource.
pub async fn discover_kind(client: &Client, resource: &ResourceName) -> Result<Arc<Kind>, Error> {
    match discover(client, resource).await? {
        Discovered::Served(kind, _) => Ok(Arc::new(kind)),
        _ => Err(Error::NotFound(format!("the cluster has no {resource} that a policy could match"))),
    }
}
