//! Trimtab sets labels, annotations and disruption budgets on Kubernetes objects, and puts them back when they
//! drift. `docs/architecture.md` explains how these modules fit together.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports, reason = "only the agent uses some things"))]

#[cfg(target_os = "linux")]
mod agent;
mod agent_config;
mod app;
mod cli;
mod controller;
mod features;
mod import;
mod k8s;
mod keys;
mod ledger;
mod leftovers;
mod metrics;
mod plan;
mod policy;
mod policy_set;
mod report;
mod terminal;
#[cfg(test)]
mod testing;
mod tls;
mod webhook;
mod workloads;

pub use cli::main;
