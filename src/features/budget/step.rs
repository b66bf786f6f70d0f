//! One write to a budget of ours, and the reasons for having none.

use std::sync::Arc;

use json_patch::PatchOperation;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use crate::{
    k8s::Object,
    policy::{PolicyId, PolicyMeta},
    workloads::Budget,
};

#[derive(Debug)]
pub struct Step {
    pub action: Action,
    pub policy: Option<PolicyId>,
    pub reason: String,
}

impl Step {
    pub(super) fn by(self, policy: &PolicyMeta) -> Self {
        Self { policy: Some(policy.id.clone()), ..self }
    }
}

#[derive(Debug)]
pub enum Action {
    Create(Box<PodDisruptionBudget>),
    Patch(Arc<Object>, Vec<PatchOperation>),
    Delete { budget: Arc<Object>, why: NoBudget },
}

/// Why a budget is not made, or has to go.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoBudget {
    #[error("the policy generates none")]
    NotGenerated,
    #[error("the workload has no selector, or its workloadRef is missing")]
    NoSelector,
    #[error("the workload has fewer than two replicas")]
    TooSmall,
    #[error("the workload has not been fully ready yet")]
    NeverReady,
    #[error("the workload has not been fully ready for its nonReadyTTL")]
    UnreadyTooLong,
    #[error("another controller's pods have the same labels; add one, or use selectPodsBy: ParentResourceHash")]
    Inseparable,
    #[error("it also selects another controller's pods")]
    SelectsStrangers,
    #[error("budget {0} covers the workload")]
    CoveredBy(String),
    #[error("the workload has another")]
    Spare,
    #[error("no policy asks for it")]
    Unwanted,
    #[error("its workload is gone")]
    Orphaned,
}

impl NoBudget {
    /// Whether the policy wants a budget and cannot work one out, which its status reports.
    pub fn is_unresolved(&self) -> bool {
        matches!(self, Self::NoSelector | Self::Inseparable)
    }
}

pub(super) fn delete(budget: &Budget, why: NoBudget) -> Step {
    Step {
        policy: budget.policy(),
        reason: format!("delete budget {}: {why}", budget.name()),
        action: Action::Delete { budget: budget.object.clone(), why },
    }
}
