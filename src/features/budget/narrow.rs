//! Narrows a selector until it matches no pods but one workload's.

use std::collections::BTreeMap;

use crate::{
    k8s::{Operator, Requirement, Selector, StringMap},
    workloads::{Index, Parent, PodGroup, PodSource, UNKNOWN_VALUE, Workload},
};

/// The selector with exclusions added, or `None` if some other controller's running pods cannot be
/// told from the workload's by their labels.
pub fn separate(index: &Index, workload: &Workload, selector: &Selector) -> Option<Selector> {
    let own: Vec<&StringMap> = index.pods_of(workload).chain([&workload.template]).map(|group| &group.labels).collect();
    let mut strangers: Vec<(&PodGroup, Option<&Selector>)> = index
        .selected_by(&workload.id().namespace, selector)
        .filter_map(|group| match index.parent(group) {
            Parent::Workload(parent) if parent.id() != workload.id() => Some((&**group, parent.selector.as_ref())),
            Parent::Other => Some((&**group, None)),
            Parent::Workload(_) | Parent::Unknown => None,
        })
        .collect();
    // Templates come first, so that the result does not change as their pods come and go.
    strangers.sort();
    let mut exclusions = Vec::<Requirement>::new();
    for (stranger, its_selector) in strangers {
        if !exclusions.iter().all(|exclusion| exclusion.allows(stranger.labels.get(&exclusion.key))) {
            continue;
        }
        match (tell_apart(&own, &stranger.labels, its_selector), &stranger.source) {
            (Some(exclusion), _) => exclusions.push(exclusion),
            // A template's pods may yet differ by their hash, and an orphan is about to be adopted.
            (None, PodSource::Template(_) | PodSource::Nobody) => {}
            (None, PodSource::ReplicaSet(_) | PodSource::Controller(_)) => return None,
        }
    }
    Some(selector.and(join_lists(exclusions)))
}

/// A requirement that all of `own` meet and the stranger does not.
fn tell_apart(own: &[&StringMap], stranger: &StringMap, its_selector: Option<&Selector>) -> Option<Requirement> {
    let only_theirs = (stranger.iter())
        .filter(|(key, value)| *value != UNKNOWN_VALUE && own.iter().all(|labels| labels.get(key) != Some(*value)))
        // What the stranger selects by cannot change; its other labels can.
        .min_by_key(|(key, _)| !its_selector.is_some_and(|selector| selector.lists(key)))
        .map(|(key, value)| Requirement::new(key, Operator::NotIn, [value]));
    only_theirs.or_else(|| {
        let is_only_ours =
            |key: &&str| !stranger.contains_key(key) && own.iter().all(|labels| labels.contains_key(key));
        own.first()?.keys().find(is_only_ours).map(Requirement::exists)
    })
}

/// One `NotIn` for each key.
fn join_lists(exclusions: Vec<Requirement>) -> impl Iterator<Item = Requirement> {
    let mut joined = BTreeMap::<_, Vec<String>>::new();
    for Requirement { key, operator, values } in exclusions {
        joined.entry((key, operator)).or_default().extend(values);
    }
    joined.into_iter().map(|((key, operator), values)| Requirement::new(&key, operator, values))
}
