//! Workloads, their Pods and the PodDisruptionBudgets over those Pods, for any feature that needs them.

mod budget;
mod eviction;
mod index;
mod pod;
mod workload;

pub use self::{
    budget::{
        BUDGET_PATHS, BUDGET_RECORD, Budget, BudgetRecord, BudgetSpec, CreatedBy, DEFAULTED, MADE_BY_PDB_CONTROLLER,
        MANAGED_BY,
    },
    eviction::{BudgetState, Controller, Drain, EVICTION_POD_PATHS, Evictions, Surges},
    index::Index,
    pod::{POD_PATHS, POD_TEMPLATE_PATHS, PodState, pod_spec},
    workload::{
        PARENT_HASH_LABEL, PodGroup, PodSource, UNKNOWN_VALUE, WORKLOAD_PATHS, Workload, WorkloadKind,
        WorkloadManifest, parent_hash, pods_of,
    },
};
