//! The events that the caches send to their subscribers.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::store::Health;
use crate::k8s::object::{Object, ObjectId, ResourceName};

/// A change in a cache. By the time that a subscriber reads it, the cache may already hold a later state.
#[derive(Clone, Debug)]
pub enum CacheEvent {
    Object {
        id: ObjectId,
        previous: Option<Arc<Object>>,
        current: Option<Arc<Object>>,
        /// This is false if the only parts that changed are parts that the cache does not keep.
        visible: bool,
        /// The event comes from a list and not from a watch, so the change may have happened long ago.
        listed: bool,
    },
    /// A resource's health, its API version or Trimtab's permissions on it have changed.
    Resource { resource: ResourceName, health: Health, epoch: u64 },
}

/// A subscriber's events, in order. The channel is unbounded so that a slow subscriber never holds up the
/// cache that admission reads.
pub struct Subscription {
    pub(super) events: mpsc::UnboundedReceiver<CacheEvent>,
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
