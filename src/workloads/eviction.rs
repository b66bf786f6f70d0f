//! Works out what the eviction API would answer, from a stream of budgets and Pods, without keeping a Pod.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, de::IgnoredAny};

use super::budget::Budget;
use crate::{
    k8s::{Conditions, IndexKey, LabelIndex, MIRROR, Object, Selector, StringMap},
    terminal::counted,
};

pub const EVICTION_POD_PATHS: &[&str] = &["spec.nodeName", "status.phase", "status.conditions"];

/// It must be given all budgets first, and then the Pods.
#[derive(Default)]
pub struct Evictions {
    pub budgets: Vec<BudgetState>,
    /// This has the budgets' places in `budgets`, by selector.
    by_selector: LabelIndex<usize>,
    /// This has what a drain asks of each budget, by node and then by the budget's place.
    demands: HashMap<Arc<str>, BTreeMap<usize, Demand>>,
}

/// What a drain of one node would meet, with a reason for each budget that is in its way.
pub enum DrainOutcome {
    Drainable,
    /// Some Pods would have to wait until others have been replaced.
    Waiting(Vec<String>),
    Blocked(Vec<String>),
}

/// A budget, as far as evictions are concerned.
pub struct BudgetState {
    namespace: Arc<str>,
    /// This is `namespace/name`.
    pub name: String,
    selector: Option<Selector>,
    status: BudgetStatus,
    is_observed: bool,
    lets_unready_pods_go: bool,
    pub selects_a_pod: bool,
    pub refused_pods: usize,
    /// The first budget that was found to share a pod with it.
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
    /// With the budget at this place.
    shares_a_pod: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<Arc<str>>,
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
        let over = self.over(&pod.id.namespace, pod.labels());
        let Some(&first) = over.first() else { return false };
        over.iter().for_each(|&place| self.budgets[place].selects_a_pod = true);
        let (spec, status): (PodSpec, PodStatus) = pod.spec_and_status();
        if pod.deleting || matches!(&*status.phase, "Succeeded" | "Failed") {
            return false;
        }
        let second = over.get(1).copied();
        for &place in &over {
            let overlaps = &mut self.budgets[place].overlaps;
            *overlaps = overlaps.or(if place == first { second } else { Some(first) });
        }

        // Budgets are not asked about a pending pod, and a drain leaves the other two where they are.
        let is_passed_over = status.phase == "Pending"
            || pod.controller().is_some_and(|owner| owner.is("apps", "DaemonSet"))
            || pod.annotation(MIRROR).is_some();
        let Some(node) = spec.node_name.filter(|_| !is_passed_over) else { return true };
        let (budget, demand) =
            (&mut self.budgets[first], self.demands.entry(node).or_default().entry(first).or_default());
        if second.is_some() {
            demand.shares_a_pod = second;
        } else if status.conditions.holds("Ready") || !budget.lets_unready_pods_go {
            demand.disruptions += 1;
            budget.refused_pods += usize::from(budget.refusal().is_some());
        }
        true
    }

    /// The places of the budgets that select these labels, in order.
    pub fn over(&self, namespace: &str, labels: &StringMap) -> Vec<usize> {
        let candidates = BTreeSet::from_iter(
            self.by_selector.get(IndexKey::of_labels(namespace, labels.iter())).map(|place| **place),
        );
        let selects = |budget: &BudgetState| {
            *budget.namespace == *namespace && budget.selector.as_ref().is_some_and(|selector| selector.matches(labels))
        };
        candidates.into_iter().filter(|&place| selects(&self.budgets[place])).collect()
    }

    /// Lists the nodes that have a Pod under some budget.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.demands.keys()
    }

    pub fn drain(&self, node: &str) -> DrainOutcome {
        let demands =
            || self.demands.get(node).into_iter().flatten().map(|(&place, demand)| (&self.budgets[place], demand));
        let obstacles = Vec::from_iter(demands().filter_map(|(budget, demand)| self.obstacle(budget, demand)));
        let delays = Vec::from_iter(demands().filter_map(|(budget, demand)| budget.delay(demand)));
        match (obstacles.is_empty(), delays.is_empty()) {
            (false, _) => DrainOutcome::Blocked(obstacles),
            (true, false) => DrainOutcome::Waiting(delays),
            (true, true) => DrainOutcome::Drainable,
        }
    }

    fn obstacle(&self, budget: &BudgetState, demand: &Demand) -> Option<String> {
        match demand.shares_a_pod {
            Some(other) => Some(format!("{} and {} share a pod", budget.name, self.budgets[other].name)),
            None => Some(format!("{} {}", budget.name, budget.refusal().filter(|_| demand.disruptions > 0)?)),
        }
    }
}

impl BudgetState {
    /// Why it would refuse a disruption.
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

    fn delay(&self, demand: &Demand) -> Option<String> {
        let (allowed, pods) = (self.status.disruptions_allowed, counted(demand.disruptions as usize, "pod"));
        (demand.disruptions > allowed.max(0))
            .then(|| format!("{} lets {allowed} of its {pods} here go at a time", self.name))
    }
}
