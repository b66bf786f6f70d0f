//! The types of `status.flux` in the report. Their doc comments are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{List, Text};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Flux {
    /// Whether the cluster has Flux's CRDs. If not, nothing is counted.
    pub installed: bool,
    /// Its release, as its CRDs are labelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// Its Deployments, with those that are not ready first.
    pub controllers: List<FluxController>,
    /// Its objects, each counted once.
    pub kinds: List<KindCounts>,
    /// The objects that are failing.
    pub failing: List<NamedObject>,
    /// The objects that wait for a dependency.
    #[serde(default)]
    pub waiting: List<NamedObject>,
    /// The objects that are suspended.
    #[serde(default)]
    pub suspended: List<NamedObject>,
    /// The Kustomization that --flux-root names, if it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<RootState>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct FluxController {
    /// Whether it has replicas, and all of them are ready and up to date.
    pub ready: bool,
    /// Namespace/name.
    pub name: Text,
    /// The image of its first container.
    pub image: Text,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindCounts {
    /// Such as Kustomization.
    pub kind: Text,
    /// Ready at their current spec, or of a type that is never reconciled.
    pub ready: usize,
    /// Not Ready, other than for a dependency.
    pub failing: usize,
    /// Being reconciled, or waiting for a dependency.
    pub progressing: usize,
    /// Suspended, whatever their conditions say.
    pub suspended: usize,
    /// The total size of their artifacts.
    pub artifact_bytes: i64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct NamedObject {
    /// Such as Kustomization.
    pub kind: Text,
    /// Namespace/name.
    pub name: Text,
    /// The message of its Ready condition.
    pub message: Text,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RootState {
    /// Namespace/name.
    pub name: Text,
    /// Ready, Failing, Progressing or Suspended.
    pub state: Text,
    /// The message of its Ready condition.
    pub message: Text,
    /// Kind/namespace/name.
    pub source: Text,
    /// That source's address, without credentials.
    pub url: Text,
    /// The path within the source.
    pub path: Text,
    /// What was last applied.
    pub revision: Text,
}
