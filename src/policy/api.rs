//! The fields that every policy kind has. Doc comments here are what `kubectl explain` shows.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceColumnDefinition, CustomResourceDefinition, JSON,
    },
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use super::hold::Cause;
pub use crate::k8s::RECORD;
use crate::k8s::{LabelSelector, Object};

/// This is the API group of the kinds that Trimtab itself defines.
pub const OWN_GROUP: &str = "trimtab.dev";
/// The name of the ValidatingAdmissionPolicy that keeps a placement hub's tenants apart.
pub const PLACEMENT_VALIDATION: &str = "trimtab-placement";
/// The annotation that holds the values which repairs have replaced. No policy may set it, and no template sees it.
pub const REPLACED: &str = "trimtab.dev/replaced";
/// On a policy, this annotation holds the generation that may exceed `maxChanges`.
pub const APPROVE: &str = "trimtab.dev/approve";

/// A field that is skipped like this gets no default in the CRD. The API server would add a default to every policy,
/// and after a rollback they would all have a field that the release does not know.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Which objects the policy applies to.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    /// Selects by the labels of the object's Namespace; a Namespace by its own. By default it matches
    /// all. It has no effect on other cluster-scoped objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Selects by the object's labels. By default it matches all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// An RFC 3339 time. Objects created before it are left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub created_after: Option<String>,
    /// Whether repairs also cover the system namespaces: kube-system, kube-node-lease, Trimtab's
    /// own, and those in --system-namespaces. The webhook is not called for them.
    #[serde(default)]
    pub include_system_namespaces: bool,
    /// Matches only this share of the objects, chosen by namespace and name. A Pod goes with its
    /// workload, and raising the share only adds objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub percent: Option<i32>,
    /// If true, the annotation trimtab.dev/ignore on a Namespace or a workload also exempts what is
    /// in it. By default it is true for a PodPolicy, and false for the other kinds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherit_ignore: Option<bool>,
    #[serde(flatten)]
    pub filter: FilterSpec,
}

/// The policy leaves alone the objects that meet all of these fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exclude {
    /// Selects by the labels of the object's Namespace; a Namespace by its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Selects by the object's labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    #[serde(flatten)]
    pub filter: FilterSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilterSpec {
    /// Globs for the object's name. A Pod also goes by its workload's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 254)))]
    pub names: Vec<String>,
    /// Globs for the name of the object's Namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 254)))]
    pub namespaces: Vec<String>,
    /// Kinds of the object's controller, as Kind or Kind.group, or None for no controller. A Pod
    /// also counts as its Deployment's, Rollout's or CronJob's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(min = 1, max = 64),
        inner(length(max = 317), regex(pattern = r"^[A-Z][A-Za-z0-9]*([.][-a-z0-9]+)*$"))
    )]
    pub owner_kinds: Vec<String>,
    /// An expression in the templates' language, without braces, such as object.spec.replicas > 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4000))]
    pub condition: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Controls {
    /// If two policies want the same key or workload, the one with the higher priority wins. With equal
    /// priorities, the name that sorts first wins.
    #[serde(default)]
    pub priority: i32,
    /// The policy changes nothing, and other policies act as if it did not exist. Its status counts
    /// what it would change.
    #[serde(default)]
    pub dry_run: bool,
    /// The policy changes nothing. What it already owns stays, and only a policy of higher rank can
    /// take that over.
    #[serde(default)]
    pub suspend: bool,
    /// The policy takes ownership of what another tool left, such as a key that already has the
    /// wanted value.
    #[serde(default)]
    pub adopt: bool,
    /// If false, the webhook does nothing for this policy, and repairs do all of its work. A
    /// validator then never refuses someone else's write because of it. By default it is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission: Option<bool>,
    /// The policy makes changes even if they take a Pod out of a Service, restart a workload, or evict
    /// Pods from many Nodes at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_disruption: bool,
    /// A new generation that would change more objects than this changes nothing until the policy
    /// is annotated with trimtab.dev/approve and that generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_changes: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Keep,
    Withdraw,
    Restore,
}

impl DeletionPolicy {
    pub fn withdraws(self) -> bool {
        self != Self::Keep
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Default,
    Enforce,
}

/// What Trimtab has made of the policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the policy that this status describes.
    pub observed_generation: i64,
    /// Ready: the policy is in force at admission. Stalled: a person must act.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Objects that the policy matches.
    pub matched: i64,
    /// Objects that are yet to be changed, or would be but for dryRun or suspend.
    pub pending: i64,
    /// Objects for which something that the policy asks for cannot be worked out or applied.
    pub unresolved: i64,
    /// Objects on which another policy wins something that this one asks for.
    pub overridden: i64,
    /// Objects on which another controller keeps reverting a change, so that Trimtab backs off.
    pub contested: i64,
    /// Objects on which a change that the policy wants is held back.
    #[serde(skip_serializing_if = "is_default")]
    pub held: i64,
    /// Why changes are held back, and the way out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<HoldStatus>,
    /// The keys that the webhook does not add, because a repair of them was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// The last generation that was approved, or was found to be within maxChanges.
    #[serde(skip_serializing_if = "is_default")]
    pub approved_generation: i64,
    /// A few of the objects behind each count.
    pub examples: Examples,
    /// Resources that the policy names and the cluster does not have.
    pub missing_resources: Vec<String>,
}

impl PolicyStatus {
    /// Reads the status that is stored on a policy.
    pub fn of(policy: &Object) -> Self {
        let (IgnoredAny, status) = policy.spec_and_status();
        status
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    /// Whether the status describes this generation, and says that it is ready.
    pub fn is_ready_at(&self, generation: i64) -> bool {
        self.observed_generation == generation && self.ready().is_some_and(|ready| ready.status == "True")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Examples {
    /// Some of the matched objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matched: Vec<Example>,
    /// Some of the pending objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Example>,
    /// Some of the unresolved objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unresolved: Vec<Example>,
    /// Some of the overridden objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overridden: Vec<Example>,
    /// Some of the contested objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contested: Vec<Example>,
}

/// The changes that are held back for one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HoldStatus {
    /// Why the changes are held back, such as Service, Refused or Approval.
    #[schemars(with = "String")]
    pub cause: Cause,
    /// How many objects have such a change.
    pub objects: i64,
    /// A few of those objects.
    pub examples: Vec<Example>,
    /// What ends the hold.
    pub way_out: String,
}

/// A key that a validator refuses on one resource in one namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// The resource, as plural[.group].
    pub resource: String,
    /// The namespace, or * for all of them. It is empty for a cluster-scoped resource.
    pub namespace: String,
    /// The key, such as `label team`, or * for all of them.
    pub key: String,
    /// The generation of the policy under which the key was last refused.
    pub generation: i64,
    /// No repair is being refused any more, and the webhook adds the key again from this time on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

/// One object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Example {
    /// The object, as resource/namespace/name.
    pub object: String,
    /// What is the matter with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// A field of a manifest that cannot be accepted, and the reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, cause: impl ToString) -> Self {
        Self { field: field.into(), cause: cause.to_string() }
    }
}

/// Returns the CRD of a policy kind, with the printer columns that all kinds share added after its own.
pub fn crd<K: CustomResourceExt>() -> CustomResourceDefinition {
    let columns = [
        ("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status", None),
        ("Reason", "string", ".status.conditions[?(@.type==\"Ready\")].reason", None),
        ("Matched", "integer", ".status.matched", None),
        ("Pending", "integer", ".status.pending", None),
        ("Held", "integer", ".status.held", None),
        ("Unresolved", "integer", ".status.unresolved", None),
        ("Age", "date", ".metadata.creationTimestamp", None),
        ("Priority", "integer", ".spec.priority", Some(1)),
        ("Message", "string", ".status.conditions[?(@.type==\"Ready\")].message", Some(1)),
    ];
    let mut crd = K::crd();
    for version in &mut crd.spec.versions {
        version.additional_printer_columns.get_or_insert_default().extend(columns.map(
            |(name, type_, path, priority)| CustomResourceColumnDefinition {
                name: name.into(),
                type_: type_.into(),
                json_path: path.into(),
                priority,
                ..Default::default()
            },
        ));
        // Helm and Flux take an object with no status for ready, and would not wait to see whether it is invalid.
        let schema = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
        if let Some(status) = schema.and_then(|schema| schema.properties.as_mut()?.get_mut("status")) {
            status.default = Some(JSON(json!({"observedGeneration": -1})));
        }
    }
    crd
}
