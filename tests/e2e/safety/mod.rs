//! Tests Trimtab among the things that a real cluster has: validators, other mutators, Services, quotas and backups.

mod bounds;
mod disruptions;
mod door;
mod ledger;
mod queue;
mod taints;
mod undo;
mod writes;
