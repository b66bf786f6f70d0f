//! Objects that decisions are made from: the live caches, or a set that was read once.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    caches::Caches,
    store::{Health, Store},
};
use crate::k8s::{
    client::discovery::Crd,
    object::{Object, ObjectId, ResourceName},
};

/// Read access to objects, so that a decision works alike on the caches and in `trimtab plan`.
pub trait Objects {
    /// Returns whether the resource is complete, so that an object which is not found is known not to exist.
    fn is_synced(&self, resource: &ResourceName) -> bool;
    fn get(&self, id: &ObjectId) -> Option<Arc<Object>>;
    fn all(&self, resource: &ResourceName) -> Vec<Arc<Object>>;
    fn in_namespace(&self, resource: &ResourceName, namespace: &str) -> Vec<Arc<Object>>;
    /// Returns the objects whose controller has this uid.
    fn controlled_by(&self, resource: &ResourceName, uid: &str) -> Vec<Arc<Object>>;

    /// Returns when the resource's CRD was created, if it has one and that is known.
    fn crd_created(&self, _: &ResourceName) -> Option<Timestamp> {
        None
    }

    /// Returns the object only if its resource is synced, since a partly filled cache may hold an old version.
    fn get_synced(&self, id: &ObjectId) -> Option<Arc<Object>> {
        self.get(id).filter(|_| self.is_synced(&id.resource))
    }
}

impl Objects for Caches {
    fn is_synced(&self, resource: &ResourceName) -> bool {
        self.health(resource) == Health::Synced
    }

    fn crd_created(&self, resource: &ResourceName) -> Option<Timestamp> {
        self.read(resource, |store| if let Crd::Present { created, .. } = store.crd { created } else { None })
    }

    fn get(&self, id: &ObjectId) -> Option<Arc<Object>> {
        self.read(&id.resource, |store| store.objects().get(id).cloned())
    }

    fn all(&self, resource: &ResourceName) -> Vec<Arc<Object>> {
        self.read(resource, |store| store.objects().values().cloned().collect())
    }

    fn in_namespace(&self, resource: &ResourceName, namespace: &str) -> Vec<Arc<Object>> {
        self.read(resource, |store| store.in_namespace(resource, namespace).cloned().collect())
    }

    fn controlled_by(&self, resource: &ResourceName, uid: &str) -> Vec<Arc<Object>> {
        self.read(resource, |store| store.controlled_by(uid).cloned().collect())
    }
}

/// A set of objects that no watch keeps current. Every resource in it counts as synced.
#[derive(Default)]
pub struct Snapshot(BTreeMap<ResourceName, Store>);

impl Snapshot {
    /// Inserts the object, and returns the version that it replaces.
    pub fn insert(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        self.0.entry(object.id.resource.clone()).or_default().insert(object)
    }

    pub fn remove(&mut self, id: &ObjectId) -> Option<Arc<Object>> {
        self.0.get_mut(&id.resource)?.remove(id)
    }

    /// Returns all objects, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.values().flat_map(|store| store.objects().values())
    }
}

impl Objects for Snapshot {
    fn is_synced(&self, _: &ResourceName) -> bool {
        true
    }

    fn get(&self, id: &ObjectId) -> Option<Arc<Object>> {
        self.0.get(&id.resource)?.objects().get(id).cloned()
    }

    fn all(&self, resource: &ResourceName) -> Vec<Arc<Object>> {
        self.0.get(resource).into_iter().flat_map(|store| store.objects().values()).cloned().collect()
    }

    fn in_namespace(&self, resource: &ResourceName, namespace: &str) -> Vec<Arc<Object>> {
        self.0.get(resource).into_iter().flat_map(|store| store.in_namespace(resource, namespace)).cloned().collect()
    }

    fn controlled_by(&self, resource: &ResourceName, uid: &str) -> Vec<Arc<Object>> {
        self.0.get(resource).into_iter().flat_map(|store| store.controlled_by(uid)).cloned().collect()
    }
}
