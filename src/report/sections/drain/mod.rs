//! What the eviction API would answer, worked out from a stream of objects with no pod kept.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Conditions, Text,
    budgets::{Budgets, Cause, Nodes, Unprotected, Workloads},
    name_of, parts,
};
use crate::{
    budget::{Budget, Workload, WorkloadKind},
    cluster::{MIRROR, Object, ObjectId, StringMap},
    policy::{Postings, Selector, Term},
    terminal::{counted, listed},
};

pub const POD_PATHS: &[&str] = &["spec.nodeName", "status.phase", "status.conditions"];
/// How many causes are named in one reason.
const NAMED: usize = 3;

/// To be given all budgets, then pods, then ReplicaSets, then workloads.
#[derive(Default)]
pub struct Drain {
    guards: Vec<Guard>,
    /// Places in `guards`, by selector.
    postings: Postings<usize>,
    /// The workloads that have a budget of ours.
    budgeted: HashSet<ObjectId>,
    /// The uids of controllers that have a pod under some budget.
    covered: HashSet<Arc<str>>,
    /// By node, then by place in `guards`.
    demands: HashMap<Arc<str>, BTreeMap<usize, Demand>>,
    by_trimtab: usize,
    by_others: usize,
    unprotected: Vec<Unprotected>,
}

/// A budget, as far as evictions are concerned.
struct Guard {
    namespace: Arc<str>,
    name: Text,
    selector: Option<Selector>,
    status: BudgetStatus,
    is_observed: bool,
    lets_unready_pods_go: bool,
    selects_a_pod: bool,
    refused_pods: usize,
    /// The first budget that was found to share a pod with it.
    overlaps: Option<usize>,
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

impl Drain {
    pub fn has_budgets(&self) -> bool {
        !self.guards.is_empty()
    }

    pub fn covers_pods(&self) -> bool {
        !self.covered.is_empty()
    }

    pub fn add_budget(&mut self, object: Object) {
        let (IgnoredAny, status): (_, BudgetStatus) = parts(&object);
        let budget = Budget::read(Arc::new(object));
        self.budgeted.extend(budget.workload().filter(|_| budget.is_ours()).cloned());
        let Budget { object, spec, .. } = budget;
        if let Some(selector) = &spec.selector {
            self.postings.insert_selector(&object.id.namespace, selector, &Arc::new(self.guards.len()));
        }
        self.guards.push(Guard {
            namespace: object.id.namespace.clone(),
            name: name_of(&object),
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

    pub fn add_pod(&mut self, pod: &Object) {
        let over = self.over(&pod.id.namespace, pod.labels());
        let Some(&first) = over.first() else { return };
        over.iter().for_each(|&place| self.guards[place].selects_a_pod = true);
        let (spec, status): (PodSpec, PodStatus) = parts(pod);
        if pod.deleting || matches!(&*status.phase, "Succeeded" | "Failed") {
            return;
        }
        self.covered.extend(pod.controller().map(|owner| owner.uid.clone()));
        let second = over.get(1).copied();
        for &place in &over {
            let overlaps = &mut self.guards[place].overlaps;
            *overlaps = overlaps.or(if place == first { second } else { Some(first) });
        }

        // Budgets are not asked about a pending pod, and a drain leaves the other two where they are.
        let is_passed_over = status.phase == "Pending"
            || pod.controller().is_some_and(|owner| owner.is("apps", "DaemonSet"))
            || pod.annotation(MIRROR).is_some();
        let Some(node) = spec.node_name.filter(|_| !is_passed_over) else { return };
        let (guard, demand) =
            (&mut self.guards[first], self.demands.entry(node).or_default().entry(first).or_default());
        if second.is_some() {
            demand.shares_a_pod = second;
        } else if status.conditions.holds("Ready") || !guard.lets_unready_pods_go {
            demand.disruptions += 1;
            guard.refused_pods += usize::from(guard.refusal().is_some());
        }
    }

    pub fn add_replica_set(&mut self, set: &Object) {
        if self.covered.remove(&set.uid) {
            self.covered.extend(set.controller().map(|owner| owner.uid.clone()));
        }
    }

    pub fn add_workload(&mut self, object: Object, kind: WorkloadKind, why_not: impl FnOnce(&ObjectId) -> String) {
        let Workload { object, replicas, template, .. } = Workload::read(&Arc::new(object), kind, |_| None);
        if replicas == 0 || object.deleting {
            return;
        }
        if self.budgeted.contains(&object.id) {
            self.by_trimtab += 1;
        } else if self.covered.contains(&object.uid) || !self.over(&template.namespace, &template.labels).is_empty() {
            self.by_others += 1;
        } else {
            self.unprotected.push(Unprotected {
                single_replica: replicas == 1,
                name: name_of(&object),
                kind: Text::of(&object.kind.api.kind),
                reason: Text::of(why_not(&object.id)),
            });
        }
    }

    /// The places of the budgets that select these labels, in order.
    fn over(&self, namespace: &str, labels: &StringMap) -> Vec<usize> {
        let candidates =
            BTreeSet::from_iter(self.postings.get(Term::of_labels(namespace, labels.iter())).map(|place| **place));
        let selects = |guard: &Guard| {
            *guard.namespace == *namespace && guard.selector.as_ref().is_some_and(|selector| selector.matches(labels))
        };
        candidates.into_iter().filter(|&place| selects(&self.guards[place])).collect()
    }

    /// Without the names of the `nodes`, only those that a budget's pods are on can be counted.
    pub fn conclude(self, nodes: Option<Vec<Arc<str>>>) -> Budgets {
        let nodes = nodes.unwrap_or_else(|| self.demands.keys().cloned().collect());
        let (mut blocked, mut waiting) = (Vec::new(), Vec::new());
        for (node, demands) in nodes.iter().filter_map(|node| Some((node, self.demands.get(node)?))) {
            let cause = |reasons: Vec<String>| {
                let reason = Text::of(listed(reasons.iter().take(NAMED), reasons.len()));
                (!reasons.is_empty()).then(|| Cause { name: Text::of(node), reason })
            };
            let demands = || demands.iter().map(|(&place, demand)| (&self.guards[place], demand));
            match cause(demands().filter_map(|(guard, demand)| self.obstacle(guard, demand)).collect()) {
                Some(cause) => blocked.push(cause),
                None => waiting.extend(cause(demands().filter_map(|(guard, demand)| guard.delay(demand)).collect())),
            }
        }
        let causes = |reason: &dyn Fn(&Guard) -> Option<String>| {
            let cause = |guard: &Guard| Some(Cause { reason: Text::of(reason(guard)?), name: guard.name.clone() });
            self.guards.iter().filter_map(cause).collect()
        };
        Budgets {
            total: self.guards.len(),
            blocking: causes(&|guard| guard.refusal().filter(|_| guard.refused_pods > 0)),
            overlapping: causes(&|guard| Some(format!("shares a pod with {}", self.guards[guard.overlaps?].name))),
            selecting_nothing: self.guards.iter().filter(|it| !it.selects_a_pod).map(|it| it.name.clone()).collect(),
            nodes: Nodes {
                drainable: nodes.len() - blocked.len() - waiting.len(),
                waiting: waiting.into_iter().collect(),
                blocked: blocked.into_iter().collect(),
            },
            workloads: Workloads {
                by_trimtab: self.by_trimtab,
                by_others: self.by_others,
                single_replicas: self.unprotected.iter().filter(|workload| workload.single_replica).count(),
                unprotected: self.unprotected.into_iter().collect(),
            },
        }
    }

    fn obstacle(&self, guard: &Guard, demand: &Demand) -> Option<String> {
        match demand.shares_a_pod {
            Some(other) => Some(format!("{} and {} share a pod", guard.name, self.guards[other].name)),
            None => Some(format!("{} {}", guard.name, guard.refusal().filter(|_| demand.disruptions > 0)?)),
        }
    }
}

impl Guard {
    /// Why it would refuse a disruption.
    fn refusal(&self) -> Option<String> {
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

#[cfg(test)]
mod tests;
