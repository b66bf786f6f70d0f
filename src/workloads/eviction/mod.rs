//! Works out what draining some nodes would meet and cost, from a stream of objects. It keeps a few bytes of each Pod.

mod budget;
mod drain;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::{
    budget::BudgetState,
    drain::{Drain, Surges},
};
use super::{budget::Budget, pod::PodState};
use crate::k8s::{IndexKey, LabelIndex, MIRROR, Object, Owner, StringMap, items};

/// The fields of a Pod that [`Evictions::add_pod`] reads.
pub const EVICTION_POD_PATHS: &[&str] = &["spec.nodeName", "spec.volumes", "status.phase", "status.conditions"];

/// All budgets must be added first, then the Pods, and then the ReplicaSets.
#[derive(Default)]
pub struct Evictions {
    pub budgets: Vec<BudgetState>,
    /// Finds the positions of budgets in `budgets` by their selectors.
    by_selector: LabelIndex<usize>,
    controllers: Vec<Controller>,
    /// Finds the positions of controllers in `controllers`.
    by_uid: HashMap<Arc<str>, usize>,
    /// The Pods that a drain would evict.
    by_node: HashMap<Arc<str>, Vec<Pod>>,
}

/// An object of any kind that controls Pods, directly or through ReplicaSets. Finished and terminating Pods do not count.
#[derive(Default)]
pub struct Controller {
    pub owner: Owner,
    pub namespace: Arc<str>,
    pub ready_pods: usize,
    pub pods_without_budget: usize,
    /// The positions of the budgets that select some of its Pods.
    pub budgets: BTreeSet<usize>,
    /// For a ReplicaSet, this is the position of its own controller, which has taken over its counts.
    parent: Option<usize>,
}

/// The numbers are positions in `budgets` and `controllers`.
struct Pod {
    controller: Option<usize>,
    budget: Option<usize>,
    second_budget: Option<usize>,
    is_ready: bool,
    has_empty_dir: bool,
    /// The `namespace/name` is kept only for a Pod that the report may name.
    name: Box<str>,
}

impl Evictions {
    pub fn add_budget(&mut self, budget: Budget) {
        if let Some(selector) = &budget.spec.selector {
            self.by_selector.insert_selector(&budget.object.id.namespace, selector, &Arc::new(self.budgets.len()));
        }
        self.budgets.push(BudgetState::of(budget));
    }

    pub fn add_pod(&mut self, pod: &Object) {
        let (mut budgets, state) = (self.budgets_over(&pod.id.namespace, pod.labels()), PodState::of(pod));
        budgets.iter().for_each(|&position| self.budgets[position].selects_a_pod = true);
        if pod.deleting || state.has_finished {
            return;
        }
        for &position in &budgets {
            let overlaps = &mut self.budgets[position].overlaps;
            *overlaps = overlaps.or_else(|| budgets.iter().copied().find(|other| *other != position));
        }
        let controller = pod.controller().map(|owner| self.position_of(owner, &pod.id.namespace));
        if let Some(controller) = controller.map(|position| &mut self.controllers[position]) {
            controller.ready_pods += usize::from(state.is_ready());
            controller.pods_without_budget += usize::from(budgets.is_empty());
            controller.budgets.extend(&budgets);
        }

        let stays = pod.controller().is_some_and(|it| it.is("apps", "DaemonSet")) || pod.annotation(MIRROR).is_some();
        let Some(node) = state.node.as_deref().filter(|_| !stays) else { return };
        // The eviction API ignores the budgets of a pending Pod.
        budgets.retain(|_| !state.is_pending);
        let (spec, IgnoredAny): (Value, _) = pod.spec_and_status();
        let has_empty_dir = items(&spec["volumes"]).any(|it| it["emptyDir"].is_object());
        let name = (has_empty_dir || controller.is_none()).then(|| format!("{}/{}", pod.id.namespace, pod.id.name));
        self.by_node.entry(node.into()).or_default().push(Pod {
            controller,
            budget: budgets.first().copied(),
            second_budget: budgets.get(1).copied(),
            is_ready: state.is_ready(),
            has_empty_dir,
            name: name.unwrap_or_default().into(),
        });
    }

    pub fn add_replica_set(&mut self, set: &Object) {
        let Some((&own, owner)) = self.by_uid.get(&set.uid).zip(set.controller()) else { return };
        let position = self.position_of(owner, &set.id.namespace);
        let child = std::mem::replace(
            &mut self.controllers[own],
            Controller { parent: Some(position), ..Controller::default() },
        );
        let parent = &mut self.controllers[position];
        parent.ready_pods += child.ready_pods;
        parent.pods_without_budget += child.pods_without_budget;
        parent.budgets.extend(child.budgets);
    }

    fn position_of(&mut self, owner: &Owner, namespace: &Arc<str>) -> usize {
        *self.by_uid.entry(owner.uid.clone()).or_insert_with(|| {
            self.controllers.push(Controller {
                owner: owner.clone(),
                namespace: namespace.clone(),
                ..Controller::default()
            });
            self.controllers.len() - 1
        })
    }

    /// Returns `None` if the object with this uid has no Pods.
    pub fn controller(&self, uid: &str) -> Option<&Controller> {
        self.controllers.get(*self.by_uid.get(uid)?)
    }

    /// Returns the positions of the budgets that select these labels, in ascending order.
    pub fn budgets_over(&self, namespace: &str, labels: &StringMap) -> Vec<usize> {
        let candidates = self.by_selector.get(IndexKey::of_labels(namespace, labels.iter())).map(|it| **it);
        BTreeSet::from_iter(candidates).into_iter().filter(|&it| self.budgets[it].selects(namespace, labels)).collect()
    }

    /// Lists the nodes that have a Pod to evict.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_node.keys()
    }
}

impl Controller {
    /// Returns the kind and the name, as in `Deployment shop/web`.
    pub fn describe(&self) -> String {
        format!("{} {}/{}", self.owner.kind, self.namespace, self.owner.name)
    }
}
