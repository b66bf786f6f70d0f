//! The two annotations in which a surge is recorded on its Pod, so that any replica can carry it on or undo it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::k8s::{Object, Owner};

/// The annotation that holds a [`Request`].
pub const REQUESTED: &str = "trimtab.dev/eviction-requested";
/// The annotation that holds a [`Detached`].
pub const DETACHED: &str = "trimtab.dev/detached";

/// Says that a drain has asked to evict the Pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub v: u32,
    pub at: Timestamp,
    /// The drain was still asking at this time.
    pub last: Timestamp,
    /// How many surges, one after another, the Deployment's Pods on draining Nodes needed at that time.
    pub waves: u32,
}

/// Says that the Pod has been taken from its ReplicaSet.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detached {
    pub v: u32,
    pub at: Timestamp,
    pub policy: String,
    pub replica_set: Box<str>,
    /// The ReplicaSet's uid.
    pub uid: Arc<str>,
    /// How many ready Pods the Deployment had. The eviction waits until it would leave as many available.
    pub ready: u32,
}

impl Request {
    /// A drain that has not asked for this long has been abandoned, and its next attempt starts a new wait.
    pub const LIFETIME: Duration = Duration::from_secs(120);

    pub fn of(pod: &Object) -> Option<Self> {
        read(pod, REQUESTED)
    }
}

impl Detached {
    pub fn of(pod: &Object) -> Option<Self> {
        read(pod, DETACHED)
    }
}

fn read<T: DeserializeOwned>(pod: &Object, annotation: &str) -> Option<T> {
    serde_json::from_str(pod.annotation(annotation)?).ok()
}

/// Returns the Deployment that controls the Pod, if Trimtab has detached it. The field manager still shows that after
/// someone has removed the annotation.
pub fn detached_to(pod: &Object) -> Option<&Owner> {
    let is_ours = || pod.annotation(DETACHED).is_some() || pod.managers.includes_trimtab;
    pod.controller().filter(|owner| owner.is("apps", "Deployment") && is_ours())
}

/// Whether the Pod has something of a surge that must be undone unless the Pod is evicted.
pub fn is_marked(pod: &Object) -> bool {
    !pod.deleting && (detached_to(pod).is_some() || [REQUESTED, DETACHED].iter().any(|it| pod.annotation(it).is_some()))
}
