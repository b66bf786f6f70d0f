//! Tests of the decisions on budgets, against a small model of one namespace.

mod admission;
mod cases;
mod crowds;
mod generated;
mod groups;
mod manifests;
mod model;
mod pod_labels;
mod properties;
