//! The two modes in which placement runs, and what it needs cached in both.

use super::api;
use crate::k8s::{Needs, Paths};

/// Whether Trimtab shares the hub cluster with OCM's own components.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HubMode {
    /// OCM's registration controller and webhooks run on the hub too.
    OcmHub,
    /// No part of OCM runs on the hub, so Trimtab also does the work in [`super::hub`].
    Alone,
}

/// Returns the resources and fields that must be cached for scheduling.
pub fn needs() -> Needs {
    let mut needs = Needs::default();
    // A CEL expression can read any field of a ManagedCluster.
    needs.add(api::CLUSTERS, &Paths::Whole, &[]);
    for resource in [api::SETS, api::BINDINGS, api::PLACEMENTS, api::DECISIONS, api::SCORES] {
        needs.add(resource, &Paths::of(&["spec", "status"]), &[]);
    }
    needs
}
