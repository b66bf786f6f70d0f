//! NodePolicy: labels, annotations and taints from a node's facts, and staggered delays.

mod api;
mod decide;
mod disruptions;
mod facts;
mod last_node;
mod pace;
mod pods;
mod positions;
mod report;
mod rules;
mod scheduling;
mod source;
mod stagger;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use kube::CustomResourceExt;

#[cfg(test)]
pub use self::facts::facts_variable;
pub use self::{
    facts::NodeFacts,
    rules::{EFFECTS, NodeRules},
};
use self::{report::NodesSection, source::NodeKeys};
use crate::{app::Feature, policy::PolicyKind};

pub fn feature() -> Feature {
    Feature {
        policy_kind: Some(PolicyKind::of::<NodeRules>()),
        crds: Some(|| vec![NodeFacts::crd()]),
        keys: Some(Arc::new(NodeKeys::default())),
        report: Some(Arc::new(NodesSection)),
        ..Feature::default()
    }
}
