//! A ManagedCluster in the form that filters and prioritizers read.

use std::sync::{Arc, OnceLock};

use cel::common::value::Val;

use crate::{
    features::placement::api::{self, ManagedClusterSpec, ManagedClusterStatus, Taint},
    k8s::{Object, Quantity, StringMap},
};

/// The name of an object, which is cheap to clone.
pub type Name = Arc<str>;

/// A ManagedCluster, with the fields that scheduling reads already parsed.
pub struct Cluster {
    pub object: Arc<Object>,
    pub claims: StringMap,
    pub taints: Vec<Taint>,
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    /// The cluster as CEL sees it. It is built when an expression first reads it.
    pub(super) cel_value: OnceLock<Box<dyn Val>>,
}

impl Cluster {
    pub(super) fn parse(object: Arc<Object>) -> serde_json::Result<Self> {
        let (spec, status): (ManagedClusterSpec, ManagedClusterStatus) = api::read(&object)?;
        let allocatable = |resource: &str| {
            let amount = status.allocatable.get(resource).filter(|_| status.capacity.contains_key(resource))?;
            Quantity::parse(&amount.0).map(Quantity::to_f64)
        };
        Ok(Self {
            cpu: allocatable("cpu"),
            memory: allocatable("memory"),
            claims: status.cluster_claims.into_iter().map(|claim| (claim.name, claim.value)).collect(),
            taints: spec.taints,
            cel_value: OnceLock::new(),
            object,
        })
    }

    pub fn name(&self) -> &Name {
        &self.object.id.name
    }

    pub fn labels(&self) -> &StringMap {
        self.object.labels()
    }
}
