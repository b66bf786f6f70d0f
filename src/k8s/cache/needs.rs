//! What Trimtab reads of each resource, and with which verbs it writes to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::k8s::object::{Paths, ResourceName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Create,
    Patch,
    Delete,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }
}

/// Returns a ClusterRole rule, ready to paste, that allows reading the resource and writing it with these verbs.
pub fn rbac_rule(resource: &ResourceName, writes: &BTreeSet<Verb>) -> String {
    let verbs: Vec<_> = ["get", "list", "watch"].into_iter().chain(writes.iter().map(|verb| verb.as_str())).collect();
    format!("{{apiGroups: [{:?}], resources: [{:?}], verbs: {verbs:?}}}", resource.group(), resource.plural())
}

/// What Trimtab reads of a resource, and how it writes to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Need {
    pub paths: Arc<Paths>,
    pub writes: BTreeSet<Verb>,
    /// If this field selector is set, only the objects that it selects are needed.
    pub fields: Option<&'static str>,
}

/// The resources that must be cached, each with the union of what its users need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs(pub BTreeMap<ResourceName, Need>);

impl Needs {
    pub fn add(&mut self, resource: impl Into<ResourceName>, paths: &Paths, writes: &[Verb]) {
        let need = self.0.entry(resource.into()).or_default();
        Arc::make_mut(&mut need.paths).extend(paths);
        need.writes.extend(writes);
        need.fields = None;
    }

    /// Adds only the objects that a field selector selects. Beside any other need, the whole resource is cached.
    pub fn add_where(&mut self, resource: impl Into<ResourceName>, paths: &Paths, fields: &'static str) {
        let need = self.0.entry(resource.into()).or_insert_with(|| Need { fields: Some(fields), ..Need::default() });
        Arc::make_mut(&mut need.paths).extend(paths);
        need.fields.take_if(|other| *other != fields);
    }

    pub fn extend(&mut self, other: &Self) {
        for (resource, need) in &other.0 {
            match need.fields {
                Some(fields) => self.add_where(resource.clone(), &need.paths, fields),
                None => self.add(resource.clone(), &need.paths, &Vec::from_iter(need.writes.iter().copied())),
            }
        }
    }
}
