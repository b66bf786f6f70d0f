//! Finds the Services, NetworkPolicies and budgets that a Pod enters or leaves when its labels change.

use serde::Deserialize;
use serde_json::Value;

use super::services::{SERVICE_PATHS, ServiceSelector};
use crate::{
    k8s::{Needs, Object, Objects, Paths, ResourceName, Selector, items},
    workloads::{BUDGET_PATHS, Budget},
};

const NETWORK_POLICIES: &str = "networkpolicies.networking.k8s.io";

/// Returns what [`changes`] reads.
pub fn needs() -> Needs {
    let mut needs = Needs::default();
    needs.add(ResourceName::SERVICES, &SERVICE_PATHS, &[]);
    needs.add(NETWORK_POLICIES, &Paths::of(&["spec"]), &[]);
    needs.add(ResourceName::BUDGETS, &BUDGET_PATHS, &[]);
    needs
}

/// Describes each selection that differs between the two versions of a Pod.
pub fn changes(before: &Object, after: &Object, objects: &dyn Objects) -> Vec<String> {
    let mut changes = Vec::new();
    let mut compare = |what: &str, other: &Object, selects: &dyn Fn(&Object) -> bool| {
        if selects(before) != selects(after) {
            let verb = if selects(after) { "enters" } else { "leaves" };
            changes.push(format!("the Pod {verb} {what} {}", other.id.name));
        }
    };
    let beside = |resource: &str| objects.in_namespace(&resource.into(), &after.id.namespace);
    for service in beside(ResourceName::SERVICES) {
        let selector = ServiceSelector::of(&service);
        compare("Service", &service, &|pod| selector.selects(pod));
    }
    // Trimtab's own budgets follow their workloads, and the plan shows that as a change.
    for budget in beside(ResourceName::BUDGETS).into_iter().map(Budget::read).filter(|it| !it.is_ours()) {
        compare("budget", &budget.object, &|pod| {
            budget.spec.selector.as_ref().is_some_and(|it| it.matches(pod.labels()))
        });
    }
    for policy in beside(NETWORK_POLICIES) {
        let (spec, _): (Value, Value) = policy.spec_and_status();
        let selects = |within: &Value, pod: &Object| {
            Selector::deserialize(&within["podSelector"]).is_ok_and(|it| it.matches(pod.labels()))
        };
        compare("NetworkPolicy", &policy, &|pod| selects(&spec, pod));
        for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
            for peer in items(&spec[direction]).flat_map(|rule| items(&rule[peers])) {
                compare(&format!("an {direction} rule of NetworkPolicy"), &policy, &|pod| selects(peer, pod));
            }
        }
    }
    changes
}
