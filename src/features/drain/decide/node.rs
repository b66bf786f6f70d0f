//! Tells whether a Node is being drained.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::k8s::{Object, items};

const KARPENTERS_TAINT: &str = "karpenter.sh/disrupted";
const AUTOSCALERS_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// An eviction here may come from a descheduler, which answers a refusal by evicting the next Pod.
    InService,
    Draining,
    /// The cluster autoscaler is draining the Node, and gives up after two minutes.
    ScalingDown,
}

impl NodeState {
    /// A Node that is not known counts as in service.
    pub fn of(node: Option<&Object>) -> Self {
        let (spec, IgnoredAny): (Value, _) = node.map(Object::spec_and_status).unwrap_or_default();
        let has_taint = |key: &str| items(&spec["taints"]).any(|taint| taint["key"] == key);
        if has_taint(AUTOSCALERS_TAINT) {
            Self::ScalingDown
        } else if has_taint(KARPENTERS_TAINT) || spec["unschedulable"] == true {
            Self::Draining
        } else {
            Self::InService
        }
    }

    pub fn is_draining(self) -> bool {
        self != Self::InService
    }
}
