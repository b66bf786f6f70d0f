//! What runs in the background: controllers with their work queues, retries and expectations, and leader
//! election.

mod concurrency;
mod contention;
mod fair_queue;
mod inputs;
mod lease;
mod queue;
mod reconciler;
mod runner;
mod singleton;
#[cfg(test)]
mod tests;
mod writes;

pub use self::{
    contention::Contention,
    inputs::{IdleAt, InputVersion, Inputs, changed},
    lease::{LEASE, LeaderElector, Leadership},
    reconciler::{Reconciler, Reconciliation, WriteResult, instant_of},
    runner::Controller,
    singleton::{Reconciled, Singleton, SyncStatus, keep_in_sync},
    writes::Expectation,
};
