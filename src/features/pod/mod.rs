//! PodPolicy: defaults for the spec of a Pod, which never make Kubernetes refuse the Pod.
//!
//! `defaults` cuts a policy into values that are set or left out one by one, and `decide` does that for one Pod.
//! A Pod's spec cannot be repaired, so `reconcile` only counts.

mod admit;
mod api;
mod decide;
mod defaults;
mod findings;
mod images;
mod plan;
mod reconcile;
mod record;
mod rules;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

pub use self::record::{Outcome, Record};
use self::{admit::PodMutator, plan::PodPlanner, reconcile::PodReconciler, rules::PodRules};
use crate::{app::Feature, policy::PolicyKind};

pub fn feature() -> Feature {
    Feature {
        policy_kind: Some(PolicyKind::of::<PodRules>()),
        planner: Some(Box::<PodPlanner>::default()),
        setup: Some(Box::new(|manager| {
            manager.add_controller(PodReconciler::new(manager.inputs.caches.clone()));
            manager.mutators.push(Arc::new(PodMutator));
        })),
        ..Feature::default()
    }
}
