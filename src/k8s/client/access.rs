//! Asks the API server's authorizer what Trimtab may do.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, Client, api::PostParams};

use super::{connect::timed, error::Error};
use crate::k8s::object::ObjectId;

/// Describes a request to the authorizer. An empty namespace or name stands for all of them.
pub fn attributes(verb: &str, id: &ObjectId) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(id.resource.group().into()),
        resource: Some(id.resource.plural().into()),
        namespace: Some(id.namespace.to_string()),
        name: Some(id.name.to_string()),
        ..Default::default()
    }
}

pub async fn is_allowed(client: &Client, request: ResourceAttributes) -> Result<bool, Error> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(request);
    let answer = timed(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
