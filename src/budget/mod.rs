//! BudgetPolicy: a PodDisruptionBudget for every workload that needs one, and defaults for users' own.
//!
//! `index` holds the cluster. `decide` picks the next `step` from a `context`, through `separate` and
//! `desired`. `admit` is for users' budgets.

mod admit;
mod allowance;
mod api;
mod context;
mod decide;
mod desired;
mod existing;
mod history;
mod index;
pub mod parent_hash;
mod rules;
mod separate;
mod step;
mod terms;
mod workload;

pub use admit::{Admitted, FieldChange, admit, defaulted_by};
pub use allowance::Allowance;
pub use api::{BudgetMatch, BudgetPolicy, BudgetPolicySpec, SelectPodsBy};
pub use context::Context;
pub use decide::{Decision, decide};
pub use existing::{Budget, Spec as BudgetSpec, is_ours};
pub use history::History;
pub use index::Index;
pub use rules::{EVIDENCE, Rules, add_needs};
pub use step::{Action, Step};
pub use terms::parse_ttl;
pub use workload::{Manifest as WorkloadManifest, PATHS as WORKLOAD_PATHS, Workload, WorkloadKind};

#[cfg(test)]
mod tests;
