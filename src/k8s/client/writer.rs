//! Reads and writes single objects. Each write is made under one of Trimtab's two field managers.

use std::{fmt::Debug, sync::Arc};

use json_patch::PatchOperation;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    access::{attributes, is_allowed},
    connect::timed,
    error::Error,
};
use crate::k8s::object::{
    CONTROLLER_MANAGER, Kind, Object, ObjectId, Paths, REPAIR_MANAGER, ResourceName, patch::put_if_at,
};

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
    let (result, verb, name) = match (&object.meta().name, &object.meta().resource_version) {
        (Some(name), Some(_)) => (timed(api.replace(name, &post_params(), object)).await, "update", &**name),
        _ => (timed(api.create(&post_params(), object)).await, "create", ""),
    };
    let url = api.resource_url();
    let group = url.strip_prefix("/apis/").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    let resource = ResourceName::new(url.rsplit('/').next().unwrap_or_default(), group);
    let id = ObjectId::new(resource, api.namespace().unwrap_or_default(), name);
    check_forbidden(&api.clone().into_client(), result, || attributes(verb, &id)).await
}

/// Creates an object that has nothing but metadata, and returns it as it was stored.
pub async fn create_bare(client: &Client, kind: &Arc<Kind>, id: &ObjectId, metadata: Value) -> Result<Object, Error> {
    let manifest = json!({"apiVersion": kind.api.api_version, "kind": kind.api.kind, "metadata": metadata});
    let request = collection(kind, id).create(&post_params(), manifest.to_string().into());
    let result = send(client, request, kind, &Arc::default()).await;
    check_forbidden(client, result, || ResourceAttributes { name: None, ..attributes("create", id) }).await
}

/// Patches the object, and returns the new version's metadata.
pub async fn patch(
    client: &Client,
    object: &Object,
    operations: Vec<PatchOperation>,
    params: &PatchParams,
) -> Result<Object, Error> {
    patch_keeping(client, object, operations, params, &Arc::default()).await
}

/// Patches the object, and returns these paths of the new version.
pub(super) async fn patch_keeping(
    client: &Client,
    object: &Object,
    operations: Vec<PatchOperation>,
    params: &PatchParams,
    keep: &Arc<Paths>,
) -> Result<Object, Error> {
    let Object { kind, id, .. } = object;
    let request = if keep.is_only_metadata() { Request::patch_metadata } else { Request::patch };
    let call = |operations, params: &PatchParams| {
        let patch = Patch::<()>::Json(json_patch::Patch(operations));
        let request = request(&collection(kind, id), &id.name, params, &patch);
        // The API server's own error is kept apart from a timeout, because its status is still needed.
        timed(async move { Ok(client.request_text(request.map_err(kube::Error::BuildRequest)?).await) })
    };
    let result = match call(operations.clone(), params).await? {
        // A webhook's denial with a code from 500 up looks like a failure of the storage. It is a denial if a dry run
        // that changes nothing succeeds, and a dry run of this patch fails in the same way again.
        Err(kube::Error::Api(status)) if status.code >= 500 && status.details.is_none() => {
            let dry_run = params.clone().dry_run();
            let is_denial = matches!(call(Vec::new(), &dry_run).await, Ok(Ok(_)))
                && matches!(call(operations, &dry_run).await, Ok(Err(kube::Error::Api(again))) if again.code == status.code);
            Err(if is_denial { Error::Refused(status.message) } else { Error::from(&*status) })
        }
        answer => answer.map_err(Error::from).and_then(|json| parse(&json, kind, keep)),
    };
    check_forbidden(client, result, || attributes("patch", id)).await
}

/// Replaces the object's status, unless its resourceVersion has changed. Returns the new version's metadata.
pub async fn put_status(client: &Client, object: &Object, status: Value) -> Result<Object, Error> {
    let Object { kind, id, resource_version, .. } = object;
    let patch = Patch::<()>::Json(json_patch::Patch(put_if_at(resource_version, &["status"], status)));
    let request = collection(kind, id).patch_subresource("status", &id.name, &own_params(), &patch);
    let result = send(client, request, kind, &Arc::default()).await;
    let of_status = || ResourceAttributes { subresource: Some("status".into()), ..attributes("patch", id) };
    check_forbidden(client, result, of_status).await
}

/// Deletes the object, unless its uid or its resourceVersion has changed.
pub async fn delete(client: &Client, object: &Object) -> Result<(), Error> {
    let Object { kind, id, uid, resource_version, .. } = object;
    let same = Preconditions { uid: Some(uid.to_string()), resource_version: Some(resource_version.to_string()) };
    let request = collection(kind, id).delete(&id.name, &DeleteParams::default().preconditions(same));
    let result = timed(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await;
    check_forbidden(client, result.map(drop), || attributes("delete", id)).await
}

/// Reads one object from the API server, bypassing the cache.
pub async fn fetch(client: &Client, kind: &Arc<Kind>, id: &ObjectId, keep: &Arc<Paths>) -> Result<Object, Error> {
    send(client, collection(kind, id).get(&id.name, &Default::default()), kind, keep).await
}

pub(super) fn collection(kind: &Kind, id: &ObjectId) -> Request {
    Request::new(DynamicObject::url_path(&kind.api, Some(&*id.namespace).filter(|namespace| !namespace.is_empty())))
}

async fn send(
    client: &Client,
    request: Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>,
    kind: &Arc<Kind>,
    keep: &Arc<Paths>,
) -> Result<Object, Error> {
    let json = timed(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
    parse(&json, kind, keep)
}

fn parse(json: &str, kind: &Arc<Kind>, keep: &Arc<Paths>) -> Result<Object, Error> {
    Object::parse(json, kind, keep).map_err(|error| Error::Unavailable(format!("cannot read the answer: {error}")))
}

/// Admission plugins, such as the one for quotas, answer 403 exactly as the authorizer does. If the authorizer allows
/// the request, then admission has refused it.
pub(super) async fn check_forbidden<T>(
    client: &Client,
    result: Result<T, Error>,
    request: impl FnOnce() -> ResourceAttributes,
) -> Result<T, Error> {
    let Err(Error::Forbidden(message)) = result else { return result };
    match is_allowed(client, request()).await {
        Ok(true) => Err(Error::Refused(message)),
        Ok(false) | Err(_) => Err(Error::Forbidden(message)),
    }
}
