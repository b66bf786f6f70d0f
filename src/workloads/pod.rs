//! Reads where a Pod runs, and whether it is ready.

use jiff::Timestamp;
use serde::Deserialize;

use crate::k8s::{Conditions, Object};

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
