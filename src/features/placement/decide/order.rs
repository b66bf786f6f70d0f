//! Orders the writes to a Placement's pages, so that a cluster that stays selected is always listed in one of them.
//!
//! A cluster is removed from its old page only after it has been added to its new one. While the desired pages stay
//! the same, that holds even with a stale cache, because no step removes a cluster from the page where it belongs.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::{
    Leaving, Name, Page,
    page::leaving_among,
    page_store::{PageStore, StoredPage},
};
use crate::{
    features::placement::api,
    k8s::{Field, Object, ObjectId, Strings},
    keys::owners,
};

/// One API call that changes a page.
#[derive(Debug)]
pub enum Step {
    /// Creates an empty page with these labels. The clusters are in the status, which a create cannot set.
    Create(ObjectId, Strings),
    SetClusters(Arc<Object>, Vec<Name>, Leaving),
    SetLabels(Arc<Object>, Strings),
    Delete(Arc<Object>),
}

/// Returns the next write, or `None` if the stored pages equal the desired ones.
pub fn next_step(placement: &ObjectId, desired: &[Page], store: &PageStore) -> Option<Step> {
    let mut pages = Vec::new();
    for page in desired {
        let id = placement.beside(api::DECISIONS, &page.name);
        match store.get(&id) {
            Some(stored) => pages.push((page, stored)),
            None => return Some(Step::Create(id, page.labels(&placement.name))),
        }
    }
    // Consumers find pages by the Placement's label, so a page without it does not count as listing its clusters.
    let has_label = |stored: &StoredPage| stored.placement() == &*placement.name;
    let has = |stored: &StoredPage, cluster: &Name| has_label(stored) && stored.clusters.binary_search(cluster).is_ok();
    let moving: HashSet<&Name> =
        pages.iter().flat_map(|(page, stored)| page.clusters.iter().filter(|it| !has(stored, it))).collect();
    let must_keep = |stored: &StoredPage| {
        Vec::from_iter(stored.clusters.iter().filter(|it| has_label(stored) && moving.contains(it)).cloned())
    };
    let (done, pending): (Vec<_>, Vec<_>) =
        pages.iter().partition(|(page, stored)| page.clusters == stored.clusters && page.leaving == stored.leaving);
    let leaving = Leaving::from_iter(desired.iter().flat_map(|page| page.leaving.clone()));
    let set = |stored: &StoredPage, clusters: Vec<Name>| {
        let leaving = leaving_among(&clusters, &leaving);
        Step::SetClusters(stored.object.clone(), clusters, leaving)
    };

    let relabel = done.iter().find_map(|(page, stored)| {
        let labels = with_policy_labels(page.labels(&placement.name), &stored.object);
        (labels != stored.object.labels().to_map()).then(|| Step::SetLabels(stored.object.clone(), labels))
    });
    // A replaced cluster is marked before another page lists its successor. Otherwise a new leader would find one
    // cluster too many, and drop one at once.
    let mark = || {
        let is_unmarked = |page: &StoredPage| leaving.keys().any(|it| has(page, it) && !page.leaving.contains_key(it));
        let stored = store.of(placement).find(|page| is_unmarked(page))?;
        store.of(placement).nth(1).map(|_| set(stored, stored.clusters.clone()))
    };
    let finish = || {
        let (page, stored) = pending.iter().find(|(_, stored)| must_keep(stored).is_empty())?;
        Some(set(stored, page.clusters.clone()))
    };
    // Pages that swap clusters would wait for each other, so one of them briefly lists both its old and new ones.
    let widen = || {
        let (page, stored) = pending.iter().find(|(page, _)| page.clusters.iter().any(|it| moving.contains(it)))?;
        let both = BTreeSet::from_iter(page.clusters.iter().cloned().chain(must_keep(stored)));
        Some(set(stored, Vec::from_iter(both)))
    };
    let delete = || {
        let names: HashSet<_> = desired.iter().map(|page| &page.name).collect();
        let surplus = store.of(placement).find(|it| !names.contains(&it.object.id.name) && !it.object.deleting)?;
        Some(Step::Delete(surplus.object.clone()))
    };
    relabel.or_else(mark).or_else(finish).or_else(widen).or_else(delete)
}

/// Adds the labels that a MetadataPolicy has set on the page. Any other extra label is removed, but the policy
/// would only put these back.
fn with_policy_labels(mut labels: Strings, page: &Object) -> Strings {
    for key in owners(page).into_keys().filter(|key| key.field == Field::Label) {
        labels.entry(key.name.to_string()).or_insert_with(|| page.get(&key).unwrap_or_default().into());
    }
    labels
}
