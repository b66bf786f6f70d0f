//! Trimtab keeps a Kubernetes cluster's defaults true. `docs/architecture.md` is the map.

mod agent;
mod budget;
mod cli;
mod cluster;
mod control;
mod crds;
mod import;
mod metadata;
mod node;
mod placement;
mod plan;
mod policy;
mod repair;
mod report;
mod rulebook;
mod terminal;
mod webhook;

pub use cli::main;
