//! What discovery would say of a kind, without a cluster to ask.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::{api::ApiResource, core::GroupVersionKind};
use serde_json::Value;

use crate::{
    cluster::{Kind, ResourceName},
    crds, placement,
    policy::Invalid,
};

const OWN_GROUP: &str = "trimtab.dev";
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

/// By group and kind.
pub struct Kinds(HashMap<(String, String), Definition>);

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

impl Default for Kinds {
    fn default() -> Self {
        let crds = crds::own().chain(placement::api::crds());
        let definitions = crds.map(|CustomResourceDefinition { mut spec, .. }| {
            let schema = spec.versions.pop().and_then(|it| it.schema?.open_api_v3_schema?.properties?.remove("spec"));
            let definition =
                Definition { plural: spec.names.plural, is_namespaced: spec.scope == "Namespaced", schema };
            ((spec.group, spec.names.kind), definition)
        });
        Self(definitions.collect())
    }
}

impl Kinds {
    /// Takes note of a manifest that is a CRD.
    pub fn learn(&mut self, manifest: &Value) {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).map(String::from);
        if manifest["kind"] == "CustomResourceDefinition"
            && let [Some(group), Some(kind), Some(plural)] =
                ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(text)
        {
            let is_namespaced = manifest["spec"]["scope"] != "Cluster";
            self.0.entry((group, kind)).or_insert(Definition { plural, is_namespaced, schema: None });
        }
    }

    pub fn describe(&self, api_version: &str, kind: &str) -> Result<Described<'_>, Invalid> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let definition = self.0.get(&(group.into(), kind.into()));
        if group == OWN_GROUP && definition.is_none() {
            return Err(Invalid::new(
                "kind",
                format!("Trimtab has no {kind}; its policies are MetadataPolicy, BudgetPolicy and NodePolicy"),
            ));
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
