//! The cached objects of one resource, and how far they can be trusted.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use tokio::sync::Notify;

use super::needs::{Need, Verb};
use crate::k8s::object::{Kind, Object, ObjectId, Paths};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Not known yet.
    #[default]
    Syncing,
    Synced,
    /// The cluster has no such resource.
    Absent,
    /// The resource cannot be listed, watched and patched by anyone.
    Unsupported,
    /// Trimtab may not list or watch it.
    Forbidden,
    Failing(String),
}

#[derive(Default)]
pub(super) struct Store {
    /// `None` once nobody needs the resource.
    pub need: Option<Need>,
    pub kind: Option<Arc<Kind>>,
    pub health: Health,
    /// The paths that the last complete list kept.
    pub listed: Arc<Paths>,
    pub denied: BTreeSet<Verb>,
    pub awaits_access_review: bool,
    /// This wakes the task that reviews Trimtab's access to the resource.
    pub access_review_requests: Arc<Notify>,
    /// The newest resourceVersion that the watch has delivered.
    pub progress: u64,
    /// When the API server last began to answer a list or a watch.
    pub answered: Option<Instant>,
    objects: BTreeMap<ObjectId, Arc<Object>>,
    by_controller: HashMap<Arc<str>, Vec<ObjectId>>,
}

impl Store {
    pub fn health(&self) -> Health {
        match (&self.need, &self.health) {
            (None, _) => Health::Syncing,
            (Some(need), Health::Synced) if !self.listed.covers(&need.paths) => Health::Syncing,
            (_, health) => health.clone(),
        }
    }

    pub fn objects(&self) -> &BTreeMap<ObjectId, Arc<Object>> {
        &self.objects
    }

    pub fn controlled_by(&self, uid: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.by_controller.get(uid).into_iter().flatten().filter_map(|id| self.objects.get(id))
    }

    /// Makes the object share memory with a sibling, and with its last version or its neighbour.
    pub fn compact(&self, mut object: Object) -> Object {
        let sibling = object.controller().and_then(|controller| self.controlled_by(&controller.uid).next());
        let neighbour = self.objects.range(..=&object.id).next_back().map(|(_, neighbour)| neighbour);
        sibling.into_iter().chain(neighbour).for_each(|other| object.share_with(other));
        object
    }

    /// Returns the version that this one replaces.
    pub fn insert(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        let old = self.remove(&object.id);
        if let Some(controller) = object.controller() {
            let siblings = self.by_controller.entry(controller.uid.clone()).or_default();
            siblings.insert(siblings.partition_point(|id| *id < object.id), object.id.clone());
        }
        self.objects.insert(object.id.clone(), object);
        old
    }

    pub fn remove(&mut self, id: &ObjectId) -> Option<Arc<Object>> {
        let old = self.objects.remove(id)?;
        if let Some(controller) = old.controller()
            && let Some(siblings) = self.by_controller.get_mut(&controller.uid)
            && let Ok(place) = siblings.binary_search(id)
        {
            siblings.remove(place);
            if siblings.is_empty() {
                self.by_controller.remove(&controller.uid);
            }
        }
        Some(old)
    }
}
