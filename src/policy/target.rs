//! An object, with what is known of its surroundings.

use std::sync::Arc;

use jiff::Timestamp;

use crate::k8s::{Object, ObjectId, Owner, ResourceName};

/// Unknown is not absent: nothing is removed on the strength of it.
#[derive(Clone, Debug)]
pub enum Related {
    Known(Arc<Object>),
    Absent,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub object: &'a Object,
    /// Absent for a cluster-scoped object, a Namespace included.
    pub namespace: Related,
    /// A Pod's direct controller.
    pub controller: Related,
    /// A Pod's Deployment, StatefulSet, DaemonSet or Job.
    pub workload: Related,
    /// A Pod's Argo Rollout.
    pub rollout: Related,
    /// Further variables that a feature gives to templates. One that is missing here is not known yet.
    pub variables: Vec<(&'static str, minijinja::Value)>,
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

    /// An object that is no Pod.
    pub fn within(object: &'a Object, namespace: Related, now: Timestamp) -> Self {
        let absent = || Related::Absent;
        Self {
            object,
            namespace,
            controller: absent(),
            workload: absent(),
            rollout: absent(),
            variables: Vec::new(),
            now,
        }
    }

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
            (None, _) => {}
        }
        target
    }

    pub fn is_a_namespace(&self) -> bool {
        self.object.id.resource == ResourceName::NAMESPACES
    }

    /// For an object that is not stored yet, the time that it is about to get: whole seconds.
    pub fn created(&self) -> Timestamp {
        self.object.created.unwrap_or_else(|| Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }
}

fn resource_of(controller: &Owner) -> Option<&'static str> {
    let is_it =
        |(kind, resource): &(&str, &str)| controller.is(resource.split_once('.').map_or("", |(_, group)| group), kind);
    Target::POD_CONTROLLERS.into_iter().find(is_it).map(|(_, resource)| resource)
}
