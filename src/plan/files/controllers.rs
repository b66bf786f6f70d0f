//! Does what Kubernetes' controllers would do once the objects in the files are applied.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    k8s::{Object, ResourceName},
    workloads::{WorkloadKind, pod_spec},
};

/// This takes the place of each random or hashed part of a name.
const GENERATED: &str = "xxxxx";

/// The `minReplicas` of the HorizontalPodAutoscalers, by their targets.
pub struct Autoscalers<'a> {
    /// This is the namespace of the manifests that name none.
    namespace: &'a str,
    least: HashMap<String, u64>,
}

impl<'a> Autoscalers<'a> {
    pub fn new(namespace: &'a str) -> Self {
        Self { namespace, least: HashMap::new() }
    }

    pub fn add_if_autoscaler(&mut self, manifest: &Value) {
        let (target, least) = (&manifest["spec"]["scaleTargetRef"], manifest["spec"]["minReplicas"].as_u64());
        if let Some(least) = least.filter(|_| manifest["kind"] == "HorizontalPodAutoscaler") {
            self.least.insert(self.id(manifest, &target["kind"], &target["name"]), least);
        }
    }

    /// Gives a workload that has no `replicas` the `minReplicas` of its autoscaler.
    pub fn scale(&self, manifest: &mut Value) {
        if manifest["spec"].is_object()
            && manifest["spec"]["replicas"].is_null()
            && let Some(replicas) = self.least.get(&self.id(manifest, &manifest["kind"], &manifest["metadata"]["name"]))
        {
            manifest["spec"]["replicas"] = json!(replicas);
        }
    }

    fn id(&self, manifest: &Value, kind: &Value, name: &Value) -> String {
        format!("{}/{kind}/{name}", manifest["metadata"]["namespace"].as_str().unwrap_or(self.namespace))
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
