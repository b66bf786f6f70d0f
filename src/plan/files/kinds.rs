//! What discovery would say of a kind, without a cluster to ask.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::{api::ApiResource, core::GroupVersionKind};
use serde_json::Value;

use crate::{
    k8s::{Kind, ResourceName},
    plan::request::PlanRequest,
    policy::{
        Policies,
        api::{Invalid, OWN_GROUP},
    },
};

/// Kubernetes' own that are in no namespace, besides those whose names say so.
const CLUSTER_SCOPED: &[&str] = &[
    "APIService",
    "CSIDriver",
    "CSINode",
    "CertificateSigningRequest",
    "CustomResourceDefinition",
    "DeviceClass",
    "DeviceTaintRule",
    "FlowSchema",
    "IPAddress",
    "IngressClass",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "ResourceSlice",
    "RuntimeClass",
    "ServiceCIDR",
    "StorageClass",
    "StorageVersion",
    "StorageVersionMigration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
    "VolumeAttributesClass",
];

pub struct Kinds {
    /// The key is the group and the kind.
    definitions: HashMap<(String, String), Definition>,
    pub policies: Policies,
    pub extra: Vec<Kind>,
}

struct Definition {
    plural: String,
    is_namespaced: bool,
    /// Of the spec, for the kinds that Trimtab defines.
    schema: Option<JSONSchemaProps>,
}

pub struct Described<'a> {
    pub kind: Arc<Kind>,
    pub is_namespaced: bool,
    pub schema: Option<&'a JSONSchemaProps>,
}

impl Kinds {
    pub fn new(request: &PlanRequest) -> Self {
        let definitions = request.crds.iter().cloned().map(|CustomResourceDefinition { mut spec, .. }| {
            let schema = spec.versions.pop().and_then(|it| it.schema?.open_api_v3_schema?.properties?.remove("spec"));
            let definition =
                Definition { plural: spec.names.plural, is_namespaced: spec.scope == "Namespaced", schema };
            ((spec.group, spec.names.kind), definition)
        });
        Self { definitions: definitions.collect(), policies: request.no_policies.clone(), extra: request.extra_kinds() }
    }

    /// Takes note of a manifest that is a CRD.
    pub fn learn(&mut self, manifest: &Value) {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).map(String::from);
        if manifest["kind"] == "CustomResourceDefinition"
            && let [Some(group), Some(kind), Some(plural)] =
                ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(text)
        {
            let is_namespaced = manifest["spec"]["scope"] != "Cluster";
            self.definitions.entry((group, kind)).or_insert(Definition { plural, is_namespaced, schema: None });
        }
    }

    pub fn describe(&self, api_version: &str, kind: &str) -> Result<Described<'_>, Invalid> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let definition = self.definitions.get(&(group.into(), kind.into()));
        if group == OWN_GROUP && definition.is_none() {
            let known = enumerated(self.policies.kinds().map(|kind| &*kind.name), "and");
            return Err(Invalid::new("kind", format!("Trimtab has no {kind}; its policies are {known}")));
        } else if group == OWN_GROUP && version != "v1" {
            return Err(Invalid::new("apiVersion", "write trimtab.dev/v1"));
        }
        let guessed_plural = || ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural;
        let plural = definition.map_or_else(guessed_plural, |definition| definition.plural.clone());
        let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
        let seems_namespaced =
            !(is_built_in && CLUSTER_SCOPED.contains(&kind) || kind.starts_with("Cluster") && kind != "Cluster");
        Ok(Described {
            kind: Arc::new(Kind::new(ResourceName::new(&plural, group), version, kind)),
            is_namespaced: definition.map_or(seems_namespaced, |definition| definition.is_namespaced),
            schema: definition.and_then(|definition| definition.schema.as_ref()),
        })
    }
}

/// Joins words as in "a, b or c".
pub fn enumerated<'a>(words: impl Iterator<Item = &'a str>, conjunction: &str) -> String {
    match Vec::from_iter(words).as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} {conjunction} {last}", others.join(", ")),
        words => words.concat(),
    }
}
