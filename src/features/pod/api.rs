//! The PodPolicy resource. Doc comments here are what `kubectl explain` shows.

use std::sync::LazyLock;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::api::{Exclude, Match, PolicyStatus};

/// The defaults, and the Pods that get them.
#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "PodPolicy",
    category = "trimtab",
    status = "PolicyStatus",
    doc = "Defaults that Trimtab adds to a Pod as it is created, unless Kubernetes would then refuse the Pod."
)]
#[serde(default, rename_all = "camelCase")]
pub struct PodPolicySpec {
    /// Which Pods the policy applies to. It cannot include the system namespaces. A Pod that an
    /// operator controls is matched only if ownerKinds names the operator's kind.
    pub r#match: Match,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Exclude>,
    /// Defaults for the Pod's spec, under Kubernetes' own names. A text may be a Jinja template.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "pod_schema")]
    pub pod: Value,
    /// Defaults for containers and init containers. Of two entries, the earlier wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "containers_schema")]
    pub containers: Vec<Value>,
    /// Registries and repositories to replace in images. The first entry that matches applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub images: Vec<ImageRule>,
    /// If two policies want the same field, the one with the higher priority wins. With equal
    /// priorities, the name that sorts first wins.
    pub priority: i32,
    /// The policy changes nothing, and other policies act as if it did not exist. Its status counts
    /// the Pods that it matches.
    pub dry_run: bool,
    /// The policy changes nothing.
    pub suspend: bool,
    /// A new generation for which more running Pods than this are pending changes nothing until
    /// the policy is annotated with trimtab.dev/approve and that generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_changes: Option<i64>,
}

/// One replacement.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageRule {
    /// A registry, with any number of whole path segments, such as docker.io or ghcr.io/example.
    /// * stands for any registry.
    pub from: String,
    /// What takes its place, such as mirror.example.com/hub. It may be a template.
    pub to: String,
}

fn pod_schema(_: &mut SchemaGenerator) -> Schema {
    schema("pod")
}

fn containers_schema(_: &mut SchemaGenerator) -> Schema {
    schema("containers")
}

fn schema(field: &str) -> Schema {
    static SCHEMAS: LazyLock<Value> =
        LazyLock::new(|| serde_saphyr::from_str(include_str!("schema.yaml")).unwrap_or_default());
    SCHEMAS[field].clone().try_into().unwrap_or_default()
}
