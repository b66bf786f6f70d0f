//! Does what Kubernetes' controllers would do once the objects in the files are applied.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    k8s::{Object, ResourceName},
    workloads::{WorkloadKind, pod_spec},
};

/// This takes the place of each random or hashed part of a name.
const GENERATED: &str = "xxxxx";

/// Gives each workload that has no `replicas` the `minReplicas` of its HorizontalPodAutoscaler. `namespace` is that of
/// the manifests which name none.
pub fn autoscale(manifests: &mut [&mut Value], namespace: &str) {
    let id = |manifest: &Value, kind: &Value, name: &Value| {
        format!("{}/{kind}/{name}", manifest["metadata"]["namespace"].as_str().unwrap_or(namespace))
    };
    let autoscalers = manifests.iter().filter(|it| it["kind"] == "HorizontalPodAutoscaler").filter_map(|it| {
        let target = &it["spec"]["scaleTargetRef"];
        Some((id(it, &target["kind"], &target["name"]), it["spec"]["minReplicas"].as_u64()?))
    });
    let least = HashMap::<_, _>::from_iter(autoscalers);
    for manifest in manifests.iter_mut().filter(|it| it["spec"].is_object() && it["spec"]["replicas"].is_null()) {
        if let Some(replicas) = least.get(&id(manifest, &manifest["kind"], &manifest["metadata"]["name"])) {
            manifest["spec"]["replicas"] = json!(replicas);
        }
    }
}

/// Returns the manifest of one ReplicaSet, Job or Pod that a controller would create for this object.
pub fn child_of(parent: &Object) -> Option<Value> {
    let (name, manifest) = (&*parent.id.name, parent.fields::<Value>().ok()?);
    let (spec, resource) = (&manifest["spec"], parent.id.resource.as_str());
    let generated = format!("{name}-{GENERATED}");
    let child = |api_version: &str, kind: &str, name: &str, template: &Value, labels: Value, spec: Value| {
        let mut child = json!({"metadata": {"labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"]}});
        let owners = [parent.controller_reference()];
        let metadata =
            json!({"name": name, "namespace": parent.id.namespace, "labels": labels, "ownerReferences": owners});
        json_patch::merge(
            &mut child,
            &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
        );
        child
    };
    let pod = |name: &str, labels| Some(child("v1", "Pod", name, &spec["template"], labels, pod_spec(parent)?));
    let label = WorkloadKind::of(&parent.id.resource).map_or("", WorkloadKind::identifying_label);
    match resource {
        ResourceName::DEPLOYMENTS | ResourceName::ROLLOUTS if spec["template"].is_object() => {
            let mut spec = json!({"selector": spec["selector"], "template": spec["template"]});
            let hash = json!({label: GENERATED});
            json_patch::merge(
                &mut spec,
                &json!({"selector": {"matchLabels": hash}, "template": {"metadata": {"labels": hash}}}),
            );
            Some(child("apps/v1", "ReplicaSet", &generated, &spec["template"], hash, spec.clone()))
        }
        ResourceName::CRON_JOBS => {
            let template = &spec["jobTemplate"];
            template["spec"]
                .is_object()
                .then(|| child("batch/v1", "Job", &generated, template, json!({}), template["spec"].clone()))
        }
        ResourceName::STATEFUL_SETS => pod(&format!("{name}-0"), json!({label: format!("{name:.61}-0")})),
        ResourceName::JOBS => pod(&generated, json!({"job-name": name, "batch.kubernetes.io/job-name": name})),
        ResourceName::REPLICA_SETS | ResourceName::DAEMON_SETS => pod(&generated, json!({})),
        _ => None,
    }
}
