//! What all kinds of policy share: the common fields, matching, templates, findings and the status.
//!
//! Nothing here has a client or a clock.

pub mod api;
mod candidates;
mod filter;
mod findings;
mod hold;
mod kind;
mod meta;
mod policies;
mod refusals;
pub mod schema;
mod scope;
pub mod status;
mod system_namespaces;
mod target;
mod template;
mod watches;

pub use self::{
    candidates::Candidates,
    filter::MatchResult,
    findings::{Category, Finding, Findings, log_changes, record_policies},
    hold::Cause,
    kind::{Created, PolicyKind, Rules},
    meta::{Policy, PolicyId, PolicyMeta, State},
    policies::Policies,
    scope::{IGNORE, Scope},
    system_namespaces::SystemNamespaces,
    target::{ClusterValues, Related, Target, User},
    template::{NoValue, Template, Variables},
    watches::Watches,
};
