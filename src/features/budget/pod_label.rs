//! `selectPodsBy: ParentResourceHash`: puts a label on each Pod that names its workload.

use std::sync::LazyLock;

use jiff::Timestamp;

use super::{api::BudgetPolicy, decide::Winner, rules::BudgetRules};
use crate::{
    k8s::{CacheEvent, Caches, Key, ObjectId, Objects, ResourceName},
    keys::{DesiredKeys, DesiredValue, Input, KeySource, Phase, Round},
    policy::{Policies, Related, Target, api::Mode},
    policy_set::{PolicyChanges, PolicySet},
    workloads::{Budget, PARENT_HASH_LABEL, parent_hash, pods_of},
};

static KEY: LazyLock<Key> = LazyLock::new(|| Key::label(PARENT_HASH_LABEL));

pub struct PodLabel;

impl KeySource for PodLabel {
    /// Taking the label off the Pods while their budget selects by it would leave them unprotected.
    fn prepare(&self, input: &mut Input, _: &PolicySet, objects: &dyn Objects, phase: Phase) {
        let (pod, budgets) = (input.object, &ResourceName::BUDGETS.into());
        if !matches!(phase, Phase::Repair { .. }) || !pod.labels().contains_key(PARENT_HASH_LABEL) {
            return;
        }
        let (budgets, is_its_own) = match (&input.workload, &input.rollout) {
            (Related::Known(workload), _) | (_, Related::Known(workload)) => {
                (objects.controlled_by(budgets, &workload.uid), true)
            }
            (Related::Absent, Related::Absent) => return,
            // The workload cannot be read, so its budget is known only by what it selects.
            _ => (objects.in_namespace(budgets, &pod.id.namespace), false),
        };
        let mut selectors = budgets.into_iter().filter_map(|budget| Budget::read(budget).spec.selector);
        let is_relied_on =
            selectors.any(|it| it.mentions(PARENT_HASH_LABEL) && (is_its_own || it.matches(pod.labels())));
        input.relied_on.extend(is_relied_on.then(|| KEY.clone()));
    }

    fn desired<'p>(&self, round: &Round<'_, 'p>, desired: &mut Vec<DesiredKeys<'p>>) {
        desired.extend(desired_label(round.policies, round.input));
    }

    fn map_event(&self, event: &CacheEvent, policy_set: &PolicySet, caches: &Caches) -> Vec<ObjectId> {
        let CacheEvent::Object { id, previous, current, has_changed: true, .. } = event else { return Vec::new() };
        let is_read =
            id.resource == ResourceName::BUDGETS && policy_set.watches.reads(&ResourceName::PODS.into(), &id.resource);
        let owners = previous.iter().chain(current).filter(|_| is_read).filter_map(|budget| budget.controller());
        owners.flat_map(|owner| pods_of(caches, &owner.uid)).collect()
    }

    /// Any BudgetPolicy can win a workload from one that labels Pods, or lose a workload to one.
    fn map_policies(&self, changes: &PolicyChanges, objects: &dyn Objects, now: Timestamp) -> Vec<ObjectId> {
        let sets = [changes.old, changes.new];
        let labels_pods = |set: &&PolicySet| set.policies.of::<BudgetRules>().any(|(_, rules)| rules.labels_pods());
        if !sets.iter().any(labels_pods) || !changes.ids.iter().any(|id| id.is::<BudgetPolicy>()) {
            return Vec::new();
        }
        let pods = objects.all(&ResourceName::PODS.into()).into_iter().filter(|pod| {
            let input = Input::gather(pod, changes.new, now, |id| objects.get_synced(id));
            let [old, new] = sets.map(|set| desired_label(&set.policies, &input));
            old != new || new.is_some_and(|keys| changes.ids.contains(&keys.policy.id))
        });
        pods.map(|pod| pod.id.clone()).collect()
    }
}

/// The active policy that wins a Pod's workload decides whether the Pod gets the label.
fn desired_label<'a>(policies: &'a Policies, pod: &Target) -> Option<DesiredKeys<'a>> {
    let desired = |policy, value| DesiredKeys::new(policy, Mode::Enforce, false, vec![(&*KEY, value)]);
    let unknown = || {
        let labelling = policies.of::<BudgetRules>().find(|(policy, rules)| policy.is_active() && rules.labels_pods());
        labelling.map(|(policy, _)| desired(policy, DesiredValue::Unknown))
    };
    let workload = match (&pod.workload, &pod.rollout) {
        (Related::Known(workload), _) | (_, Related::Known(workload)) => workload,
        (Related::Absent, Related::Absent) => return None,
        _ => return unknown(),
    };
    match Winner::among(policies, &Target::within(workload, pod.namespace.clone(), pod.now).in_cluster(&pod.cluster)) {
        Winner::Policy(policy, rules) if rules.labels_pods() => {
            Some(desired(policy, DesiredValue::Value(parent_hash(workload).into())))
        }
        Winner::Unknown => unknown(),
        _ => None,
    }
}
