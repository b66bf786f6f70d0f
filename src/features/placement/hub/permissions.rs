//! The ValidatingAdmissionPolicy that separates tenants. It checks that a user may bind a ManagedClusterSet, or move a
//! cluster into or out of one.
//!
//! OCM's webhooks ask for the same permissions, so on a hub with OCM the policy refuses nothing that they allow.

use serde_json::{Value, json};

use crate::{features::placement::api, policy::api::PLACEMENT_VALIDATION, webhook::Validation};

/// The Helm chart declares the same policy, so that it holds before Trimtab first runs.
pub fn validation() -> Validation {
    let set_of = |object| format!("{object}.metadata.?labels[?'{}'].orValue('')", api::SET_LABEL);
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [{
                "apiGroups": [api::GROUP],
                "apiVersions": ["*"],
                "operations": ["CREATE", "UPDATE"],
                "resources": ["managedclusters", "managedclustersetbindings"],
                "scope": "*",
            }],
        },
        "variables": [
            {"name": "isCluster", "expression": "request.resource.resource == 'managedclusters'"},
            {"name": "oldSet", "expression": format!("oldObject == null ? '' : {}", set_of("oldObject"))},
            {"name": "newSet", "expression": set_of("object")},
            {"name": "moves", "expression": "variables.isCluster && variables.oldSet != variables.newSet"},
        ],
        "validations": [
            // The scheduler finds the set by the binding's name, so that name must be the one that is checked.
            {
                "expression": "variables.isCluster || oldObject != null && object.?spec == oldObject.?spec \
                    || object.?spec.?clusterSet.orValue('') == object.metadata.name",
                "message": "a ManagedClusterSetBinding must have the name of its spec.clusterSet",
            },
            needs("bind", "object.metadata.name", "variables.isCluster || oldObject != null"),
            needs("join", "variables.oldSet", "!variables.moves || variables.oldSet == ''"),
            needs("join", "variables.newSet", "!variables.moves || variables.newSet == ''"),
        ],
    });
    Validation { name: PLACEMENT_VALIDATION, spec }
}

/// Returns a validation that the user may create this subresource of a set. `set` and `unless` are CEL expressions.
fn needs(subresource: &str, set: &str, unless: &str) -> Value {
    let sets = format!("authorizer.group('{}').resource('managedclustersets')", api::GROUP);
    json!({
        "expression": format!("{unless} || {sets}.subresource('{subresource}').name({set}).check('create').allowed()"),
        "messageExpression": format!(
            "request.userInfo.username + ' needs create on managedclustersets/{subresource} for the set ' + {set}"
        ),
        "reason": "Forbidden",
    })
}
