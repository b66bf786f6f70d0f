//! The object that a policy is matched against, together with its Namespace and, for a Pod, its owners.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::k8s::{Object, ObjectId, Owner, ResourceName};

/// An object that a decision reads besides its target.
#[derive(Clone, Debug)]
pub enum Related {
    Known(Arc<Object>),
    /// There is no such object.
    Absent,
    /// The object may exist, but it is not in the cache. Nothing is removed because of that.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub object: &'a Object,
    /// This is absent for a cluster-scoped object, and so for a Namespace too.
    pub namespace: Related,
    /// A Pod's direct controller.
    pub controller: Related,
    /// A Pod's Deployment, StatefulSet, DaemonSet or Job.
    pub workload: Related,
    /// A Pod's Argo Rollout.
    pub rollout: Related,
    /// A feature gives these further variables to templates. One that is missing here counts as not known yet.
    pub variables: BTreeMap<&'static str, minijinja::Value>,
    pub now: Timestamp,
}

impl<'a> Target<'a> {
    /// The controllers of Pods whose selectors Trimtab reads, as (kind, resource).
    pub const POD_CONTROLLERS: [(&'static str, &'static str); 4] = [
        ("ReplicaSet", ResourceName::REPLICA_SETS),
        ("StatefulSet", ResourceName::STATEFUL_SETS),
        ("DaemonSet", ResourceName::DAEMON_SETS),
        ("Job", ResourceName::JOBS),
    ];

    /// Makes a target without owners, for an object that is not a Pod.
    pub fn within(object: &'a Object, namespace: Related, now: Timestamp) -> Self {
        use Related::Absent;
        Self { object, namespace, controller: Absent, workload: Absent, rollout: Absent, variables: [].into(), now }
    }

    /// Looks up the object's Namespace and a Pod's owners with `find`.
    pub fn gather(object: &'a Object, now: Timestamp, mut find: impl FnMut(&ObjectId) -> Option<Arc<Object>>) -> Self {
        let namespace = match object.id.namespace_id() {
            Some(id) if id != object.id => find(&id).map_or(Related::Unknown, Related::Known),
            _ => Related::Absent,
        };
        let mut target = Self::within(object, namespace, now);
        let Some(owner) = object.controller().filter(|_| object.id.resource == ResourceName::PODS) else {
            return target;
        };
        let mut find_owner = |resource: &str, owner: &Owner| {
            let found = find(&object.id.beside(resource, &owner.name));
            found.filter(|found| found.uid == owner.uid).map_or(Related::Unknown, Related::Known)
        };
        let resource = resource_of(owner);
        target.controller = resource.map_or(Related::Unknown, |resource| find_owner(resource, owner));
        match (resource, &target.controller) {
            (Some(ResourceName::REPLICA_SETS), Related::Known(replica_set)) => match replica_set.controller() {
                Some(owner) if owner.is("apps", "Deployment") => {
                    target.workload = find_owner(ResourceName::DEPLOYMENTS, owner)
                }
                Some(owner) if owner.is("argoproj.io", "Rollout") => {
                    target.rollout = find_owner(ResourceName::ROLLOUTS, owner)
                }
                _ => {}
            },
            (Some(_), controller) => target.workload = controller.clone(),
            // A Pod that is detached for a drain still belongs to its Deployment.
            (None, _) if owner.is("apps", "Deployment") => {
                target.workload = find_owner(ResourceName::DEPLOYMENTS, owner)
            }
            (None, _) => {}
        }
        target
    }

    pub fn is_a_namespace(&self) -> bool {
        self.object.id.resource == ResourceName::NAMESPACES
    }

    /// Returns the creation time. An object that is not stored yet is about to get the present time, in whole seconds.
    pub fn created(&self) -> Timestamp {
        self.object.created.unwrap_or_else(|| Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }
}

/// Returns the resource of a Pod's controller, if it is one of [`Target::POD_CONTROLLERS`].
fn resource_of(controller: &Owner) -> Option<&'static str> {
    let is_its_kind =
        |(kind, resource): &(&str, &str)| controller.is(resource.split_once('.').map_or("", |(_, group)| group), kind);
    Target::POD_CONTROLLERS.into_iter().find(is_its_kind).map(|(_, resource)| resource)
}
