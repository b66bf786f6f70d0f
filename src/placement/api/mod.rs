//! OCM's six resources. Doc comments here are what `kubectl explain` shows.
//!
//! The schemas admit what OCM's do, so a manifest moves between the two settings unchanged.

mod cluster;
mod decision;
mod placement;
mod set;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde::{Deserialize, de::DeserializeOwned};

pub use self::{cluster::*, decision::*, placement::*, set::*};
use crate::cluster::{Object, drop_nulls};

pub const GROUP: &str = "cluster.open-cluster-management.io";

pub const CLUSTERS: &str = "managedclusters.cluster.open-cluster-management.io";
pub const SETS: &str = "managedclustersets.cluster.open-cluster-management.io";
pub const BINDINGS: &str = "managedclustersetbindings.cluster.open-cluster-management.io";
pub const PLACEMENTS: &str = "placements.cluster.open-cluster-management.io";
pub const DECISIONS: &str = "placementdecisions.cluster.open-cluster-management.io";
pub const SCORES: &str = "addonplacementscores.cluster.open-cluster-management.io";

pub const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";
pub const PLACEMENT_LABEL: &str = "cluster.open-cluster-management.io/placement";
pub const GROUP_NAME_LABEL: &str = "cluster.open-cluster-management.io/decision-group-name";
pub const GROUP_INDEX_LABEL: &str = "cluster.open-cluster-management.io/decision-group-index";
pub const DISABLE_ANNOTATION: &str = "cluster.open-cluster-management.io/experimental-scheduling-disable";

/// The types of a Placement's conditions.
pub const MISCONFIGURED: &str = "PlacementMisconfigured";
pub const SATISFIED: &str = "PlacementSatisfied";

pub fn crds() -> [CustomResourceDefinition; 6] {
    let crds = [
        ManagedCluster::crd(),
        ManagedClusterSet::crd(),
        ManagedClusterSetBinding::crd(),
        Placement::crd(),
        PlacementDecision::crd(),
        AddOnPlacementScore::crd(),
    ];
    crds.map(|mut crd| {
        for schema in crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()) {
            // kube takes every kind to have a spec, and to need one.
            schema.required.take_if(|_| crd.spec.names.kind != "Placement");
            schema.properties.get_or_insert_default().retain(|_, field| field.properties.is_some());
            drop_empty_defaults(schema);
        }
        crd
    })
}

/// They serve the Rust types; the API server would write them into users' objects.
fn drop_empty_defaults(schema: &mut JSONSchemaProps) {
    schema.default.take_if(|default| !default.0.is_number() && default.0.as_str().is_none_or(str::is_empty));
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(drop_empty_defaults);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        drop_empty_defaults(item);
    }
}

/// An object's spec and status. As for the API server, null is absent.
pub fn read<Spec, Status>(object: &Object) -> serde_json::Result<(Spec, Status)>
where
    Spec: DeserializeOwned + Default,
    Status: DeserializeOwned + Default,
{
    #[derive(Deserialize)]
    struct Manifest<Spec, Status> {
        spec: Option<Spec>,
        status: Option<Status>,
    }
    // Only a file has nulls, so most objects are spared the tree.
    let Manifest { spec, status } = object.fields().or_else(|_| {
        let mut tree = object.fields()?;
        drop_nulls(&mut tree);
        serde_json::from_value(tree)
    })?;
    Ok((spec.unwrap_or_default(), status.unwrap_or_default()))
}
