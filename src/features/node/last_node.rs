//! Keeps one Node on which Trimtab can run. Without it, nothing could remove the taint that keeps Trimtab out.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    pods::Pod,
    scheduling::{PodSpec, Taint},
};
use crate::k8s::{Object, ObjectId, Objects, ResourceName, Selector};

/// A write that was started has ended after this long.
const LONGEST_WRITE: SignedDuration = SignedDuration::from_secs(30);

/// Trimtab's own Deployment. Its template counts and not its Pods, so nothing changes while those are Pending.
#[derive(Default)]
pub struct OwnDeployment {
    namespace: Arc<str>,
    selector: Option<Selector>,
    pub template: PodSpec,
}

impl OwnDeployment {
    pub const PATHS: &[&str] = &[
        "spec.selector",
        "spec.template.spec.affinity.nodeAffinity",
        "spec.template.spec.nodeSelector",
        "spec.template.spec.tolerations",
    ];

    /// Returns `None` if Trimtab runs outside the cluster. A Deployment that cannot be read tolerates nothing.
    pub fn find(id: &ObjectId, objects: &dyn Objects) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            selector: Option<Selector>,
            template: Template,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Template {
            spec: PodSpec,
        }
        if !objects.is_synced(&id.resource) {
            return Some(Self::default());
        }
        let (Spec { selector, template }, IgnoredAny) = objects.get(id)?.spec_and_status();
        Some(Self { namespace: id.namespace.clone(), selector, template: template.spec })
    }

    pub fn selects(&self, pod: &Object) -> bool {
        pod.id.namespace == self.namespace && self.selector.as_ref().is_some_and(|it| it.matches(pod.labels()))
    }

    /// Whether one of Trimtab's Pods runs on another Node, and is not about to be evicted from it.
    pub fn runs_elsewhere(&self, node: &Object, objects: &dyn Objects) -> bool {
        let own = objects.all(&ResourceName::PODS.into()).into_iter().filter(|pod| self.selects(pod));
        own.filter_map(Pod::read).any(|Pod { spec, is_running, .. }| {
            let stays = |other: Arc<Object>| !Taint::all_of(&other).any(|taint| spec.is_evicted_by(taint));
            is_running
                && spec.node_name != *node.id.name
                && objects.get(&node.id.beside(ResourceName::NODES, &spec.node_name)).is_some_and(stays)
        })
    }
}

/// The Nodes that are about to get a taint which keeps Trimtab out. Many writes are under way at once, and the cache
/// shows none of them yet.
#[derive(Default)]
pub struct PendingTaints {
    nodes: HashMap<Arc<str>, AllowedWrite>,
    /// Policies that are not in force would taint these Nodes too. Only those policies' findings depend on them.
    in_dry_runs: HashSet<Arc<str>>,
}

struct AllowedWrite {
    /// The write is conditional on this resourceVersion, so it cannot succeed once the Node has another.
    version: String,
    /// The taint is no longer wanted, but a write of it may be under way until this time.
    until: Option<Timestamp>,
}

impl PendingTaints {
    /// Whether Trimtab can run on some other Node that is not about to be tainted.
    pub fn has_other_node(
        &self,
        node: &Object,
        own: &OwnDeployment,
        objects: &dyn Objects,
        is_dry_run: bool,
        now: Timestamp,
    ) -> bool {
        let is_pending = |other: &Object| {
            let is_live = |it: &AllowedWrite| {
                it.version == other.resource_version.as_str() && it.until.is_none_or(|until| now < until)
            };
            self.nodes.get(&other.id.name).is_some_and(is_live)
                || is_dry_run && self.in_dry_runs.contains(&other.id.name)
        };
        // Nodes are tainted in the order of their names, so the search is shortest from the end.
        let mut others = objects.all(&node.id.resource).into_iter().rev().filter(|other| other.id != node.id);
        others.any(|other| !is_pending(&other) && own.template.can_run_on(&other))
    }

    /// Records whether the Node may now be tainted by a policy in force.
    pub fn set_in_force(&mut self, node: &Object, is_pending: bool, now: Timestamp) {
        let (name, version) = (&node.id.name, node.resource_version.as_str());
        match self.nodes.get_mut(name) {
            _ if is_pending => {
                _ = self.nodes.insert(name.clone(), AllowedWrite { version: version.into(), until: None })
            }
            Some(write) if write.version == version => write.until = write.until.or(Some(now + LONGEST_WRITE)),
            _ => _ = self.nodes.remove(name),
        }
    }

    /// Records whether a policy that is not in force would taint the Node.
    pub fn set_in_dry_run(&mut self, node: &Object, is_pending: bool) {
        if is_pending {
            self.in_dry_runs.insert(node.id.name.clone());
        } else {
            self.in_dry_runs.remove(&node.id.name);
        }
    }

    pub fn forget(&mut self, node: &str) {
        self.nodes.remove(node);
        self.in_dry_runs.remove(node);
    }
}
