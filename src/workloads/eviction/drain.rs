//! Judges one drain, of one node or of several at once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{BudgetState, Controller, Evictions, Pod};
use crate::terminal::counted;

/// Says, by uid, that a drain surges a workload, or why the policy that matches it does not.
pub type Surges = HashMap<Arc<str>, Result<(), String>>;

/// What a drain would meet and cost.
#[derive(Default)]
pub struct Drain<'a> {
    /// The budgets that would refuse an eviction, each with the reason.
    pub refusals: Vec<(&'a BudgetState, String)>,
    /// Pairs of budgets that select the same Pod, which then cannot be evicted.
    pub overlaps: Vec<[&'a BudgetState; 2]>,
    /// Why some Pods would have to wait until others have been replaced.
    pub delays: Vec<String>,
    /// These would be left with no ready Pod.
    pub outages: Vec<&'a Controller>,
    pub surged: Vec<&'a Controller>,
    /// The Pods that nothing would recreate, as `namespace/name`.
    pub bare_pods: Vec<&'a str>,
    pub pods_with_empty_dir: Vec<&'a str>,
}

/// What the drain asks of one budget.
#[derive(Default)]
struct Demand {
    disruptions: usize,
    /// How many of those are of Pods that nothing replaces, so that the budget never gets them back.
    for_good: usize,
    overlaps: Option<usize>,
}

impl Evictions {
    pub fn drain(&self, nodes: &[Arc<str>], surges: &Surges) -> Drain<'_> {
        let (mut drain, mut demands) = (Drain::default(), BTreeMap::<usize, Demand>::new());
        let mut ready_pods = BTreeMap::<usize, Vec<&Pod>>::new();
        let is_surged = |controller: usize| surges.get(&self.controllers[controller].owner.uid) == Some(&Ok(()));
        for pod in nodes.iter().filter_map(|node| self.by_node.get(node)).flatten() {
            let controller = pod.controller.map(|own| self.controllers[own].parent.unwrap_or(own));
            if let Some(controller) = controller.filter(|_| pod.is_ready) {
                ready_pods.entry(controller).or_default().push(pod);
            }
            drain.bare_pods.extend(controller.is_none().then_some(&*pod.name));
            drain.pods_with_empty_dir.extend(pod.has_empty_dir.then_some(&*pod.name));
            let Some(position) = pod.budget else { continue };
            let (budget, demand) = (&self.budgets[position], demands.entry(position).or_default());
            let is_free = match pod.is_ready {
                true => controller.is_some_and(is_surged) && budget.is_met(),
                false => budget.lets_unready_pods_go(),
            };
            demand.overlaps = demand.overlaps.or(pod.second_budget);
            demand.disruptions += usize::from(!is_free);
            demand.for_good += usize::from(!is_free && controller.is_none());
        }
        demands.into_iter().for_each(|(position, demand)| self.judge(&self.budgets[position], &demand, &mut drain));
        for (position, pods) in ready_pods {
            let controller = &self.controllers[position];
            if is_surged(position) {
                drain.surged.push(controller);
            } else if pods.len() == controller.ready_pods
                && self.can_all_go(&pods)
                && !controller.owner.is("batch", "Job")
            {
                drain.outages.push(controller);
            }
        }
        drain
    }

    fn judge<'a>(&'a self, budget: &'a BudgetState, demand: &Demand, drain: &mut Drain<'a>) {
        let allowed = budget.allowed();
        match demand {
            Demand { overlaps: Some(other), .. } => drain.overlaps.push([budget, &self.budgets[*other]]),
            Demand { disruptions, .. } if *disruptions <= allowed => {}
            _ if allowed == 0 => drain.refusals.push((budget, budget.refusal())),
            Demand { for_good, .. } if *for_good >= allowed => {
                let reason = format!("lets {} go, and nothing would replace the bare Pods", counted(allowed, "pod"));
                drain.refusals.push((budget, reason));
            }
            Demand { disruptions, .. } => {
                let pods = counted(*disruptions, "pod");
                drain.delays.push(format!("{} lets {allowed} of its {pods} here go at a time", budget.name));
            }
        }
    }

    /// Whether the budgets would let these Pods go at once.
    fn can_all_go(&self, pods: &[&Pod]) -> bool {
        let mut asked = BTreeMap::<usize, usize>::new();
        pods.iter().filter_map(|pod| pod.budget).for_each(|budget| *asked.entry(budget).or_default() += 1);
        pods.iter().all(|pod| pod.second_budget.is_none())
            && asked.into_iter().all(|(budget, count)| count <= self.budgets[budget].allowed())
    }
}
