//! Finds a kind's resource, scope and schema without API discovery, from the known CRDs or else by guessing.

use std::collections::HashMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::{api::ApiResource, core::GroupVersionKind};
use serde_json::Value;

use crate::k8s::ResourceName;

/// The built-in kinds that are cluster-scoped, apart from those whose names begin with `Cluster`.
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

/// The kinds whose CRDs are known, by group and kind.
pub struct Kinds<'a>(HashMap<(String, String), KindInfo<'a>>);

#[derive(Clone)]
pub struct KindInfo<'a> {
    pub resource: ResourceName,
    pub is_namespaced: bool,
    /// The schema of the spec. Only the kinds that Trimtab defines have one.
    pub schema: Option<&'a JSONSchemaProps>,
}

impl<'a> Kinds<'a> {
    pub fn new(crds: &'a [CustomResourceDefinition]) -> Self {
        let kinds = crds.iter().map(|CustomResourceDefinition { spec, .. }| {
            let root = spec.versions.last().and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref());
            let schema = root.and_then(|root| root.properties.as_ref()?.get("spec"));
            let resource = ResourceName::new(&spec.names.plural, &spec.group);
            let info = KindInfo { resource, is_namespaced: spec.scope == "Namespaced", schema };
            ((spec.group.clone(), spec.names.kind.clone()), info)
        });
        Self(kinds.collect())
    }

    /// If the manifest is a CRD, this adds the kind that it defines, unless that kind is known already.
    pub fn add_if_crd(&mut self, manifest: &Value) {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).map(String::from);
        if manifest["kind"] == "CustomResourceDefinition"
            && let [Some(group), Some(kind), Some(plural)] =
                ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(text)
        {
            let resource = ResourceName::new(&plural, &group);
            let is_namespaced = manifest["spec"]["scope"] != "Cluster";
            self.0.entry((group, kind)).or_insert(KindInfo { resource, is_namespaced, schema: None });
        }
    }

    pub fn get(&self, group: &str, kind: &str) -> Option<KindInfo<'a>> {
        self.0.get(&(group.into(), kind.into())).cloned()
    }
}

impl KindInfo<'_> {
    /// Guesses the resource and the scope of a kind that has no known CRD from its name.
    pub fn guess(group: &str, version: &str, kind: &str) -> Self {
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural;
        let is_cluster_scoped =
            is_built_in(group) && CLUSTER_SCOPED.contains(&kind) || kind.starts_with("Cluster") && kind != "Cluster";
        Self { resource: ResourceName::new(&plural, group), is_namespaced: !is_cluster_scoped, schema: None }
    }
}

pub fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}
