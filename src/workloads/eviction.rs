//! Works out what the eviction API would answer, from a stream of budgets and Pods, without keeping a Pod.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::budget::Budget;
use crate::{
    k8s::{Conditions, IndexKey, LabelIndex, MIRROR, Object, Selector, StringMap},
    terminal::counted,
};

/// The fields of a Pod that [`Evictions::add_pod`] reads.
pub const EVICTION_POD_PATHS: &[&str] = &["spec.nodeName", "status.phase", "status.conditions"];

/// What the budgets would allow on each node. All budgets must be added before the first Pod.
#[derive(Default)]
pub struct Evictions {
    pub budgets: Vec<BudgetState>,
    /// Finds the positions of budgets in `budgets` by their selectors.
    by_selector: LabelIndex<usize>,
    /// What a drain would ask of each budget, by node and then by the budget's position.
    demands: HashMap<Arc<str>, BTreeMap<usize, Demand>>,
}

/// What a drain of one node would meet, with a reason for each budget that is in its way.
pub enum DrainOutcome {
    Drainable,
    /// Some Pods would have to wait until others have been replaced.
    Waiting(Vec<String>),
    Blocked(Vec<String>),
}

/// The parts of a budget that decide an eviction, and what has been found out about its Pods.
pub struct BudgetState {
    namespace: Arc<str>,
    /// The budget's `namespace/name`.
    pub name: String,
    selector: Option<Selector>,
    status: BudgetStatus,
    /// Whether the status is for the current generation. Until it is, the eviction API refuses every disruption.
    is_observed: bool,
    /// Whether a Pod that is not ready can be evicted without counting as a disruption.
    lets_unready_pods_go: bool,
    pub selects_a_pod: bool,
    /// How many of its Pods a drain would fail to evict.
    pub refused_pods: usize,
    /// The position of the first budget that was found to share a Pod with this one.
    pub overlaps: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
    expected_pods: i64,
}

/// What draining one node asks of one budget.
#[derive(Default)]
struct Demand {
    disruptions: i64,
    /// The position of another budget that selects the same Pod. Such a Pod cannot be evicted.
    overlaps: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(flatten)]
    conditions: Conditions,
}

impl Evictions {
    pub fn add_budget(&mut self, Budget { object, spec, .. }: Budget) {
        let (IgnoredAny, status): (_, BudgetStatus) = object.spec_and_status();
        if let Some(selector) = &spec.selector {
            self.by_selector.insert_selector(&object.id.namespace, selector, &Arc::new(self.budgets.len()));
        }
        self.budgets.push(BudgetState {
            namespace: object.id.namespace.clone(),
            name: format!("{}/{}", object.id.namespace, object.id.name),
            selector: spec.selector,
            is_observed: status.observed_generation >= object.generation,
            lets_unready_pods_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || (1..=status.current_healthy).contains(&status.desired_healthy),
            status,
            selects_a_pod: false,
            refused_pods: 0,
            overlaps: None,
        });
    }

    /// Returns true if a budget selects the Pod, and the Pod has neither finished nor begun to terminate.
    pub fn add_pod(&mut self, pod: &Object) -> bool {
        let budgets = self.budgets_over(&pod.id.namespace, pod.labels());
        let Some(&first) = budgets.first() else { return false };
        budgets.iter().for_each(|&position| self.budgets[position].selects_a_pod = true);
        let (spec, status): (Value, PodStatus) = pod.spec_and_status();
        if pod.deleting || matches!(&*status.phase, "Succeeded" | "Failed") {
            return false;
        }
        let second = budgets.get(1).copied();
        for &position in &budgets {
            let overlaps = &mut self.budgets[position].overlaps;
            *overlaps = overlaps.or(if position == first { second } else { Some(first) });
        }

        // The eviction API ignores budgets for a pending Pod, and a drain does not evict DaemonSets' or mirror Pods.
        let is_exempt = status.phase == "Pending"
            || pod.controller().is_some_and(|owner| owner.is("apps", "DaemonSet"))
            || pod.annotation(MIRROR).is_some();
        let Some(node) = spec["nodeName"].as_str().filter(|_| !is_exempt) else { return true };
        let budget = &mut self.budgets[first];
        let demand = self.demands.entry(node.into()).or_default().entry(first).or_default();
        if second.is_some() {
            demand.overlaps = second;
        } else if status.conditions.holds("Ready") || !budget.lets_unready_pods_go {
            demand.disruptions += 1;
            budget.refused_pods += usize::from(budget.refusal().is_some());
        }
        true
    }

    /// Returns the positions of the budgets that select these labels, in ascending order.
    pub fn budgets_over(&self, namespace: &str, labels: &StringMap) -> Vec<usize> {
        let candidates = self.by_selector.get(IndexKey::of_labels(namespace, labels.iter())).map(|it| **it);
        let selects = |budget: &BudgetState| {
            *budget.namespace == *namespace && budget.selector.as_ref().is_some_and(|selector| selector.matches(labels))
        };
        BTreeSet::from_iter(candidates).into_iter().filter(|&position| selects(&self.budgets[position])).collect()
    }

    /// Lists the nodes that have a Pod under some budget.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.demands.keys()
    }

    pub fn drain(&self, node: &str) -> DrainOutcome {
        let demands = || {
            self.demands.get(node).into_iter().flatten().map(|(&position, demand)| (&self.budgets[position], demand))
        };
        let obstacles = Vec::from_iter(demands().filter_map(|(budget, demand)| self.obstacle(budget, demand)));
        let delays = Vec::from_iter(demands().filter_map(|(budget, demand)| budget.delay(demand)));
        match (obstacles.is_empty(), delays.is_empty()) {
            (false, _) => DrainOutcome::Blocked(obstacles),
            (true, false) => DrainOutcome::Waiting(delays),
            (true, true) => DrainOutcome::Drainable,
        }
    }

    /// Says why this budget blocks the drain of a node, if it does.
    fn obstacle(&self, budget: &BudgetState, demand: &Demand) -> Option<String> {
        match demand.overlaps {
            Some(other) => Some(format!("{} and {} share a pod", budget.name, self.budgets[other].name)),
            None => Some(format!("{} {}", budget.name, budget.refusal().filter(|_| demand.disruptions > 0)?)),
        }
    }
}

impl BudgetState {
    /// Says why the budget would refuse a disruption, or returns `None` if it would allow one.
    pub fn refusal(&self) -> Option<String> {
        let BudgetStatus { disruptions_allowed, current_healthy, desired_healthy, expected_pods, .. } = self.status;
        if !self.is_observed {
            Some("has not been seen by the disruption controller".into())
        } else if disruptions_allowed > 0 {
            None
        } else if (1..=desired_healthy).contains(&expected_pods) {
            Some(format!("never allows a disruption (needs {desired_healthy} of {expected_pods} healthy)"))
        } else {
            Some(format!("allows no disruption now ({current_healthy} healthy, needs {desired_healthy})"))
        }
    }

    /// Says why this budget makes some of a node's Pods wait, if it does.
    fn delay(&self, demand: &Demand) -> Option<String> {
        let (allowed, pods) = (self.status.disruptions_allowed, counted(demand.disruptions as usize, "pod"));
        (demand.disruptions > allowed.max(0))
            .then(|| format!("{} lets {allowed} of its {pods} here go at a time", self.name))
    }
}
