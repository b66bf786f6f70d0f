//! Decides which clusters a Placement selects and which pages list them. Nothing here has a client or a clock.

mod causes;
mod cel;
mod cluster;
mod conditions;
mod decision;
pub mod explain;
mod filter;
mod fleet;
mod order;
mod overlap;
mod page;
mod page_store;
mod replaced;
mod rules;
pub mod score;
mod select;
mod selector;
mod spread;
mod stages;
mod state;
mod taints;
mod trigger;
mod warnings;

pub use self::{
    cel::STACK_BYTES,
    cluster::{Cluster, Name},
    conditions::PlacementConditions,
    decision::{Decision, decide},
    fleet::{Fleet, FleetChange, HubMode, Set},
    order::{Step, next_step},
    page::Page,
    replaced::{Leaving, Replaced},
    rules::{Misconfiguration, PlacementRules, is_skipped},
    stages::Stages,
    state::CycleState,
    trigger::Trigger,
    warnings::Warning,
};
