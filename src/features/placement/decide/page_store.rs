//! Keeps each Placement's stored and desired pages, and counts how many pages list each cluster.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{Leaving, Name, Page, Replaced};
use crate::{
    features::placement::api::{self, PlacementDecisionStatus},
    k8s::{Object, ObjectId},
};

/// A PlacementDecision as the API server has it.
pub struct StoredPage {
    pub object: Arc<Object>,
    /// The clusters in its status, sorted by name.
    pub clusters: Vec<Name>,
    pub leaving: Leaving,
}

impl StoredPage {
    /// Returns the name of the Placement in the page's label, or an empty string if it has no such label.
    pub fn placement(&self) -> &str {
        self.object.labels().get(api::PLACEMENT_LABEL).unwrap_or_default()
    }

    pub fn to_page(&self) -> Page {
        let labels = self.object.labels();
        Page {
            name: self.object.id.name.clone(),
            group_index: labels.get(api::GROUP_INDEX_LABEL).and_then(|index| index.parse().ok()).unwrap_or(0),
            group_name: labels.get(api::GROUP_NAME_LABEL).map(String::from).unwrap_or_default(),
            clusters: self.clusters.clone(),
            leaving: self.leaving.clone(),
        }
    }

    fn placement_id(&self) -> ObjectId {
        self.object.id.beside(api::PLACEMENTS, self.placement())
    }
}

#[derive(Default)]
pub struct PageStore {
    stored: HashMap<ObjectId, StoredPage>,
    by_placement: HashMap<ObjectId, BTreeSet<ObjectId>>,
    /// The pages that each decided Placement should have. They count in `usage` instead of its stored pages, so
    /// that later decisions see this one before it is written.
    desired: HashMap<ObjectId, Vec<Page>>,
    usage: Usage,
}

/// How many pages list each cluster.
#[derive(Default)]
struct Usage(HashMap<Name, u32>);

impl Usage {
    fn add(&mut self, clusters: &[Name]) {
        clusters.iter().for_each(|cluster| *self.0.entry(cluster.clone()).or_default() += 1);
    }

    fn subtract(&mut self, clusters: &[Name]) {
        for cluster in clusters {
            match self.0.get_mut(cluster) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.0.remove(cluster)),
            }
        }
    }
}

impl PageStore {
    /// Takes in a page's new version, or its deletion. Returns the Placements that its old label, its new label and
    /// its name point to.
    pub(super) fn update(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> serde_json::Result<Vec<ObjectId>> {
        let new = object.map(|object| self.parse(object)).transpose()?;
        let mut placements = Vec::from_iter(Page::placement_of(&id.name).map(|name| id.beside(api::PLACEMENTS, name)));
        if let Some(old) = self.stored.remove(id) {
            let placement = old.placement_id();
            if self.by_placement.get_mut(&placement).is_some_and(|pages| pages.remove(id) && pages.is_empty()) {
                self.by_placement.remove(&placement);
            }
            if !self.desired.contains_key(&placement) {
                self.usage.subtract(&old.clusters);
            }
            placements.push(placement);
        }
        if let Some(new) = new {
            let placement = new.placement_id();
            self.by_placement.entry(placement.clone()).or_default().insert(id.clone());
            if !self.desired.contains_key(&placement) {
                self.usage.add(&new.clusters);
            }
            self.stored.insert(id.clone(), new);
            placements.push(placement);
        }
        placements.dedup();
        Ok(placements)
    }

    fn parse(&self, object: Arc<Object>) -> serde_json::Result<StoredPage> {
        let status: PlacementDecisionStatus = api::status(&object)?;
        let shared = |name: &Name| self.usage.0.get_key_value(name).map_or(name, |(known, _)| known).clone();
        let mut clusters = Vec::from_iter(status.decisions.iter().map(|decision| shared(&decision.cluster_name)));
        clusters.sort_unstable();
        let leaving =
            status.decisions.iter().filter_map(|it| Some((it.cluster_name.clone(), Replaced::parse(&it.reason)?)));
        Ok(StoredPage { object, clusters, leaving: leaving.collect() })
    }

    /// Sets the pages that the Placement should have. With `None`, its stored pages count in the usage again.
    pub fn set_desired(&mut self, placement: &ObjectId, pages: Option<Vec<Page>>) {
        self.usage.subtract(&self.listed_by(placement));
        match pages {
            Some(pages) => self.desired.insert(placement.clone(), pages),
            None => self.desired.remove(placement),
        };
        self.usage.add(&self.listed_by(placement));
    }

    pub fn desired(&self, placement: &ObjectId) -> Option<&[Page]> {
        self.desired.get(placement).map(Vec::as_slice)
    }

    pub fn get(&self, page: &ObjectId) -> Option<&StoredPage> {
        self.stored.get(page)
    }

    /// Returns the stored pages that carry the Placement's label.
    pub fn of(&self, placement: &ObjectId) -> impl Iterator<Item = &StoredPage> {
        self.by_placement.get(placement).into_iter().flatten().filter_map(|id| self.stored.get(id))
    }

    /// Returns the clusters that the Placement lists, each once for every page that lists it.
    pub fn listed_by(&self, placement: &ObjectId) -> Vec<Name> {
        match self.desired(placement) {
            Some(pages) => pages.iter().flat_map(|page| &page.clusters).cloned().collect(),
            None => self.of(placement).flat_map(|page| &page.clusters).cloned().collect(),
        }
    }

    /// Returns the clusters that the Placement has replaced and still lists.
    pub fn leaving(&self, placement: &ObjectId) -> Leaving {
        match self.desired(placement) {
            Some(pages) => pages.iter().flat_map(|page| page.leaving.clone()).collect(),
            None => self.of(placement).flat_map(|page| page.leaving.clone()).collect(),
        }
    }

    /// Returns how many pages, in all namespaces, list each cluster.
    pub fn usage(&self) -> &HashMap<Name, u32> {
        &self.usage.0
    }
}
