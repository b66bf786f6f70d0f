//! Resources by the name that a policy gives them, and as the cluster serves them.

use std::{fmt, sync::Arc};

use kube::api::ApiResource;
use serde::{Deserialize, Serialize};

/// A resource's name in the form `plural[.group]`, such as `pods` or `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ResourceName(Arc<str>);

impl ResourceName {
    pub const NAMESPACES: &str = "namespaces";
    pub const NODES: &str = "nodes";
    pub const PODS: &str = "pods";
    pub const SERVICES: &str = "services";
    pub const REPLICA_SETS: &str = "replicasets.apps";
    pub const DEPLOYMENTS: &str = "deployments.apps";
    pub const STATEFUL_SETS: &str = "statefulsets.apps";
    pub const DAEMON_SETS: &str = "daemonsets.apps";
    pub const JOBS: &str = "jobs.batch";
    pub const CRON_JOBS: &str = "cronjobs.batch";
    pub const ROLLOUTS: &str = "rollouts.argoproj.io";
    pub const BUDGETS: &str = "poddisruptionbudgets.policy";

    pub fn new(plural: &str, group: &str) -> Self {
        match group {
            "" => plural.into(),
            _ => Self(format!("{plural}.{group}").into()),
        }
    }

    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::plural(&()), &K::group(&()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn plural(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(plural, _)| plural)
    }

    /// Turns the name of a subresource, such as `pods/eviction`, into that of its resource.
    pub fn without_subresource(&self) -> Self {
        self.plural().split_once('/').map_or_else(|| self.clone(), |(plural, _)| Self::new(plural, self.group()))
    }

    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }
}

impl From<&str> for ResourceName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl PartialEq<&str> for ResourceName {
    fn eq(&self, name: &&str) -> bool {
        self.as_str() == *name
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A resource together with the API version and the kind under which it is served.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub resource: ResourceName,
    pub api: ApiResource,
}

impl Kind {
    pub fn new(resource: ResourceName, version: &str, kind: &str) -> Self {
        let gvk = kube::core::GroupVersionKind::gvk(resource.group(), version, kind);
        let api = ApiResource::from_gvk_with_plural(&gvk, resource.plural());
        Self { resource, api }
    }
}
