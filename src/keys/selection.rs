//! Finds the Services, NetworkPolicies and budgets that a Pod enters or leaves when its labels change.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::services::{SERVICE_PATHS, ServiceSelector};
use crate::{
    k8s::{IndexKey, LabelIndex, Needs, Object, Objects, Paths, ResourceName, Selector, items},
    workloads::{BUDGET_PATHS, Budget},
};

const NETWORK_POLICIES: &str = "networkpolicies.networking.k8s.io";

/// Everything that selects Pods by their labels.
pub struct Selections(LabelIndex<Selection>);

struct Selection {
    /// What selects, such as `Service web`.
    name: String,
    selector: Selector,
}

impl Selections {
    /// Returns what [`Self::of`] reads.
    pub fn needs() -> Needs {
        let mut needs = Needs::default();
        needs.add(ResourceName::SERVICES, &SERVICE_PATHS, &[]);
        needs.add(NETWORK_POLICIES, &Paths::of(&["spec"]), &[]);
        needs.add(ResourceName::BUDGETS, &BUDGET_PATHS, &[]);
        needs
    }

    pub fn of(objects: &dyn Objects) -> Self {
        let mut index = LabelIndex::default();
        let mut add = |what: &str, Object { id, .. }: &Object, selector: Option<Selector>| {
            if let Some(selector) = selector {
                let selection = Arc::new(Selection { name: format!("{what} {}", id.name), selector });
                index.insert_selector(&id.namespace, &selection.selector, &selection);
            }
        };
        for service in objects.all(&ResourceName::SERVICES.into()) {
            add("Service", &service, ServiceSelector::of(&service).to_selector());
        }
        // Trimtab's own budgets follow their workloads, and the plan shows that as a change.
        let budgets = objects.all(&ResourceName::BUDGETS.into()).into_iter().map(Budget::read);
        budgets.filter(|it| !it.is_ours()).for_each(|budget| add("budget", &budget.object, budget.spec.selector));
        for policy in objects.all(&NETWORK_POLICIES.into()) {
            let (spec, _): (Value, Value) = policy.spec_and_status();
            let selector = |within: &Value| Selector::deserialize(&within["podSelector"]).ok();
            add("NetworkPolicy", &policy, selector(&spec));
            for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
                for peer in items(&spec[direction]).flat_map(|rule| items(&rule[peers])) {
                    add(&format!("an {direction} rule of NetworkPolicy"), &policy, selector(peer));
                }
            }
        }
        Self(index)
    }

    /// Describes each selection that differs between the two versions of a Pod.
    pub fn changes(&self, before: &Object, after: &Object) -> BTreeSet<String> {
        let keys = IndexKey::of_labels(&after.id.namespace, before.labels().iter().chain(after.labels().iter()));
        let changes = self.0.get(keys).filter_map(|it| {
            let [was_in, is_in] = [before, after].map(|pod| it.selector.matches(pod.labels()));
            let verb = if is_in { "enters" } else { "leaves" };
            (was_in != is_in).then(|| format!("the Pod {verb} {}", it.name))
        });
        changes.collect()
    }
}
