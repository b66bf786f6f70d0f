//! NodePolicy: labels, annotations and taints from a node's facts, and staggered delays.

mod api;
mod causes;
mod decide;
mod disruptions;
mod facts;
mod last_node;
mod owner_reference;
mod pace;
mod plan;
mod pods;
mod positions;
mod report;
mod rules;
mod scheduling;
mod source;
mod stagger;
mod taint;
#[cfg(test)]
mod tests;

use std::sync::Arc;

#[cfg(test)]
pub use self::facts::facts_variable;
pub use self::{
    facts::{NodeFacts, NodeFactsStatus, SourceStatus},
    rules::NodeRules,
    taint::EFFECTS,
};
use self::{owner_reference::OwnerReferenceReconciler, plan::NodePlanner, report::NodesSection, source::NodeKeys};
use crate::{app::Feature, policy::PolicyKind};

pub fn feature() -> Feature {
    Feature {
        policy_kind: Some(PolicyKind::of::<NodeRules>()),
        crds: Some(|| vec![facts::crd()]),
        keys: Some(Arc::new(NodeKeys::default())),
        planner: Some(Box::new(NodePlanner)),
        report: Some(Arc::new(NodesSection)),
        setup: Some(Box::new(|manager| {
            let (client, caches) = (manager.client.clone(), manager.inputs.caches.clone());
            manager.add_controller(OwnerReferenceReconciler { client, caches });
        })),
    }
}
