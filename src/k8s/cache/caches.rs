//! One cache for each resource that is needed, shared by the webhook and the reconcilers, and the events that
//! tell subscribers of its changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use compact_str::CompactString;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    needs::{Need, Needs, Verb},
    store::{Health, Store},
};
use crate::{
    k8s::object::{Kind, Object, ObjectId, Paths, ResourceName},
    metrics::Metrics,
};

/// A change in a cache. By the time that a subscriber reads it, the cache may already hold a later state.
#[derive(Clone, Debug)]
pub enum CacheEvent {
    Object {
        id: ObjectId,
        previous: Option<Arc<Object>>,
        current: Option<Arc<Object>>,
        /// This is false if the only parts that changed are parts that the cache does not keep.
        has_changed: bool,
        /// The event comes from a list and not from a watch, so the change may have happened long ago.
        listed: bool,
    },
    /// A resource's health, its API version or Trimtab's permissions on it have changed. `epoch` counts
    /// these events, so that a reader can tell whether it has seen them all.
    Resource { resource: ResourceName, health: Health, epoch: u64 },
}

/// A subscriber's events, in order. The channel is unbounded so that a slow subscriber never holds up the
/// cache that admission reads.
pub struct Subscription {
    events: mpsc::UnboundedReceiver<CacheEvent>,
    /// The subscriber has caught up when this equals the caches' count of events.
    pub seen: u64,
}

impl Subscription {
    pub async fn next(&mut self) -> Option<CacheEvent> {
        self.events.recv().await.inspect(|_| self.seen += 1)
    }

    pub fn try_next(&mut self) -> Option<CacheEvent> {
        self.events.try_recv().ok().inspect(|_| self.seen += 1)
    }

    /// Returns how many events are waiting to be read.
    pub fn waiting(&self) -> usize {
        self.events.len()
    }
}

#[derive(Default)]
struct State {
    stores: HashMap<ResourceName, Store>,
    subscribers: Vec<mpsc::UnboundedSender<CacheEvent>>,
    event_count: u64,
}

impl State {
    fn broadcast(&mut self, event: &CacheEvent) {
        self.event_count += 1;
        self.subscribers.retain(|subscriber| subscriber.send(event.clone()).is_ok());
    }
}

/// The stores of all cached resources. Every change to one is sent to the subscribers as a [`CacheEvent`].
#[derive(Default)]
pub struct Caches {
    state: RwLock<State>,
    pub(super) needs: watch::Sender<Needs>,
    pub(super) epoch: watch::Sender<u64>,
    /// The API server confirmed these resourceVersions of objects, or their absence, at these times.
    pub(super) confirmed: Mutex<HashMap<(ObjectId, Option<CompactString>), Instant>>,
}

impl Caches {
    /// Starts, widens and stops watches, so that exactly these resources are cached.
    pub fn require(&self, needs: &Needs) {
        let mut resources = BTreeSet::from_iter(self.needs.borrow().0.keys().cloned());
        resources.extend(needs.0.keys().cloned());
        for resource in resources {
            // A store becomes usable without a new list if less of it is needed, or if it is needed again before its
            // watch has stopped. Controllers that were waiting for it need an event.
            self.update(&resource, |store| {
                let before = store.health();
                store.need = needs.0.get(&resource).cloned();
                ![before, Health::Syncing].contains(&store.health())
            });
        }
        self.needs.send_replace(needs.clone());
    }

    /// Returns a subscription to every event after this call.
    pub fn subscribe(&self) -> Subscription {
        let (sender, events) = mpsc::unbounded_channel();
        let mut state = self.state.write();
        state.subscribers.push(sender);
        Subscription { events, seen: state.event_count }
    }

    /// Returns how many events have been sent so far.
    pub fn event_count(&self) -> u64 {
        self.state.read().event_count
    }

    /// The epoch counts the [`CacheEvent::Resource`]s, so that a subscriber can say how far it has read.
    pub fn epoch(&self) -> watch::Receiver<u64> {
        self.epoch.subscribe()
    }

    /// Updates the metrics that describe the caches.
    pub fn measure(&self, metrics: &Metrics) {
        for (resource, store) in &self.state.read().stores {
            let labels = [("resource", resource.to_string())];
            if let Some(last_response) = store.last_response {
                metrics.cache_objects.get_or_create(&labels).set(store.objects().len() as i64);
                metrics.cache_age.get_or_create(&labels).set(last_response.elapsed().as_secs_f64());
            } else {
                metrics.cache_objects.remove(&labels);
                metrics.cache_age.remove(&labels);
            }
            if store.health() == Health::Synced {
                metrics.cache_version.get_or_create(&labels).set(store.newest_version);
            } else {
                metrics.cache_version.remove(&labels);
            }
        }
    }

    /// Reads a resource's store, or returns the default if the resource has none.
    pub(super) fn read<T: Default>(&self, resource: &ResourceName, read: impl FnOnce(&Store) -> T) -> T {
        self.state.read().stores.get(resource).map(read).unwrap_or_default()
    }

    /// Edits a resource's store without sending an event to the subscribers.
    pub(super) fn edit<T>(&self, resource: &ResourceName, edit: impl FnOnce(&mut Store) -> T) -> T {
        edit(self.state.write().stores.entry(resource.clone()).or_default())
    }

    /// Edits a resource's store, and sends a [`CacheEvent::Resource`] if `edit` returns true.
    pub(super) fn update(&self, resource: &ResourceName, edit: impl FnOnce(&mut Store) -> bool) {
        let mut state = self.state.write();
        let store = state.stores.entry(resource.clone()).or_default();
        if edit(store) {
            self.epoch.send_modify(|epoch| *epoch += 1);
            let (epoch, health) = (*self.epoch.borrow(), store.health());
            store.epoch = epoch;
            state.broadcast(&CacheEvent::Resource { resource: resource.clone(), health, epoch });
        }
    }

    /// Stores a version of an object, or removes the object if given `None`, and sends an event. `listed` says that the
    /// change comes from a list and not from a watch.
    pub fn put(&self, id: ObjectId, object: Option<Object>, listed: bool) {
        let mut state = self.state.write();
        let store = state.stores.entry(id.resource.clone()).or_default();
        let object = object.map(|object| Arc::new(store.compact(object)));
        // The event carries the id that the store keeps, so that queues do not hold a second copy.
        let id = object.as_ref().map_or(id, |object| object.id.clone());
        let previous = match &object {
            Some(object) => {
                store.newest_version = store.newest_version.max(object.resource_version.parse().unwrap_or(0));
                store.insert(object.clone())
            }
            None => store.remove(&id),
        };
        let has_changed =
            previous.as_ref().zip(object.as_ref()).is_none_or(|(previous, object)| previous.differs_from(object));
        state.broadcast(&CacheEvent::Object { id, previous, current: object, has_changed, listed });
    }

    /// Records that the resource is synced, after a complete list that had this field selector and kept these paths.
    pub fn finish_list(&self, resource: &ResourceName, keep: &Arc<Paths>, fields: Option<&'static str>) {
        self.update(resource, |store| {
            let changed = store.health != Health::Synced || store.listed != *keep || store.listed_fields != fields;
            (store.health, store.listed, store.listed_fields) = (Health::Synced, keep.clone(), fields);
            // Versions go back when etcd is restored from a snapshot.
            let versions = store.objects().values().filter_map(|object| object.resource_version.parse().ok());
            store.newest_version = versions.max().unwrap_or(0);
            changed
        });
    }

    /// Says that the API server has shown something which the cache lacks. The resource is listed again, unless its
    /// watch delivers an event soon.
    pub fn report_behind(&self, resource: &ResourceName) {
        self.read(resource, |store| store.behind.notify_waiters());
    }

    /// Does what a watch does when it finds that a resource cannot be listed.
    #[cfg(test)]
    pub fn set_health(&self, resource: &ResourceName, health: Health) {
        self.update(resource, |store| std::mem::replace(&mut store.health, health) != store.health);
    }

    pub fn health(&self, resource: &ResourceName) -> Health {
        self.read(resource, Store::health)
    }

    /// Returns the health for a subscriber that keeps its own copy of the objects, and has read the events up to this
    /// epoch. The cache is synced as soon as a list ends, but the copy only once it has had the event that says so.
    pub fn health_at(&self, resource: &ResourceName, epoch: u64) -> Health {
        self.read(resource, |store| if store.epoch > epoch { Health::Syncing } else { store.health() })
    }

    pub fn kind(&self, resource: &ResourceName) -> Option<Arc<Kind>> {
        self.read(resource, |store| store.kind.clone())
    }

    pub fn need(&self, resource: &ResourceName) -> Option<Need> {
        self.read(resource, |store| store.need.clone())
    }

    pub fn ids(&self, resource: &ResourceName) -> Vec<ObjectId> {
        self.read(resource, |store| store.objects().keys().cloned().collect())
    }

    pub fn ids_in(&self, resource: &ResourceName, namespace: &str) -> Vec<ObjectId> {
        self.read(resource, |store| store.in_namespace(resource, namespace).map(|it| it.id.clone()).collect())
    }

    /// Returns whether the watch has reached this resourceVersion. A version that is not a number counts as seen.
    pub fn has_seen(&self, resource: &ResourceName, version: &str) -> bool {
        version.parse().map_or(true, |version: u64| self.read(resource, |store| store.newest_version) >= version)
    }

    /// Starts a background check of whether RBAC allows the writes that Trimtab needs on this resource.
    pub fn review_access(&self, resource: &ResourceName) {
        self.edit(resource, |store| {
            store.awaits_access_review = true;
            store.access_review_requests.notify_one();
        });
    }

    /// Returns the verbs that RBAC is known to deny Trimtab, or `None` while an access review is under way.
    pub fn denied(&self, resource: &ResourceName) -> Option<BTreeSet<Verb>> {
        self.read(resource, |store| (!store.awaits_access_review).then(|| store.denied.clone()))
    }

    pub fn is_denied(&self, resource: &ResourceName, verb: Verb) -> bool {
        self.read(resource, |store| store.denied.contains(&verb))
    }
}
