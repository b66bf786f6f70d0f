//! The parts of a budget that decide an eviction.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use super::super::budget::{Budget, BudgetSpec};
use crate::k8s::{Conditions, StringMap};

pub struct BudgetState {
    namespace: Arc<str>,
    /// The budget's `namespace/name`.
    pub name: String,
    pub is_ours: bool,
    spec: BudgetSpec,
    status: Status,
    /// Why the budget refuses every disruption, whatever its Pods' health.
    failure: Option<String>,
    pub selects_a_pod: bool,
    /// The position of the first budget that was found to share a Pod with this one.
    pub overlaps: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: usize,
    current_healthy: u32,
    desired_healthy: u32,
    expected_pods: u32,
}

impl BudgetState {
    pub(super) fn of(budget: Budget) -> Self {
        let (is_ours, Budget { object, spec, .. }) = (budget.is_ours(), budget);
        let (IgnoredAny, status): (_, Status) = object.spec_and_status();
        let (IgnoredAny, conditions): (_, Conditions) = object.spec_and_status();
        let failure = match conditions.get("DisruptionAllowed").filter(|it| it.reason == "SyncFailed") {
            Some(condition) => Some(format!("allows no disruption (SyncFailed: {})", condition.message)),
            None if status.observed_generation < object.generation => {
                Some("has not been seen by the disruption controller".into())
            }
            None => None,
        };
        let (namespace, name) = (object.id.namespace.clone(), format!("{}/{}", object.id.namespace, object.id.name));
        Self { namespace, name, is_ours, spec, status, failure, selects_a_pod: false, overlaps: None }
    }

    pub(super) fn selects(&self, namespace: &str, labels: &StringMap) -> bool {
        *self.namespace == *namespace && self.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// Returns how many Pods can be evicted now.
    pub(super) fn allowed(&self) -> usize {
        if self.failure.is_some() { 0 } else { self.status.disruptions_allowed }
    }

    /// Whether a Pod that is not ready can be evicted without counting as a disruption.
    pub(super) fn lets_unready_pods_go(&self) -> bool {
        self.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
            || (1..=self.status.current_healthy).contains(&self.status.desired_healthy)
    }

    /// Whether one more healthy Pod would let an eviction through.
    pub(super) fn is_met(&self) -> bool {
        let Status { current_healthy, desired_healthy, expected_pods, .. } = self.status;
        self.failure.is_none() && expected_pods > 0 && current_healthy >= desired_healthy
    }

    /// Whether a workload's Pods could all go at once. A single Pod that shares the budget counts as part of the whole.
    pub fn lets_all_go(&self, replicas: u32) -> bool {
        let pods = replicas.max(self.status.expected_pods);
        self.spec.min_healthy(pods).is_some_and(|needed| needed == 0 || replicas > 1 && needed <= pods - replicas)
    }

    /// Says why the budget allows no disruption.
    pub(super) fn refusal(&self) -> String {
        let Status { current_healthy, desired_healthy, expected_pods, .. } = self.status;
        if let Some(failure) = &self.failure {
            failure.clone()
        } else if (1..=desired_healthy).contains(&expected_pods) {
            format!("never allows a disruption (needs {desired_healthy} of {expected_pods} healthy)")
        } else if self.spec.min_healthy(expected_pods).is_none() && expected_pods == 0 {
            "never allows a disruption (it has neither minAvailable nor maxUnavailable)".into()
        } else {
            format!("allows no disruption now ({current_healthy} healthy, needs {desired_healthy})")
        }
    }
}
