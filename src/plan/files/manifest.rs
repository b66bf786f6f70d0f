//! Turns a manifest into an object. It is validated and given the fields that the API server and the built-in
//! controllers would fill in.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::kinds::{KindInfo, Kinds, is_built_in};
use crate::{
    k8s::{Kind, Object, Paths, ResourceName, built_in, drop_nulls, validation::is_dns_subdomain},
    plan::request::PlanRequest,
    policy::{
        api::{Invalid, OWN_GROUP},
        schema::{self, UnknownFields},
    },
    terminal::enumerated,
    terminal::excerpt,
    workloads::{BudgetSpec, WorkloadKind, WorkloadManifest},
};

/// Validates and completes a manifest. `serial` is unique to it, and goes into a missing uid or a generated name.
pub fn to_object(mut manifest: Value, kinds: &Kinds, request: &PlanRequest, serial: usize) -> Result<Object, Invalid> {
    let group = manifest["apiVersion"].as_str().and_then(|it| it.split_once('/')).map_or("", |(group, _)| group);
    match is_built_in(group) {
        true => fill_null_strings(&mut manifest),
        false => manifest.get_mut("metadata").into_iter().for_each(fill_null_strings),
    }
    drop_nulls(&mut manifest);
    let text = |field| match manifest.get(field) {
        Some(Value::String(text)) if !text.is_empty() => Ok(text),
        _ => Err(Invalid::new(field, "every Kubernetes object has one, and this document has none")),
    };
    let (api_version, kind) = (text("apiVersion")?, text("kind")?);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let known = kinds.get(group, kind);
    if group == OWN_GROUP && known.is_none() {
        let policies = enumerated(request.no_policies.kinds().map(|kind| kind.name.to_string()), "and");
        return Err(Invalid::new("kind", format!("Trimtab has no {kind}; its policies are {policies}")));
    } else if group == OWN_GROUP && version != "v1" {
        return Err(Invalid::new("apiVersion", "write trimtab.dev/v1"));
    }
    if let Some((meant, _)) = built_in(kind).filter(|(meant, _)| is_built_in(group) && meant != kind) {
        return Err(Invalid::new("kind", format!("there is no kind {kind}; write {meant}")));
    } else if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        let kind = excerpt(kind, 100);
        return Err(Invalid::new("kind", format!("there is no kind {kind:?}; a kind has only letters and digits")));
    }
    let KindInfo { resource, is_namespaced, schema } = known.unwrap_or_else(|| KindInfo::guess(group, version, kind));
    let kind = Arc::new(Kind::new(resource, version, kind));
    let is_a_policy = request.no_policies.has_resource(&kind.resource);
    if let Some(schema) = schema.filter(|_| is_a_policy || manifest.get("spec").is_some()) {
        let is_stored = manifest.pointer("/metadata/creationTimestamp").is_some();
        let is_strict = is_a_policy || request.is_extra_kind(&kind.resource) && !is_stored;
        let unknown = if is_strict { UnknownFields::Refused } else { UnknownFields::Allowed };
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
    metadata.namespace = is_namespaced.then(|| own_namespace.or(request.namespace.clone()).unwrap_or("default".into()));
    metadata.uid.get_or_insert_with(|| format!("unwritten-{serial}"));
    if kind.resource == ResourceName::NAMESPACES {
        metadata.labels.get_or_insert_default().insert("kubernetes.io/metadata.name".into(), name.clone());
    }
    manifest["metadata"] = json!(ObjectMeta { name: Some(name), ..metadata });

    if WorkloadKind::of(&kind.resource).is_some() {
        read::<WorkloadManifest>(&manifest, "")?;
        // A workload that has no status yet is planned for as it will be once it is ready.
        if manifest["status"].as_object().is_none_or(|status| status.is_empty()) {
            manifest["status"] = json!({"readyReplicas": manifest["spec"]["replicas"].as_u64().unwrap_or(1)});
        }
    } else if let Some(spec) = manifest.get("spec").filter(|_| kind.resource == ResourceName::BUDGETS) {
        read::<BudgetSpec>(spec, "spec")?;
    } else if matches!(kind.resource.as_str(), ResourceName::NODES | ResourceName::PODS)
        && manifest.get("spec").is_none()
    {
        manifest["spec"] = json!({});
    }
    Object::parse(&manifest.to_string(), &kind, &Arc::new(Paths::Whole)).map_err(|error| Invalid::new("spec", error))
}

/// The API server reads `labels: {team: }` as an empty value, where it takes any other null for an absent field.
fn fill_null_strings(value: &mut Value) {
    match value {
        Value::Object(members) => {
            for (name, member) in members {
                let is_a_string_map = ["labels", "annotations", "matchLabels", "nodeSelector"].contains(&name.as_str());
                match member.as_object_mut().filter(|_| is_a_string_map) {
                    Some(strings) => strings.values_mut().filter(|it| it.is_null()).for_each(|it| *it = "".into()),
                    None => fill_null_strings(member),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(fill_null_strings),
        _ => {}
    }
}

/// Deserialises the value of `field`. An error names the path of the mistake within it.
fn read<T: DeserializeOwned>(value: &Value, field: &str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| Invalid::new(format!("{field}.{}", error.path()).trim_matches('.'), error.inner()))
}
