//! `trimtab run`: what a feature is, the order in which the parts start, and the work that only the leader does.

mod admin;
mod crds;
mod feature;
mod gauges;
mod handover;
mod leader;
mod ledger;
mod manager;
mod policy_tracker;
mod report;
mod run;
mod state;
mod statuses;
#[cfg(test)]
mod tests;

pub use self::{
    feature::{Feature, Features},
    manager::{Manager, Task},
    run::{Settings, run},
};
