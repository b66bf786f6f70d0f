//! Trimtab sets labels, annotations and disruption budgets on Kubernetes objects, and puts them back when they
//! drift. `docs/architecture.md` explains how these modules fit together.

mod agent;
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
