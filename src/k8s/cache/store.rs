//! The cached objects of one resource, and how far they can be trusted.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use tokio::sync::Notify;

use super::needs::{Need, Verb};
use crate::k8s::{
    client::discovery::Crd,
    object::{Kind, Object, ObjectId, Paths, ResourceName},
};

/// Whether a resource's cache can be used, and if not, why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// The list has not finished yet, or nothing needs the resource.
    #[default]
    Syncing,
    Synced,
    /// The cluster has no such resource.
    Absent,
    /// The API server serves the resource, but does not support list, watch and patch on it.
    Unsupported,
    /// Trimtab may not list or watch it.
    Forbidden,
    /// Listing the resource keeps failing with this error.
    Failing(String),
}

#[derive(Default)]
pub(super) struct Store {
    /// This is `None` while nothing needs the resource.
    pub need: Option<Need>,
    pub kind: Option<Arc<Kind>>,
    pub health: Health,
    /// The epoch of the last event about the resource as a whole.
    pub epoch: u64,
    /// The paths that the last complete list kept.
    pub listed: Arc<Paths>,
    /// The field selector of that list.
    pub listed_fields: Option<&'static str>,
    pub denied: BTreeSet<Verb>,
    pub awaits_access_review: bool,
    /// This wakes the task that reviews Trimtab's access to the resource.
    pub access_review_requests: Arc<Notify>,
    /// The objects were listed under this CRD.
    pub crd: Crd,
    /// This tells the watch that the API server has shown something which the store lacks.
    pub behind: Arc<Notify>,
    /// The newest resourceVersion that the last list and the watch after it have delivered.
    pub newest_version: u64,
    /// The last time that the API server began to answer a list or a watch.
    pub last_response: Option<Instant>,
    objects: BTreeMap<ObjectId, Arc<Object>>,
    by_controller: HashMap<Arc<str>, Vec<ObjectId>>,
}

impl Store {
    /// Returns the health as readers see it. A store is not synced while it lacks a path or an object that is needed.
    pub fn health(&self) -> Health {
        let lacks = |need: &Need| {
            !self.listed.covers(&need.paths) || self.listed_fields.is_some() && self.listed_fields != need.fields
        };
        match (&self.need, &self.health) {
            (None, _) => Health::Syncing,
            (Some(need), Health::Synced) if lacks(need) => Health::Syncing,
            (_, health) => health.clone(),
        }
    }

    pub fn objects(&self) -> &BTreeMap<ObjectId, Arc<Object>> {
        &self.objects
    }

    pub fn in_namespace(&self, resource: &ResourceName, namespace: &str) -> impl Iterator<Item = &Arc<Object>> {
        let objects = self.objects.range(ObjectId::new(resource.clone(), namespace, "")..).map(|(_, object)| object);
        objects.take_while(move |object| &*object.id.namespace == namespace)
    }

    pub fn controlled_by(&self, uid: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.by_controller.get(uid).into_iter().flatten().filter_map(|id| self.objects.get(id))
    }

    /// Makes the object share memory with two that are probably similar: one with the same controller, and either its
    /// own last version or the object before it in the store.
    pub fn compact(&self, mut object: Object) -> Object {
        let sibling = object.controller().and_then(|controller| self.controlled_by(&controller.uid).next());
        let neighbour = self.objects.range(..=&object.id).next_back().map(|(_, neighbour)| neighbour);
        sibling.into_iter().chain(neighbour).for_each(|other| object.share_with(other));
        object
    }

    /// Inserts the object, and returns the version that it replaces.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_with_a_field_selector_meets_only_a_need_with_the_same_one() {
        let health = |listed_fields, fields| {
            let need = Some(Need { fields, ..Need::default() });
            Store { need, health: Health::Synced, listed_fields, ..Store::default() }.health()
        };
        let some = Some("reason=FailedCreate");
        assert_eq!([health(some, some), health(None, some)], [Health::Synced, Health::Synced]);
        assert_eq!([health(some, None), health(some, Some("reason=Other"))], [Health::Syncing, Health::Syncing]);
    }
}
