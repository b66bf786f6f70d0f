//! Tests Trimtab among the things that a real cluster has: validators, other mutators, Services, quotas and backups.

mod bounds;
mod budget;
mod door;
mod ledger;
mod queue;
