//! The ledger: a ConfigMap that lists the resources and keys which each policy has named. It outlives the
//! policy and tenants cannot edit it, so it is what allows Trimtab to remove something.

mod entries;
mod grace;
mod live;
mod pruning;
mod recovery;
pub mod storage;

pub use self::{
    entries::{Ledger, LedgerEntry},
    grace::GracePeriods,
    live::{CrdUids, LivePolicies},
    pruning::Pruner,
    recovery::recover,
    storage::{NAME, StoredLedger},
};
