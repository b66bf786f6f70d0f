//! Works out for `trimtab plan` what `run` would do to some objects, by making the same decisions as `run`.
//!
//! `files` or `live` reads a [`PlanInput`]. Each feature's [`Planner`] then writes to a [`Simulation`] until
//! nothing changes, and describes how the end differs from the start. `live` only reads, and `verify` makes
//! only dry runs.

mod entry;
mod files;
mod input;
mod json_text;
mod kind_and_name;
mod live;
mod planner;
mod progress;
mod render;
mod request;
mod result;
mod simulation;
#[cfg(test)]
mod tests;
mod verify;

pub use self::{
    entry::{Action, Change, Entry, Note, Topic},
    input::PlanInput,
    json_text::JsonText,
    kind_and_name::KindAndName,
    planner::{PlanSection, Planner, SectionCounts, Verbosity},
    progress::with_progress,
    request::PlanRequest,
    result::Plan,
    simulation::Simulation,
};
