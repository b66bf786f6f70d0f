//! The name by which an object is known everywhere.

use std::{fmt, ops::Deref, sync::Arc};

use super::resource::ResourceName;

/// An object's resource, namespace and name. It is a single pointer, because every store and queue holds one for each
/// object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(Arc<Names>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Names {
    pub resource: ResourceName,
    /// This is empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    /// This is empty during the admission of an object that has only a `generateName`.
    pub name: Arc<str>,
}

impl Deref for ObjectId {
    type Target = Names;

    fn deref(&self) -> &Names {
        &self.0
    }
}

impl ObjectId {
    pub fn new(resource: impl Into<ResourceName>, namespace: &str, name: &str) -> Self {
        Self::of(resource.into(), namespace.into(), name.into())
    }

    pub fn of(resource: ResourceName, namespace: Arc<str>, name: Arc<str>) -> Self {
        Self(Arc::new(Names { resource, namespace, name }))
    }

    /// Returns the id of another object in the same namespace.
    pub fn beside(&self, resource: &str, name: &str) -> Self {
        Self::of(resource.into(), self.namespace.clone(), name.into())
    }

    /// Returns the id of this object's Namespace, or its own id if it is a Namespace.
    pub fn namespace_id(&self) -> Option<Self> {
        if self.resource == ResourceName::NAMESPACES {
            Some(self.clone())
        } else {
            (!self.namespace.is_empty())
                .then(|| Self::of(ResourceName::NAMESPACES.into(), Arc::default(), self.namespace.clone()))
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{}/{}", self.resource, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.resource, self.name),
        }
    }
}
