//! Narrows a selector until it matches only the Pods of one workload, or of a group that shares a budget.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use crate::{
    k8s::{Operator, Requirement, Selector, StringMap},
    workloads::{Index, PodGroup, PodSource, UNKNOWN_VALUE, Workload},
};

/// A selector excludes at most this many other workloads by name, if there is another way. Otherwise, among workloads
/// that all share one selector, each budget would list all the others and be rewritten whenever one is added.
const MOST_NEIGHBOURS: usize = 100;

/// Adds requirements that exclude the Pods which are foreign to the workloads. Returns `None` if another controller
/// has Pods that no label distinguishes from theirs.
pub fn narrow(index: &Index, workloads: &[&Workload], selector: &Selector) -> Option<Selector> {
    let own = workloads.iter().flat_map(|workload| index.pods_of(workload).chain([&workload.template]));
    let own: Vec<&StringMap> = own.map(|group| &group.labels).collect();
    let (template, ids) = (&workloads.first()?.template, HashSet::<_>::from_iter(workloads.iter().map(|it| it.id())));
    let is_foreign = |group: &&Arc<PodGroup>| match index.parent(group) {
        Some(parent) => !ids.contains(parent.id()),
        None => !index.is_parent_unknown(group),
    };
    let is_crowded = |selector: &Selector, counts: &dyn Fn(&PodGroup) -> bool| {
        let templates = index.selected_by(&template.namespace, selector).filter(|it| it.is_a_template() && counts(it));
        templates.filter(is_foreign).nth(MOST_NEIGHBOURS).is_some()
    };
    let mut selector = selector.clone();
    if is_crowded(&selector, &|_| true) {
        let mut by_own_label = template.labels.keys().filter_map(|key| Some(selector.and([inclusion_for(&own, key)?])));
        match by_own_label.find(|narrower| !is_crowded(narrower, &|_| true)) {
            Some(narrower) => selector = narrower,
            // A budget that exists stays, however long its selector has become.
            None if ids.iter().any(|id| index.budgets_made_for(id).next().is_some()) => {}
            None if is_crowded(&selector, &|other| other.labels == template.labels) => return None,
            None => {}
        }
    }
    let mut foreign = Vec::from_iter(index.selected_by(&template.namespace, &selector).filter(is_foreign));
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

/// Returns the requirement that this label has one of its values in the `own` label sets, if they all have it.
fn inclusion_for(own: &[&StringMap], key: &str) -> Option<Requirement> {
    let values = own.iter().map(|labels| labels.get(key).filter(|value| *value != UNKNOWN_VALUE));
    Some(Requirement::new(key, Operator::In, values.collect::<Option<BTreeSet<_>>>()?))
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
