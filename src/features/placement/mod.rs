//! Schedules Placements onto ManagedClusters, through the API of Open Cluster Management (OCM).
//!
//! The clusters that a Placement selects are listed in one or more PlacementDecisions, which this code calls its
//! pages. Only `write` calls the API server.

mod admit;
mod affected;
pub mod api;
pub mod decide;
pub mod hub;
mod plan;
mod reconcile;
mod report;
mod scheduler;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

pub use self::decide::HubMode;
use self::{admit::TaintTimes, plan::PlacementPlanner, reconcile::PlacementReconciler, report::PlacementsSection};
use crate::app::{Feature, Manager};

/// Declares the feature. Without a `mode`, nothing is scheduled, but `plan` still explains the Placements that it
/// is given.
pub fn feature(mode: Option<HubMode>) -> Feature {
    Feature {
        crds: Some(|| api::crds().into()),
        planner: Some(Box::new(PlacementPlanner(mode))),
        report: Some(Arc::new(PlacementsSection { is_enabled: mode.is_some() })),
        setup: Some(Box::new(move |manager| mode.into_iter().for_each(|mode| set_up(manager, mode)))),
        ..Feature::default()
    }
}

fn set_up(manager: &mut Manager, mode: HubMode) {
    manager.needs.extend(&api::needs());
    let reconciler = PlacementReconciler::new(manager, mode);
    manager.add_controller_within(reconciler, |task| Box::pin(PlacementReconciler::run_on_own_thread(task)));
    manager.mutators.push(Arc::new(TaintTimes(mode)));
    // Nothing shows that OCM's own webhooks are really there, so the checks are kept in both modes.
    manager.validations.push(hub::validation());
}
