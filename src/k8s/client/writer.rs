//! Reads and writes single objects. Each write is made under one of Trimtab's two field managers.

use std::{fmt::Debug, sync::Arc};

use json_patch::PatchOperation;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{connect::timed, error::Error};
use crate::k8s::object::{CONTROLLER_MANAGER, Kind, Object, ObjectId, Paths, REPAIR_MANAGER, patch::put_if_at};

/// Returns the parameters for a patch of an object or a status that Trimtab owns.
pub fn own_params() -> PatchParams {
    PatchParams { field_manager: Some(CONTROLLER_MANAGER.into()), ..Default::default() }
}

/// Returns the parameters for a patch of an object that belongs to someone else.
pub fn repair_params() -> PatchParams {
    PatchParams { field_manager: Some(REPAIR_MANAGER.into()), ..Default::default() }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(CONTROLLER_MANAGER.into()), ..Default::default() }
}

/// Replaces one of Trimtab's own objects if it has a resourceVersion, and otherwise creates it.
pub async fn store<K>(api: &Api<K>, object: &K) -> Result<K, Error>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    match (&object.meta().name, &object.meta().resource_version) {
        (Some(name), Some(_)) => timed(api.replace(name, &post_params(), object)).await,
        _ => timed(api.create(&post_params(), object)).await,
    }
}

/// Creates an object that has nothing but metadata, and returns it as it was stored.
pub async fn create_bare(client: &Client, kind: &Arc<Kind>, id: &ObjectId, metadata: Value) -> Result<Object, Error> {
    let manifest = json!({"apiVersion": kind.api.api_version, "kind": kind.api.kind, "metadata": metadata});
    send(client, collection(kind, id).create(&post_params(), manifest.to_string().into()), kind, &Arc::default()).await
}

/// Patches the object, and returns the new version's metadata.
pub async fn patch(
    client: &Client,
    object: &Object,
    operations: Vec<PatchOperation>,
    params: &PatchParams,
) -> Result<Object, Error> {
    let Object { kind, id, .. } = object;
    let patch = Patch::<()>::Json(json_patch::Patch(operations));
    send(client, collection(kind, id).patch_metadata(&id.name, params, &patch), kind, &Arc::default()).await
}

/// Replaces the object's status, unless its resourceVersion has changed. Returns the new version's metadata.
pub async fn put_status(client: &Client, object: &Object, status: Value) -> Result<Object, Error> {
    let Object { kind, id, resource_version, .. } = object;
    let patch = Patch::<()>::Json(json_patch::Patch(put_if_at(resource_version, &["status"], status)));
    let request = collection(kind, id).patch_subresource("status", &id.name, &own_params(), &patch);
    send(client, request, kind, &Arc::default()).await
}

/// Deletes the object, unless its uid or its resourceVersion has changed.
pub async fn delete(client: &Client, object: &Object) -> Result<(), Error> {
    let Object { kind, id, uid, resource_version, .. } = object;
    let same = Preconditions { uid: Some(uid.to_string()), resource_version: Some(resource_version.to_string()) };
    let request = collection(kind, id).delete(&id.name, &DeleteParams::default().preconditions(same));
    timed(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await.map(drop)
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
