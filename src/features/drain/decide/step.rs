//! Builds the patches that detach a Pod and undo that.

use std::sync::Arc;

use json_patch::PatchOperation;
use serde_json::{Value, json};

use super::super::{
    api::DrainPolicy,
    records::{DETACHED, Detached, REQUESTED},
};
use crate::{
    k8s::{Edits, Key, Object, patch},
    policy::PolicyId,
};

/// One write to a Pod.
pub struct Step {
    pub pod: Arc<Object>,
    pub action: Action,
    pub patch: Vec<PatchOperation>,
    pub policy: Option<PolicyId>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Detach,
    /// The Pod goes back to its ReplicaSet, for this reason.
    Reattach(String),
    /// The Pod is not detached, and only loses its annotations.
    Forget,
}

impl Step {
    pub fn detach(pod: &Arc<Object>, deployment: &Object, record: &Detached) -> Self {
        let edits = Edits::from([(Key::annotation(DETACHED), serde_json::to_string(record).ok())]);
        let patch = with_controller(pod, &edits, Some(json!(deployment.controller_reference())));
        Self {
            pod: pod.clone(),
            action: Action::Detach,
            patch,
            policy: Some(PolicyId::of::<DrainPolicy>(&record.policy)),
        }
    }

    /// The reference has no `blockOwnerDeletion`, because setting that takes more permissions.
    pub fn reattach(pod: &Arc<Object>, name: &str, uid: &str, why: String) -> Self {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true});
        let policy = Detached::of(pod).map(|record| PolicyId::of::<DrainPolicy>(&record.policy));
        let patch = with_controller(pod, &without_records(pod), Some(owner));
        Self { pod: pod.clone(), action: Action::Reattach(why), patch, policy }
    }

    pub fn forget(pod: &Arc<Object>) -> Self {
        let patch = with_controller(pod, &without_records(pod), None);
        Self { pod: pod.clone(), action: Action::Forget, patch, policy: None }
    }

    /// Says what the step does, for the log and the policy's status.
    pub fn describe(&self) -> String {
        let name = &self.pod.id.name;
        match &self.action {
            Action::Detach => format!("detach Pod {name}"),
            Action::Reattach(why) => format!("reattach Pod {name}, because {why}"),
            Action::Forget => format!("remove the note of an eviction from Pod {name}"),
        }
    }
}

fn without_records(pod: &Object) -> Edits {
    [REQUESTED, DETACHED]
        .map(Key::annotation)
        .into_iter()
        .filter(|key| pod.get(key).is_some())
        .map(|key| (key, None))
        .collect()
}

/// The new controller takes the place of the old one, because some service meshes rely on a Pod having one owner.
fn with_controller(pod: &Object, edits: &Edits, controller: Option<Value>) -> Vec<PatchOperation> {
    let mut operations = patch::guarded(pod, edits);
    if let Some((controller, place)) = controller.zip(pod.owners.iter().position(|it| Some(it) == pod.controller())) {
        let path = ["metadata", "ownerReferences", &place.to_string()];
        operations.extend([patch::remove(&path), patch::put(&path, controller)]);
    }
    operations
}
