//! Decides which clusters a Placement selects and which pages list them. Nothing here has a client or a clock.

mod cel;
mod cluster;
mod conditions;
mod decision;
pub mod explain;
mod filter;
mod fleet;
mod order;
mod page;
mod page_store;
mod rules;
pub mod score;
mod selector;
mod stages;
mod state;
mod taints;

pub use self::{
    cel::STACK_BYTES,
    cluster::{Cluster, Name},
    conditions::PlacementConditions,
    decision::{Decision, decide},
    fleet::{Fleet, FleetChange, HubMode, Set},
    order::{Step, next_step},
    page::Page,
    rules::{Misconfiguration, PlacementRules, is_skipped},
    stages::{Stages, Trigger},
    state::CycleState,
};
