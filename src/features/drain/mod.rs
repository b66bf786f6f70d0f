//! DrainPolicy: the eviction of a Pod that its Deployment cannot spare waits until a replacement is available.
//!
//! `admit` refuses the eviction and notes it on the Pod. `reconcile` then detaches the Pod from its ReplicaSet, which
//! starts a replacement, and reattaches it if the drain does not go on. The note is all that connects the two.

mod admit;
mod api;
mod attempts;
mod decide;
mod plan;
mod reattach;
mod reconcile;
mod records;
mod report;
mod rules;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use self::{
    admit::EvictionMutator, plan::DrainPlanner, reconcile::DrainReconciler, report::DrainsSection, rules::DrainRules,
};
pub use self::{reattach::reattach_all, report::is_registered};
use crate::{
    app::Feature,
    k8s::{Paths, ResourceName},
    policy::PolicyKind,
};

const DISABLED: &str = "Trimtab runs without --drains; set the chart's value drains.enabled to true";

/// Declares the feature. Unless it `is_enabled`, its policies only count what they would do.
pub fn feature(is_enabled: bool) -> Feature {
    Feature {
        policy_kind: Some(PolicyKind::of::<DrainRules>().disabled_because((!is_enabled).then_some(DISABLED))),
        planner: Some(Box::<DrainPlanner>::default()),
        report: Some(Arc::new(DrainsSection)),
        setup: Some(Box::new(move |manager| {
            if is_enabled {
                // A Pod must be reattached even if its policy was deleted while Trimtab was down.
                manager.needs.add(ResourceName::PODS, &Paths::default(), &[]);
            }
            let (client, index) = (manager.client.clone(), Arc::default());
            manager.add_controller(DrainReconciler::new(client.clone(), &manager.inputs, &index));
            manager.mutators.push(Arc::new(EvictionMutator::new(client, manager.inputs.metrics.clone(), index)));
        })),
        ..Feature::default()
    }
}
