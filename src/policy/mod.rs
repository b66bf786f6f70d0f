//! What all kinds of policy share: the common fields, matching, templates, findings and the status.
//!
//! Nothing here has a client or a clock.

pub mod api;
mod candidates;
mod finding;
mod findings;
mod id;
mod kind;
mod meta;
mod policies;
mod scope;
pub mod status;
mod target;
mod template;
mod watches;

pub use self::{
    candidates::Candidates,
    finding::{Category, Finding, log_changes, record_policies},
    findings::Findings,
    id::PolicyId,
    kind::{PolicyKind, Rules},
    meta::{Policy, PolicyMeta, State},
    policies::Policies,
    scope::{IGNORE, MatchResult, Scope, system_namespaces},
    target::{Related, Target},
    template::{NoValue, Template, Variables},
    watches::Watches,
};
