//! The types of OCM's six resources. Their doc comments are what `kubectl explain` shows.
//!
//! The schemas accept what OCM's accept, so the same manifest works with and without OCM on the hub.

mod cluster;
mod placement;
mod set;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

pub use self::{cluster::*, placement::*, set::*};
use crate::k8s::{Needs, Object, Paths, drop_nulls};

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
/// For how long a replaced cluster stays listed beside its successor.
pub const OVERLAP_ANNOTATION: &str = "trimtab.dev/move-overlap";

/// The types of a Placement's conditions.
pub const MISCONFIGURED: &str = "PlacementMisconfigured";
pub const SATISFIED: &str = "PlacementSatisfied";

/// Returns the resources and fields that must be cached for scheduling.
pub fn needs() -> Needs {
    let mut needs = Needs::default();
    // A CEL expression can read any field of a ManagedCluster.
    needs.add(CLUSTERS, &Paths::Whole, &[]);
    for resource in [SETS, BINDINGS, PLACEMENTS, DECISIONS, SCORES] {
        needs.add(resource, &Paths::of(&["spec", "status"]), &[]);
    }
    needs
}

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
            // kube assumes that every kind has a spec and requires it, but only a Placement must have one.
            schema.required.take_if(|_| crd.spec.names.kind != "Placement");
            schema.properties.get_or_insert_default().retain(|_, field| field.properties.is_some());
            drop_empty_defaults(schema);
        }
        crd
    })
}

/// Removes the empty defaults that come from the Rust types. The API server would write them into users' objects.
fn drop_empty_defaults(schema: &mut JSONSchemaProps) {
    schema.default.take_if(|default| !default.0.is_number() && default.0.as_str().is_none_or(str::is_empty));
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(drop_empty_defaults);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        drop_empty_defaults(item);
    }
}

/// Parses an object's spec, as [`read`] does.
pub fn spec<Spec: DeserializeOwned + Default>(object: &Object) -> serde_json::Result<Spec> {
    read(object).map(|(spec, IgnoredAny)| spec)
}

/// Parses an object's status, as [`read`] does.
pub fn status<Status: DeserializeOwned + Default>(object: &Object) -> serde_json::Result<Status> {
    read(object).map(|(IgnoredAny, status)| status)
}

/// Parses an object's spec and status. A null counts as an absent field, as it does for the API server.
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
    // Only objects from files contain nulls, so the slower way through a JSON tree is just the fallback.
    let Manifest { spec, status } = object.fields().or_else(|_| {
        let mut tree = object.fields()?;
        drop_nulls(&mut tree);
        serde_json::from_value(tree)
    })?;
    Ok((spec.unwrap_or_default(), status.unwrap_or_default()))
}
