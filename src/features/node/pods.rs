//! Finds the Pods on a Node, which a `NoExecute` taint may evict.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde::Deserialize;

use super::scheduling::PodSpec;
use crate::k8s::{MIRROR, Object, ObjectId, Objects, ResourceName};

pub struct Pod {
    pub object: Arc<Object>,
    pub spec: PodSpec,
    pub is_running: bool,
}

impl Pod {
    pub const PATHS: &[&str] = &["spec.nodeName", "spec.tolerations", "status.phase"];

    /// Returns `None` for a Pod that an eviction cannot harm, because it has no Node, is ending, or is static.
    pub fn read(object: Arc<Object>) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            phase: String,
        }
        let (spec, Status { phase }): (PodSpec, _) = object.spec_and_status();
        let is_ending = object.deleting || matches!(&*phase, "Succeeded" | "Failed");
        let counts = !spec.node_name.is_empty() && !is_ending && object.annotation(MIRROR).is_none();
        counts.then(|| Self { object, spec, is_running: phase == "Running" })
    }
}

#[derive(Default)]
pub struct PodsByNode(HashMap<String, BTreeSet<ObjectId>>);

impl PodsByNode {
    pub fn of(objects: &dyn Objects) -> Self {
        let mut index = Self::default();
        objects.all(&ResourceName::PODS.into()).into_iter().for_each(|pod| index.update(None, Some(pod)));
        index
    }

    pub fn update(&mut self, previous: Option<Arc<Object>>, current: Option<Arc<Object>>) {
        if let Some(Pod { object, spec, .. }) = previous.and_then(Pod::read)
            && self.0.get_mut(&spec.node_name).is_some_and(|ids| ids.remove(&object.id) && ids.is_empty())
        {
            self.0.remove(&spec.node_name);
        }
        if let Some(Pod { object, spec, .. }) = current.and_then(Pod::read) {
            self.0.entry(spec.node_name).or_default().insert(object.id.clone());
        }
    }

    pub fn on<'a>(&'a self, node: &'a str, objects: &'a dyn Objects) -> impl Iterator<Item = Pod> {
        let pods = self.0.get(node).into_iter().flatten().filter_map(|id| Pod::read(objects.get(id)?));
        pods.filter(move |pod| pod.spec.node_name == node)
    }
}
