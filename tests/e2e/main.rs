//! The end-to-end tests, which run the real binary against a real control plane.

#[allow(dead_code, reason = "the demo shares this module, and each uses a part of it")]
#[path = "../plane/mod.rs"]
mod plane;

mod agent;
mod budget;
mod busy;
mod commands;
mod control_plane;
mod drain;
mod explain;
mod fetch;
mod fixture;
mod kubeconfigs;
mod metadata;
mod node;
mod placement;
mod plan;
mod pod;
mod production;
mod real_nodes;
mod report;
mod safety;
mod spellings;
mod upgrade;
mod webhook;
