//! A manifest, checked and completed as the API server and the controllers would.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    kinds::{Described, Kinds},
    schema::{self, UnknownFields},
};
use crate::{
    k8s::{Object, Paths, ResourceName, drop_nulls, validation::is_dns_subdomain},
    policy::api::Invalid,
    workloads::{BudgetSpec, WorkloadKind, WorkloadManifest},
};

/// `serial` tells apart the objects that have no uid, or only a `generateName`.
pub fn to_object(mut manifest: Value, kinds: &Kinds, namespace: &str, serial: usize) -> Result<Object, Invalid> {
    drop_nulls(&mut manifest);
    let text = |field| match manifest.get(field) {
        Some(Value::String(text)) if !text.is_empty() => Ok(text),
        _ => Err(Invalid::new(field, "every Kubernetes object has one, and this document has none")),
    };
    let Described { kind, is_namespaced, schema } = kinds.describe(text("apiVersion")?, text("kind")?)?;
    let is_a_policy = kinds.policies.has_resource(&kind.resource);
    if let Some(schema) = schema.filter(|_| is_a_policy || manifest.get("spec").is_some()) {
        let is_stored = manifest.pointer("/metadata/creationTimestamp").is_some();
        let unknown = if is_a_policy || kinds.extra.iter().any(|it| it.resource == kind.resource) && !is_stored {
            UnknownFields::Refused
        } else {
            UnknownFields::Allowed
        };
        schema::check(&manifest["spec"], schema, "spec", unknown)?;
    }

    let mut metadata: ObjectMeta = read(manifest.get("metadata").unwrap_or(&json!({})), "metadata")?;
    let generated = metadata.generate_name.as_ref().map(|prefix| format!("{prefix}{serial}"));
    let name = metadata.name.take().filter(|name| !name.is_empty()).or(generated);
    let name = name.ok_or_else(|| Invalid::new("metadata.name", "it is required"))?;
    if is_a_policy && !is_dns_subdomain(&name) {
        return Err(Invalid::new("metadata.name", "use lowercase letters, digits, \"-\" and \".\""));
    }
    let own_namespace = metadata.namespace.take().filter(|own| !own.is_empty());
    metadata.namespace = is_namespaced.then(|| own_namespace.unwrap_or(namespace.into()));
    metadata.uid.get_or_insert_with(|| format!("unwritten-{serial}"));
    if kind.resource == ResourceName::NAMESPACES {
        metadata.labels.get_or_insert_default().insert("kubernetes.io/metadata.name".into(), name.clone());
    }
    manifest["metadata"] = json!(ObjectMeta { name: Some(name), ..metadata });

    if WorkloadKind::of(&kind.resource).is_some() {
        read::<WorkloadManifest>(&manifest, "")?;
        if manifest["status"].as_object().is_none_or(|status| status.is_empty()) {
            manifest["status"] = json!({"readyReplicas": manifest["spec"]["replicas"].as_u64().unwrap_or(1)});
        }
    } else if let Some(spec) = manifest.get("spec").filter(|_| kind.resource == ResourceName::BUDGETS) {
        read::<BudgetSpec>(spec, "spec")?;
    } else if kind.resource == ResourceName::NODES && manifest.get("spec").is_none() {
        manifest["spec"] = json!({});
    }
    Object::parse(&manifest.to_string(), &kind, &Arc::new(Paths::Whole)).map_err(|error| Invalid::new("spec", error))
}

fn read<T: DeserializeOwned>(value: &Value, field: &str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| Invalid::new(format!("{field}.{}", error.path()).trim_matches('.'), error.inner()))
}
