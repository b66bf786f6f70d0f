//! What the reconciler has worked out from the caches' events. Admission and the report read it too.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::{Mutex, RwLock};

use super::decide::History;
use crate::{
    k8s::{Caches, Health, ObjectId, ResourceName},
    workloads::Index,
};

#[derive(Default)]
pub struct State {
    pub index: RwLock<Index>,
    pub histories: Mutex<HashMap<ObjectId, History>>,
    /// The epoch of the caches, as far as their events have reached the index.
    epoch: AtomicU64,
}

impl State {
    pub fn reach(&self, epoch: u64) {
        self.epoch.store(epoch, Ordering::Release);
    }

    /// Returns the health of a resource in the index, which is filled a little later than its cache.
    pub fn health(&self, resource: &ResourceName, caches: &Caches) -> Health {
        caches.health_at(resource, self.epoch.load(Ordering::Acquire))
    }
}
