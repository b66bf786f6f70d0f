//! The request for a plan: the user's arguments, together with the kinds and planners of all features.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{kind_and_name::KindAndName, planner::Planner};
use crate::{
    k8s::{Kind, Needs, Object, ObjectId, ResourceName, Strings},
    policy::{Policies, SystemNamespaces},
};

pub struct PlanRequest {
    /// The one object to explain, if the user named one.
    pub target: Option<KindAndName>,
    /// The value of `--namespace`.
    pub namespace: Option<String>,
    /// Policies leave these namespaces alone by default. Trimtab's own is among them.
    pub namespaces: SystemNamespaces,
    /// A Namespace that the files lack is taken from these, or else gets the `namespace_labels`.
    pub borrowed_namespaces: Vec<Arc<Object>>,
    pub namespace_labels: Strings,
    /// Whether to go on without the resources that the user may not list.
    pub skips_forbidden: bool,
    /// Manifests of these kinds are checked against their schemas.
    pub crds: Vec<CustomResourceDefinition>,
    /// An empty collection that knows every kind of policy.
    pub no_policies: Policies,
    pub planners: Vec<Box<dyn Planner>>,
}

impl PlanRequest {
    /// Returns the kinds that `--policy` accepts although they are not policies, such as Placement.
    pub(super) fn extra_kinds(&self) -> impl Iterator<Item = Kind> {
        self.planners.iter().filter_map(|planner| planner.extra_kind())
    }

    pub(super) fn is_extra_kind(&self, resource: &ResourceName) -> bool {
        self.extra_kinds().any(|kind| kind.resource == *resource)
    }

    /// Whether the resource is in the API group of an extra kind.
    pub(super) fn is_in_extra_group(&self, resource: &ResourceName) -> bool {
        self.extra_kinds().any(|kind| kind.resource.group() == resource.group())
    }

    /// Calls [`Planner::prepare`] on every planner, and returns what they need between them.
    pub(super) fn prepare(&mut self, named: &[ObjectId]) -> Needs {
        let mut needs = Needs::default();
        self.planners.iter_mut().for_each(|planner| needs.extend(&planner.prepare(named)));
        needs
    }
}
