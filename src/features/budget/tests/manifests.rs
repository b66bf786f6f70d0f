//! Builds manifests for the tests, as Kubernetes' controllers would create them.

use serde_json::{Value, json};

use crate::testing::{controlled_by, with};

fn manifest(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "shop", "uid": format!("{kind}/{name}")});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

pub fn name(manifest: &Value) -> &str {
    manifest["metadata"]["name"].as_str().unwrap()
}

/// Returns a workload with three ready replicas, which it selects by all of their labels.
pub fn workload(kind: &str, name: &str, labels: Value) -> Value {
    let spec =
        json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let api_version = if kind == "Rollout" { "argoproj.io/v1alpha1" } else { "apps/v1" };
    with(manifest(api_version, kind, name), json!({"spec": spec, "status": {"readyReplicas": 3}}))
}

pub fn web() -> Value {
    workload("Deployment", "web", json!({"app": "web"}))
}

pub fn replica_set(name: &str, owner: Option<&Value>) -> Value {
    with(manifest("apps/v1", "ReplicaSet", name), json!({"metadata": {"ownerReferences": owner.map(controlled_by)}}))
}

pub fn job() -> Value {
    manifest("batch/v1", "Job", "migrate")
}

pub fn pod(name: &str, labels: Value, owner: Option<&Value>) -> Value {
    let metadata = json!({"labels": labels, "ownerReferences": owner.map(controlled_by)});
    with(manifest("v1", "Pod", name), json!({"metadata": metadata}))
}

pub fn budget(name: &str, spec: Value) -> Value {
    with(manifest("policy/v1", "PodDisruptionBudget", name), json!({"spec": spec}))
}

/// Returns the budget that pdb-controller would create for the workload.
pub fn legacy_budget(workload: &Value) -> Value {
    let owner = with(controlled_by(workload)[0].clone(), json!({"controller": null}));
    let spec = json!({"maxUnavailable": 1, "selector": workload["spec"]["selector"]});
    let metadata = json!({"labels": {"heritage": "pdb-controller"}, "ownerReferences": [owner]});
    with(budget(&format!("{}-pdb-controller", name(workload)), spec), json!({"metadata": metadata}))
}

pub fn annotated(manifest: Value, name: &str, value: &str) -> Value {
    with(manifest, json!({"metadata": {"annotations": {name: value}}}))
}
