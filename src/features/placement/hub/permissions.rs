//! The validating webhook that separates tenants. It checks that a user may bind a ManagedClusterSet, or move a
//! cluster into or out of one.
//!
//! This is the only webhook that denies requests, and it fails closed.

use futures::future::BoxFuture;
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{Instrument, debug_span};

use crate::{
    features::placement::api::{self, ManagedClusterSetBindingSpec},
    k8s::{Strings, timed},
    metrics::ReviewOutcome,
    webhook::Validator,
};

/// Returns an entry of the ValidatingWebhookConfiguration, without its `clientConfig`. The API server calls it only
/// for writes for which the CEL `expression` is true, so all others pass even while Trimtab is down.
fn webhook(permission: &str, resource: &str, expression: &str) -> Value {
    json!({
        "name": format!("{permission}.placement.trimtab.dev"),
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "matchPolicy": "Equivalent",
        "namespaceSelector": {},
        "objectSelector": {},
        "matchConditions": [{"name": "names-another-set", "expression": expression}],
        "rules": [{
            "apiGroups": [api::GROUP],
            "apiVersions": ["*"],
            "operations": ["CREATE", "UPDATE"],
            "resources": [resource],
            "scope": "*",
        }],
    })
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    resource: Resource,
    user_info: UserInfo,
    object: Manifest,
    old_object: Option<Manifest>,
}

#[derive(Deserialize)]
struct Resource {
    resource: String,
}

#[derive(Deserialize)]
struct Manifest {
    metadata: Metadata,
    spec: Option<ManagedClusterSetBindingSpec>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
    labels: Option<Strings>,
}

/// The HTTP status code and the message with which a request is denied.
type Denial = (u16, String);

impl Request {
    /// Returns the subresources of ManagedClusterSets on which the user needs `create`, each with the set's name.
    fn required_permissions(&self) -> Result<Vec<(&'static str, &str)>, Denial> {
        match self.resource.resource.as_str() {
            "managedclustersetbindings" => {
                let set = self.object.spec.as_ref().map_or("", |spec| &spec.cluster_set);
                // The scheduler finds the set by the binding's name, so that name must be the one that is checked.
                if self.object.metadata.name.as_deref() != Some(set) {
                    return Err((400, "a ManagedClusterSetBinding must have the name of its spec.clusterSet".into()));
                }
                Ok(Vec::from_iter(self.old_object.is_none().then_some(("bind", set))))
            }
            "managedclusters" => {
                let [old, new] = [self.old_object.as_ref(), Some(&self.object)]
                    .map(|it| it?.metadata.labels.as_ref()?.get(api::SET_LABEL).filter(|set| !set.is_empty()));
                Ok([old, new].into_iter().flatten().filter(|_| old != new).map(|set| ("join", set.as_str())).collect())
            }
            other => Err((400, format!("this webhook does not judge {other}"))),
        }
    }
}

/// Answers admission reviews by asking the API server, with SubjectAccessReviews, what the user may do.
pub struct PermissionChecker(pub Client);

impl Validator for PermissionChecker {
    fn configuration_name(&self) -> &'static str {
        "trimtab-placement"
    }

    fn path(&self) -> &'static str {
        "/validate"
    }

    /// The Helm chart has the same entries.
    fn webhooks(&self) -> Vec<Value> {
        let set_of = |object| format!("{object}.metadata.?labels[?'{}'].orValue('')", api::SET_LABEL);
        let changes_set = format!("{} != (oldObject == null ? '' : {})", set_of("object"), set_of("oldObject"));
        vec![
            webhook("bind", "managedclustersetbindings", "oldObject == null || object.?spec != oldObject.?spec"),
            webhook("join", "managedclusters", &changes_set),
        ]
    }

    fn validate<'a>(&'a self, body: &'a [u8]) -> BoxFuture<'a, serde_json::Result<(ReviewOutcome, String)>> {
        Box::pin(async move {
            let Review { request } = serde_json::from_slice(body)?;
            let name = request.object.metadata.name.as_deref().unwrap_or_default();
            let span = debug_span!("review", object = format!("{}/{name}", request.resource.resource));
            let denial = self.authorize(&request).instrument(span).await.err();
            let outcome = if denial.is_some() { ReviewOutcome::Denied } else { ReviewOutcome::Unchanged };
            let mut response = json!({"uid": request.uid, "allowed": denial.is_none()});
            if let Some((code, message)) = denial {
                response["status"] = json!({"code": code, "message": message});
            }
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            Ok((outcome, review.to_string()))
        })
    }
}

impl PermissionChecker {
    async fn authorize(&self, request: &Request) -> Result<(), Denial> {
        let username = request.user_info.username.as_deref().unwrap_or_default();
        for (subresource, set) in request.required_permissions()? {
            let UserInfo { username: user, uid, groups, extra } = request.user_info.clone();
            let attributes = ResourceAttributes {
                group: Some(api::GROUP.into()),
                resource: Some("managedclustersets".into()),
                subresource: Some(subresource.into()),
                name: Some(set.into()),
                verb: Some("create".into()),
                ..Default::default()
            };
            let resource_attributes = Some(attributes);
            let spec = SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
            let review = SubjectAccessReview { spec, ..Default::default() };
            let answer = (timed(Api::all(self.0.clone()).create(&PostParams::default(), &review)).await)
                .map_err(|error| (500, format!("cannot check the permissions of {username:?}: {error}")))?;
            if !answer.status.is_some_and(|status| status.allowed) {
                let message =
                    format!("{username:?} needs create on managedclustersets/{subresource} for the set {set:?}");
                return Err((403, message));
            }
        }
        Ok(())
    }
}
