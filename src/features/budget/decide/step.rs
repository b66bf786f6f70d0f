//! Describes one write to a budget, and the reasons why a workload gets no budget.

use std::sync::Arc;

use json_patch::PatchOperation;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use crate::{k8s::Object, policy::PolicyId, workloads::Budget};

pub struct Step {
    pub operation: Operation,
    pub policy: Option<PolicyId>,
    /// What the step does, such as "create budget web-trimtab", for the log and the policy's status.
    pub reason: String,
}

pub enum Operation {
    Create(Box<PodDisruptionBudget>),
    Patch(Arc<Object>, Vec<PatchOperation>),
    /// Patches a user's budget, and leaves no field manager behind that the user's next apply could conflict with.
    Repair(Arc<Object>, Vec<PatchOperation>),
    Delete {
        budget: Arc<Object>,
        why: NoBudget,
    },
}

/// Why a budget is not made, or has to go.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoBudget {
    #[error("the policy generates none")]
    NotGenerated,
    #[error("the workload has no selector, or its workloadRef is missing")]
    NoSelector,
    #[error("the workload has fewer than two replicas")]
    TooSmall,
    #[error("the workload has not been fully ready yet, or not since Trimtab started")]
    NeverReady,
    #[error("the workload has not been fully ready for its nonReadyTTL")]
    UnreadyTooLong,
    #[error("another controller's pods have the same labels; add one, or use selectPodsBy: ParentResourceHash")]
    Indistinguishable,
    #[error("it also selects another controller's pods")]
    SelectsForeignPods,
    #[error("budget {0} covers the workload")]
    CoveredBy(String),
    #[error("the workload is in a group, whose budget is that of {0}")]
    Shared(String),
    #[error("the workload has another")]
    Duplicate,
    #[error("no policy asks for it")]
    Unwanted,
    #[error("its workload is gone")]
    Orphaned,
}

impl NoBudget {
    /// Whether the policy wants a budget and cannot work one out, which its status reports.
    pub fn is_unresolved(&self) -> bool {
        matches!(self, Self::NoSelector | Self::Indistinguishable)
    }
}

pub fn delete(budget: &Budget, why: NoBudget) -> Step {
    Step {
        policy: budget.policy(),
        reason: format!("delete budget {}: {why}", budget.name()),
        operation: Operation::Delete { budget: budget.object.clone(), why },
    }
}
