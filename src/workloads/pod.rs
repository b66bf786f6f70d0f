//! Reads where a Pod runs and whether it is ready, and what a workload's Pods are created with.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::k8s::{Conditions, Object, items};

/// The fields that [`PodState::of`] reads.
pub const POD_PATHS: &[&str] = &["spec.nodeName", "status.phase", "status.conditions.type=Ready"];

pub struct PodState {
    pub node: Option<String>,
    pub is_pending: bool,
    pub has_finished: bool,
    /// This is `None` unless the Pod is ready.
    pub ready_since: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(flatten)]
    conditions: Conditions,
}

impl PodState {
    pub fn of(pod: &Object) -> Self {
        let (Spec { node_name }, Status { phase, conditions }) = pod.spec_and_status();
        let ready = conditions.get("Ready").filter(|ready| ready.status == "True");
        Self {
            node: node_name,
            is_pending: phase == "Pending",
            has_finished: matches!(&*phase, "Succeeded" | "Failed"),
            ready_since: ready.map(|ready| ready.since.unwrap_or_default()),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some() && !self.has_finished
    }
}

/// The fields of a workload that [`pod_spec`] reads.
pub const POD_TEMPLATE_PATHS: &[&str] = &["spec.template", "spec.volumeClaimTemplates"];

/// Returns the spec with which a workload's controller creates Pods, or `None` if the workload has no template.
pub fn pod_spec(workload: &Object) -> Option<Value> {
    let (mut spec, IgnoredAny): (Value, _) = workload.spec_and_status();
    let mut pod = spec.pointer_mut("/template/spec").filter(|it| it.is_object())?.take();
    let claims = items(&spec["volumeClaimTemplates"]).map(|claim| &claim["metadata"]["name"]);
    let mut volumes =
        Vec::from_iter(claims.map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}})));
    if !volumes.is_empty() {
        volumes.extend(items(&pod["volumes"]).cloned());
        pod["volumes"] = volumes.into();
    }
    Some(pod)
}
