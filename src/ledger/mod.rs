//! The ledger: a ConfigMap that lists the resources and keys which each policy has named. It outlives the
//! policy and tenants cannot edit it, so it is what allows Trimtab to remove something.

mod deleted_policies;
mod entries;
mod pruning;
pub mod storage;

pub use self::{
    deleted_policies::DeletedPolicies,
    entries::{Ledger, LedgerEntry},
    pruning::Pruner,
};
