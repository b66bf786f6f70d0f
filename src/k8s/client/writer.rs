//! Reads and writes single objects. Each write is made under one of Trimtab's two field managers.

use std::{fmt::Debug, sync::Arc};

use json_patch::PatchOperation;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{connect::timed, error::Error};
use crate::k8s::object::{CONTROLLER_MANAGER, Kind, Object, ObjectId, Paths, REPAIR_MANAGER};

#[derive(Clone)]
pub struct Writer {
    client: Client,
    manager: &'static str,
    dry_run: bool,
}

impl Writer {
    /// Returns a writer for changes to objects that belong to someone else.
    pub fn for_repairs(client: Client) -> Self {
        Self { client, manager: REPAIR_MANAGER, dry_run: false }
    }

    /// Returns a writer for the objects and statuses that Trimtab owns.
    pub fn for_own_objects(client: Client) -> Self {
        Self { client, manager: CONTROLLER_MANAGER, dry_run: false }
    }

    /// Returns a writer whose writes the API server checks but does not store.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub fn post_params(&self) -> PostParams {
        PostParams { dry_run: self.dry_run, field_manager: Some(self.manager.into()) }
    }

    pub fn patch_params(&self) -> PatchParams {
        PatchParams { dry_run: self.dry_run, field_manager: Some(self.manager.into()), ..Default::default() }
    }

    pub async fn create<K>(&self, namespace: &str, object: &K) -> Result<K, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned,
    {
        timed(Api::namespaced(self.client.clone(), namespace).create(&self.post_params(), object)).await
    }

    /// Creates an object that has nothing but metadata, and returns it as it was stored.
    pub async fn create_bare(&self, kind: &Arc<Kind>, id: &ObjectId, metadata: Value) -> Result<Object, Error> {
        let manifest = json!({"apiVersion": kind.api.api_version, "kind": kind.api.kind, "metadata": metadata});
        let request = collection(kind, id).create(&self.post_params(), manifest.to_string().into());
        send(&self.client, request, kind, &Arc::default()).await
    }

    /// Replaces the object if it has a resourceVersion, and otherwise creates it.
    pub async fn store<K>(&self, api: &Api<K>, object: &K) -> Result<(), Error>
    where
        K: Resource + Clone + Debug + Serialize + DeserializeOwned,
    {
        match (&object.meta().name, &object.meta().resource_version) {
            (Some(name), Some(_)) => timed(api.replace(name, &self.post_params(), object)).await.map(drop),
            _ => timed(api.create(&self.post_params(), object)).await.map(drop),
        }
    }

    /// Patches the object, and returns the new version's metadata.
    pub async fn patch(&self, object: &Object, operations: Vec<PatchOperation>) -> Result<Object, Error> {
        let Object { kind, id, .. } = object;
        let patch = Patch::<()>::Json(json_patch::Patch(operations));
        let request = collection(kind, id).patch_metadata(&id.name, &self.patch_params(), &patch);
        send(&self.client, request, kind, &Arc::default()).await
    }

    /// Patches the object's `status` subresource, and returns the new version's metadata.
    pub async fn patch_status(&self, object: &Object, operations: Vec<PatchOperation>) -> Result<Object, Error> {
        let Object { kind, id, .. } = object;
        let patch = Patch::<()>::Json(json_patch::Patch(operations));
        let request = collection(kind, id).patch_subresource("status", &id.name, &self.patch_params(), &patch);
        send(&self.client, request, kind, &Arc::default()).await
    }

    /// Deletes the object, unless its uid or its resourceVersion has changed.
    pub async fn delete(&self, object: &Object) -> Result<(), Error> {
        let same = Preconditions {
            uid: Some(object.uid.to_string()),
            resource_version: Some(object.resource_version.to_string()),
        };
        let params = DeleteParams { dry_run: self.dry_run, ..Default::default() }.preconditions(same);
        let request = collection(&object.kind, &object.id).delete(&object.id.name, &params);
        timed(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await.map(drop)
    }
}

/// Reads one object from the API server, bypassing the cache.
pub async fn fetch(client: &Client, kind: &Arc<Kind>, id: &ObjectId, keep: &Arc<Paths>) -> Result<Object, Error> {
    send(client, collection(kind, id).get(&id.name, &Default::default()), kind, keep).await
}

fn collection(kind: &Kind, id: &ObjectId) -> Request {
    Request::new(DynamicObject::url_path(&kind.api, Some(&*id.namespace).filter(|namespace| !namespace.is_empty())))
}

async fn send(
    client: &Client,
    request: Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>,
    kind: &Arc<Kind>,
    keep: &Arc<Paths>,
) -> Result<Object, Error> {
    let json = timed(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
    Object::parse(&json, kind, keep).map_err(|error| Error::Unavailable(format!("cannot read the answer: {error}")))
}
