//! Counts which workloads have a budget and which nodes can be drained, from a stream of objects.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    super::quota::Usage,
    api::{Budgets, Cause, DrainReadiness, Unprotected, Workloads},
};
use crate::{
    k8s::{Object, ObjectId},
    report::{List, Text},
    terminal::listed,
    workloads::{Budget, BudgetState, DrainOutcome, Evictions, Workload, WorkloadKind},
};

/// The reason why a node cannot be drained names at most this many budgets.
const MAX_REASONS: usize = 3;

/// The counts so far. All budgets must be added first, then the Pods, then the ReplicaSets, and then the workloads.
#[derive(Default)]
pub struct Coverage {
    pub evictions: Evictions,
    /// The workloads that have a budget from Trimtab.
    pub budgeted: HashSet<ObjectId>,
    /// The uids of the controllers that have a Pod under some budget. A ReplicaSet's is replaced by its owner's.
    pub covered: HashSet<Arc<str>>,
    usage_by_namespace: HashMap<Arc<str>, Usage>,
    full_quotas: Vec<Cause>,
    by_trimtab: usize,
    by_others: usize,
    unprotected: Vec<Unprotected>,
}

impl Coverage {
    pub fn add_budget(&mut self, object: Object) {
        let budget = Budget::read(Arc::new(object));
        self.budgeted.extend(budget.workload().filter(|_| budget.is_ours()).cloned());
        self.usage_by_namespace.entry(budget.object.id.namespace.clone()).or_default().add(&budget);
        self.evictions.add_budget(budget);
    }

    pub fn add_quota(&mut self, quota: &Object) {
        let warning = self.usage_by_namespace.get(&quota.id.namespace).and_then(|usage| usage.warning(quota));
        self.full_quotas.extend(warning.map(|it| Cause { name: Text::name_of(quota), reason: Text::of(it) }));
    }

    pub fn add_pod(&mut self, pod: &Object) {
        if self.evictions.add_pod(pod) {
            self.covered.extend(pod.controller().map(|owner| owner.uid.clone()));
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
        } else if self.covered.contains(&object.uid)
            || !self.evictions.budgets_over(&template.namespace, &template.labels).is_empty()
        {
            self.by_others += 1;
        } else {
            self.unprotected.push(Unprotected {
                single_replica: replicas == 1,
                name: Text::name_of(&object),
                kind: Text::of(&object.kind.api.kind),
                reason: Text::of(why_not(&object.id)),
            });
        }
    }

    /// Without the names of the `nodes`, only those that have a Pod under some budget can be counted.
    pub fn finish(self, nodes: Option<Vec<Arc<str>>>) -> Budgets {
        let nodes = nodes.unwrap_or_else(|| self.evictions.nodes().cloned().collect());
        let (mut blocked, mut waiting, budgets) = (Vec::new(), Vec::new(), &self.evictions.budgets);
        for node in &nodes {
            let (list, reasons) = match self.evictions.drain(node) {
                DrainOutcome::Drainable => continue,
                DrainOutcome::Waiting(reasons) => (&mut waiting, reasons),
                DrainOutcome::Blocked(reasons) => (&mut blocked, reasons),
            };
            let reason = Text::of(listed(reasons.iter().take(MAX_REASONS), reasons.len()));
            list.push(Cause { name: Text::of(node), reason });
        }
        let causes = |reason: &dyn Fn(&BudgetState) -> Option<String>| {
            let cause = |it| Some(Cause { reason: Text::of(reason(it)?), name: Text::of(&it.name) });
            budgets.iter().filter_map(cause).collect()
        };
        Budgets {
            total: budgets.len(),
            blocking: causes(&|budget| budget.refusal().filter(|_| budget.refused_pods > 0)),
            overlapping: causes(&|budget| Some(format!("shares a pod with {}", budgets[budget.overlaps?].name))),
            selecting_nothing: budgets.iter().filter(|it| !it.selects_a_pod).map(|it| Text::of(&it.name)).collect(),
            full_quotas: Some(List::from_iter(self.full_quotas)).filter(|list| list.total > 0),
            nodes: DrainReadiness {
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
}
