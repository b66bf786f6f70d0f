//! The CRDs of the group trimtab.dev.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use crate::{node::NodeFacts, report, rulebook::policy_crds};

pub fn own() -> impl Iterator<Item = CustomResourceDefinition> {
    policy_crds().into_iter().chain([NodeFacts::crd(), report::crd()])
}
