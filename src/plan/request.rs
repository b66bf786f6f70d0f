//! What `plan` is asked for, and the kinds and planners that it has to answer with.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{kind_and_name::KindAndName, planner::Planner};
use crate::{
    k8s::{Kind, Needs, ObjectId},
    policy::Policies,
};

pub struct PlanRequest {
    pub target: Option<KindAndName>,
    pub namespace: Option<String>,
    /// This is the namespace that Trimtab runs in.
    pub own_namespace: String,
    /// Manifests of these kinds are checked against their schemas.
    pub crds: Vec<CustomResourceDefinition>,
    /// This has every kind of policy, and no policy.
    pub no_policies: Policies,
    pub planners: Vec<Box<dyn Planner>>,
}

impl PlanRequest {
    pub(super) fn extra_kinds(&self) -> Vec<Kind> {
        self.planners.iter().filter_map(|planner| planner.extra_kind()).collect()
    }

    pub(super) fn prepare(&mut self, named: &[ObjectId]) -> Needs {
        let mut needs = Needs::default();
        self.planners.iter_mut().for_each(|planner| needs.extend(&planner.prepare(named)));
        needs
    }
}
