//! Tells when the cache has caught up with a write. Until it has, a reconcile would only repeat the write.

use std::sync::Arc;

use crate::k8s::{Caches, Object, ObjectId, ResourceName};

pub enum Expectation {
    /// The cache of this resource is expected to reach this resourceVersion.
    Version(ResourceName, String),
    /// The cache is expected to hold something other than this version, where `None` stands for no object.
    Replaced(ObjectId, Option<Arc<Object>>),
}

impl Expectation {
    pub fn is_satisfied(&self, caches: &Caches) -> bool {
        match self {
            Self::Version(resource, version) => caches.has_seen(resource, version),
            Self::Replaced(id, old) => {
                caches.get(id).as_ref().map(|now| &now.resource_version)
                    != old.as_ref().map(|old| &old.resource_version)
            }
        }
    }
}
