//! Reads a resource once, a page at a time, so that no more than a page is in memory as text.

use std::sync::Arc;

use kube::{
    Client, Resource,
    api::{DynamicObject, ListMeta, ListParams},
    core::Request,
    discovery::Scope,
};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::{
    connect::timed,
    discovery::{Discovered, discover},
    error::Error,
    throttle::WhenPaused,
    watching::PAGE,
};
use crate::k8s::object::{Kind, Manifest, Object, Paths, ResourceName};

/// Which objects to list, and which of their paths to keep.
pub struct Listing<'a> {
    pub resource: ResourceName,
    pub keep: Arc<Paths>,
    /// This is ignored for a cluster-scoped resource.
    pub namespace: Option<&'a str>,
    /// A label selector, in the syntax of `kubectl --selector`.
    pub labels: Option<&'a str>,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<Manifest<'a>>>,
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
        let collection = Request::new(DynamicObject::url_path(&kind.api, namespace));
        let list = if self.keep.is_only_metadata() { Request::list_metadata } else { Request::list };
        let mut params = ListParams { label_selector: self.labels.map(Into::into), ..Default::default() }.limit(PAGE);
        loop {
            let request = list(&collection, &params).map_err(kube::Error::BuildRequest)?;
            let text = fetch(client, request).await?;
            let unreadable = |error| Error::Unavailable(format!("cannot read the list of {}: {error}", self.resource));
            let page: Page = serde_json::from_str(&text).map_err(unreadable)?;
            for manifest in page.items.iter().flatten() {
                take(Object::compact(manifest, &kind, &self.keep).map_err(unreadable)?);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(true);
            }
        }
    }
}

/// The API server sends each object as a chunk of its own. Reading them in a task keeps the work beside the connection's,
/// where the main thread would have to be woken for each.
async fn fetch(client: &Client, request: axum::http::Request<Vec<u8>>) -> Result<String, Error> {
    let client = client.clone();
    let fetch = WhenPaused::current().during(async move { timed(client.request_text(request)).await });
    AbortOnDropHandle::new(tokio::spawn(fetch)).await.map_err(|died| Error::Unavailable(died.to_string()))?
}

/// Returns the kind under which the cluster serves a resource.
pub async fn discover_kind(client: &Client, resource: &ResourceName) -> Result<Arc<Kind>, Error> {
    match discover(client, resource).await? {
        Discovered::Served(kind, _) => Ok(Arc::new(kind)),
        _ => Err(Error::NotFound(format!("the cluster has no {resource} that a policy could match"))),
    }
}
