//! Sends writes as dry runs, to see what validators and other people's webhooks would make of them.

use std::sync::Arc;

use json_patch::PatchOperation;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use kube::{
    Client,
    api::{DeleteParams, PostParams},
};
use serde_json::Value;

use super::{
    access::attributes,
    connect::timed,
    error::Error,
    writer::{check_forbidden, collection, fetch, patch_keeping, repair_params},
};
use crate::k8s::object::{CONTROLLER_MANAGER, Object, Paths, ResourceName};

/// Tries a patch. It fails as the real one would.
pub async fn patch(client: &Client, object: &Object, operations: Vec<PatchOperation>) -> Result<(), Error> {
    patch_keeping(client, object, operations, &repair_params().dry_run(), &Arc::default()).await.map(drop)
}

/// Tries a patch of an object's metadata, and returns true if some webhook would then change what the object runs.
pub async fn restarts_pods(client: &Client, object: &Object, operations: Vec<PatchOperation>) -> Result<bool, Error> {
    let keep = Arc::new(Paths::of(what_runs(object)));
    let after = patch_keeping(client, object, operations, &repair_params().dry_run(), &keep).await?;
    // A Deployment's generation also rises with its annotations, and before Kubernetes 1.33 a Pod has none.
    if !runs_pods(object) || after.generation == object.generation && object.generation > 0 {
        return Ok(false);
    }
    let before = fetch(client, &object.kind, &object.id, &keep).await?;
    if before.generation != object.generation {
        return Err(Error::Stale(format!("{} has changed", object.id)));
    }
    Ok(before.fields::<Value>().ok() != after.fields::<Value>().ok())
}

/// Whether a change to the object can restart Pods.
pub fn runs_pods(object: &Object) -> bool {
    !what_runs(object).is_empty()
}

fn what_runs(object: &Object) -> &'static [&'static str] {
    match (object.id.resource.as_str(), object.id.resource.group()) {
        (ResourceName::PODS, _) => &["spec.containers", "spec.initContainers"],
        (ResourceName::DEPLOYMENTS | ResourceName::STATEFUL_SETS | ResourceName::DAEMON_SETS, _) => &["spec.template"],
        // An operator may restart Pods for any change to the spec of its custom resource.
        (_, group) if group.contains('.') && !group.ends_with(".k8s.io") => &["spec"],
        _ => &[],
    }
}

/// Tries to create an object from this manifest.
pub async fn create(client: &Client, object: &Object, manifest: &str) -> Result<(), Error> {
    let params = PostParams { dry_run: true, field_manager: Some(CONTROLLER_MANAGER.into()) };
    let request = collection(&object.kind, &object.id).create(&params, manifest.into());
    let result = timed(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await;
    let asked = || ResourceAttributes { name: None, ..attributes("create", &object.id) };
    check_forbidden(client, result.map(drop), asked).await
}

/// Tries to delete the object.
pub async fn delete(client: &Client, object: &Object) -> Result<(), Error> {
    let request = collection(&object.kind, &object.id).delete(&object.id.name, &DeleteParams::default().dry_run());
    let result = timed(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await;
    check_forbidden(client, result.map(drop), || attributes("delete", &object.id)).await
}
