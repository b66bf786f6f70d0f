//! What must be cached to keep keys on a resource.

use std::collections::BTreeSet;

use super::services::SERVICE_PATHS;
use crate::{
    k8s::{Needs, Paths, ResourceName, Verb},
    policy::{Target, Watches},
};

/// A decision on a Pod can read these, besides its Namespace.
const READ_FOR_PODS: [&str; 8] = [
    ResourceName::NODES,
    ResourceName::CRON_JOBS,
    ResourceName::REPLICA_SETS,
    ResourceName::DEPLOYMENTS,
    ResourceName::STATEFUL_SETS,
    ResourceName::DAEMON_SETS,
    ResourceName::JOBS,
    ResourceName::ROLLOUTS,
];

/// Implements [`crate::policy::Rules::watch`] for the keys that a policy sets on these resources.
pub fn watch_keys(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, needs: &Needs) {
    for resource in resources {
        let (is_pods, is_nodes) = (*resource == ResourceName::PODS, *resource == ResourceName::NODES);
        // A Node has one record for all of its keys, so every decision on it needs its taints.
        watches.needs.add(resource.clone(), &Paths::of(if is_nodes { &["spec.taints"] } else { &[] }), &[Verb::Patch]);
        let is_read = |other: &&ResourceName| {
            **other == ResourceName::NAMESPACES || is_pods && READ_FOR_PODS.contains(&other.as_str())
        };
        let reads = watches.read_for_keys.entry(resource.clone()).or_default();
        reads.extend(needs.0.keys().filter(is_read).cloned());
        // A policy works without the selectors of Pods' controllers, but it can then change fewer labels.
        for (_, controller) in Target::POD_CONTROLLERS.into_iter().filter(|_| is_pods && names_labels) {
            watches.needs.add(controller, &Paths::of(&["spec.selector"]), &[]);
            reads.insert(controller.into());
        }
        if is_pods && names_labels {
            watches.needs.add(ResourceName::SERVICES, &SERVICE_PATHS, &[]);
            reads.insert(ResourceName::SERVICES.into());
        }
    }
}
