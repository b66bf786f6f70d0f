//! Counts which workloads have a budget and which nodes can be drained, from a stream of objects.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    super::quota::Usage,
    api::{Budgets, Unprotected, Workloads},
    drains::{Drains, judge},
};
use crate::{
    k8s::{Object, ObjectId},
    report::{Cause, List, Selection, Text},
    workloads::{Budget, BudgetState, Evictions, Surges, Workload, WorkloadKind},
};

/// The counts so far. All budgets must be added first, then the Pods, then the ReplicaSets, and then the workloads.
#[derive(Default)]
pub struct Coverage {
    pub evictions: Evictions,
    /// The workloads that have a budget from Trimtab.
    pub budgeted: HashSet<ObjectId>,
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

    /// `why_not` says why a workload has no budget at all.
    pub fn add_workload(&mut self, object: Object, kind: WorkloadKind, why_not: impl FnOnce(&Object) -> String) {
        let Workload { object, replicas, template, .. } = Workload::read(&Arc::new(object), kind, |_| None);
        if replicas == 0 || object.deleting {
            return;
        }
        let (positions, missed) = match self.evictions.controller(&object.uid) {
            Some(it) => (Vec::from_iter(it.budgets.iter().copied()), it.pods_without_budget),
            None => (self.evictions.budgets_over(&template.namespace, &template.labels), 0),
        };
        let budgets =
            Vec::<&BudgetState>::from_iter(positions.iter().map(|&position| &self.evictions.budgets[position]));
        let reason = match budgets.first() {
            Some(budget) if missed > 0 => format!("budget {} leaves out {missed} of its pods", budget.name),
            Some(budget) if budgets.iter().all(|it| it.lets_all_go(replicas)) => {
                format!("budget {} lets all of its pods go", budget.name)
            }
            Some(budget) if !budget.is_ours => return self.by_others += 1,
            Some(_) => return self.by_trimtab += 1,
            // A budget that selects by the parent hash does not match the template.
            None if missed == 0 && self.budgeted.contains(&object.id) => return self.by_trimtab += 1,
            None => why_not(&object),
        };
        self.unprotected.push(Unprotected {
            single_replica: replicas == 1,
            name: Text::name_of(&object),
            kind: Text::of(&object.kind.api.kind),
            reason: Text::of(reason),
        });
    }

    /// Without the names of the `nodes`, only those that have a Pod to evict can be counted.
    pub fn finish(self, nodes: Option<Vec<Arc<str>>>, surges: &Surges, selection: &Selection) -> Budgets {
        let nodes = nodes.unwrap_or_else(|| self.evictions.nodes().cloned().collect());
        let Drains { nodes, costs, blocking } = judge(&self.evictions, nodes, surges, selection);
        let (budgets, cap) = (&self.evictions.budgets, selection.cap);
        let overlapping = budgets.iter().filter_map(|it| {
            let reason = Text::of(format_args!("shares a pod with {}", budgets[it.overlaps?].name));
            Some(Cause { name: Text::of(&it.name), reason })
        });
        Budgets {
            total: budgets.len(),
            blocking,
            overlapping: List::of(overlapping, cap),
            selecting_nothing: List::of(
                budgets.iter().filter(|it| !it.selects_a_pod).map(|it| Text::of(&it.name)),
                cap,
            ),
            full_quotas: Some(List::of(self.full_quotas, cap)).filter(|list| list.total > 0),
            nodes,
            costs,
            workloads: Workloads {
                by_trimtab: self.by_trimtab,
                by_others: self.by_others,
                single_replicas: self.unprotected.iter().filter(|workload| workload.single_replica).count(),
                unprotected: List::of(self.unprotected, cap),
            },
        }
    }
}
