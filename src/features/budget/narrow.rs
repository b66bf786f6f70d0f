//! Narrows a selector until it matches only the Pods of one workload, or of a group that shares a budget.

use std::collections::BTreeMap;

use crate::{
    k8s::{Operator, Requirement, Selector, StringMap},
    workloads::{Index, PodSource, UNKNOWN_VALUE, Workload},
};

/// Adds requirements that exclude the Pods which are foreign to the workloads. Returns `None` if another controller
/// has Pods that no label distinguishes from theirs.
pub fn narrow(index: &Index, workloads: &[&Workload], selector: &Selector) -> Option<Selector> {
    let own = workloads.iter().flat_map(|workload| index.pods_of(workload).chain([&workload.template]));
    let own: Vec<&StringMap> = own.map(|group| &group.labels).collect();
    let mut foreign = Vec::from_iter(index.selected_by(&workloads.first()?.id().namespace, selector));
    foreign.retain(|group| match index.parent(group) {
        Some(parent) => workloads.iter().all(|workload| parent.id() != workload.id()),
        None => !index.is_parent_unknown(group),
    });
    // Templates sort first, so that the result does not change as their Pods come and go.
    foreign.sort();
    let mut exclusions = Vec::<Requirement>::new();
    for group in foreign {
        if !exclusions.iter().all(|exclusion| exclusion.allows(group.labels.get(&exclusion.key))) {
            continue;
        }
        let its_selector = index.parent(group).and_then(|parent| parent.selector.as_ref());
        match (exclusion_for(&own, &group.labels, its_selector), &group.source) {
            (Some(exclusion), _) => exclusions.push(exclusion),
            // The Pods of a template may still differ by their template hash, and a matching Pod without a
            // controller is about to be adopted by one.
            (None, PodSource::Template(_) | PodSource::NoController) => {}
            (None, PodSource::ReplicaSet(_) | PodSource::Controller(_)) => return None,
        }
    }
    Some(selector.and(merge_by_key(exclusions)))
}

/// Returns a requirement that all of the `own` label sets meet and the `foreign` one does not.
fn exclusion_for(own: &[&StringMap], foreign: &StringMap, its_selector: Option<&Selector>) -> Option<Requirement> {
    let only_theirs = (foreign.iter())
        .filter(|(key, value)| *value != UNKNOWN_VALUE && own.iter().all(|labels| labels.get(key) != Some(*value)))
        // A label that the other workload selects by is preferred, because its Pods cannot change that one.
        .min_by_key(|(key, _)| !its_selector.is_some_and(|selector| selector.lists(key)))
        .map(|(key, value)| Requirement::new(key, Operator::NotIn, [value]));
    only_theirs.or_else(|| {
        let is_only_ours = |key: &&str| !foreign.contains_key(key) && own.iter().all(|labels| labels.contains_key(key));
        own.first()?.keys().find(is_only_ours).map(Requirement::exists)
    })
}

/// Merges the requirements that have the same key and operator, so that each key has one `NotIn`.
fn merge_by_key(exclusions: Vec<Requirement>) -> impl Iterator<Item = Requirement> {
    let mut joined = BTreeMap::<_, Vec<String>>::new();
    for Requirement { key, operator, values } in exclusions {
        joined.entry((key, operator)).or_default().extend(values);
    }
    joined.into_iter().map(|((key, operator), values)| Requirement::new(&key, operator, values))
}
