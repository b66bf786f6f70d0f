//! The MetadataPolicy resource. Doc comments here are what `kubectl explain` shows.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    k8s::Strings,
    policy::api::{Controls, DeletionPolicy, Exclude, Match, Mode, PolicyStatus},
};

/// The labels and annotations to keep, and the objects to keep them on.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "MetadataPolicy",
    category = "trimtab",
    status = "PolicyStatus",
    doc = "Labels and annotations that Trimtab sets as objects are written, and keeps true afterwards.",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode")
)]
#[serde(rename_all = "camelCase")]
pub struct MetadataPolicySpec {
    /// Which objects the policy applies to.
    pub r#match: MetadataMatch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Exclude>,
    /// Default leaves a key alone once someone else gives it a value; Enforce overwrites it.
    #[serde(default)]
    pub mode: Mode,
    /// Labels to set. A value is a literal, or a Jinja template that sees `object`, `namespace`,
    /// `cluster`, `user` and, for a Pod, `workload`, `cronJob` and `node`.
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub labels: Strings,
    /// Annotations to set, with values as for labels.
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub annotations: Strings,
    /// Labels to copy from related objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_labels: Option<Sources>,
    /// Annotations to copy from related objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_annotations: Option<Sources>,
    /// Keys that the policy has stopped setting, and that are to stay on the objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orphan: Option<Orphan>,
    /// When the policy is deleted, Keep leaves its keys and Withdraw removes them. Restore also
    /// brings back the values that the policy replaced, whenever it gives up a key.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    #[serde(flatten)]
    pub controls: Controls,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MetadataMatch {
    /// Resources as plural[.group], such as pods or deployments.apps. One that the cluster does
    /// not have yet is taken up when it arrives.
    #[schemars(length(min = 1, max = 128), inner(length(max = 253)))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.all(r, r.matches('^[a-z0-9-]+([.][a-z0-9-]+)*$'))",
        "message": "write each resource as lowercase plural[.group], such as pods or deployments.apps",
    }]))]
    pub resources: Vec<String>,
    #[serde(flatten)]
    pub scope: Match,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Orphan {
    /// The names of labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub labels: Vec<String>,
    /// The names of annotations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub annotations: Vec<String>,
}

/// Each list has globs for keys. One that starts with ! excludes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sources {
    /// The keys to copy from a Pod's workload. They win over those of the other two.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 320)))]
    pub workload: Vec<String>,
    /// The keys to copy from the object's Namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 320)))]
    pub namespace: Vec<String>,
    /// The keys to copy from a Pod's Node, once the Pod is bound.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 320)))]
    pub node: Vec<String>,
}
