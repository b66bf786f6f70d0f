//! The object that a policy is matched against, together with its Namespace and, for a Pod, its owners and its Node.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::k8s::{Needs, Object, ObjectId, Owner, Paths, ResourceName};

/// An object that a decision reads besides its target.
#[derive(Clone, Debug)]
pub enum Related {
    Known(Arc<Object>),
    /// There is no such object.
    Absent,
    /// The object may exist, but it is not in the cache. Nothing is removed because of that.
    Unknown,
}

/// The values of `--cluster-value`, which templates see as `cluster`. A plan may not know them.
pub type ClusterValues = Option<minijinja::Value>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub groups: Option<Vec<String>>,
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
    /// The CronJob of a Pod's Job.
    pub cron_job: Related,
    /// A Pod's Node. It is unknown until the Pod is bound.
    pub node: Related,
    pub cluster: ClusterValues,
    /// Who creates the object. That is known only during the admission of a create.
    pub user: Option<&'a User>,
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
        let [controller, workload, rollout, cron_job] = [const { Absent }; 4];
        let node = if object.id.resource == ResourceName::PODS { Related::Unknown } else { Absent };
        let (cluster, user, variables) = Default::default();
        Self { object, namespace, controller, workload, rollout, cron_job, node, cluster, user, variables, now }
    }

    pub fn in_cluster(self, cluster: &ClusterValues) -> Self {
        Self { cluster: cluster.clone(), ..self }
    }

    /// Returns the related object that templates see under this name.
    pub fn related(&self, variable: &str) -> Option<&Related> {
        match variable {
            "namespace" => Some(&self.namespace),
            "workload" => Some(&self.workload),
            "cronJob" => Some(&self.cron_job),
            "node" => Some(&self.node),
            _ => None,
        }
    }

    /// Adds what must be cached to read these paths of a variable, for a target of this resource.
    pub fn add_needs(needs: &mut Needs, resource: &ResourceName, variable: &str, paths: &Paths) {
        match (variable, *resource == ResourceName::PODS) {
            ("object", _) => needs.add(resource.clone(), paths, &[]),
            ("namespace", _) => needs.add(ResourceName::NAMESPACES, paths, &[]),
            ("workload", true) => {
                needs.add(ResourceName::REPLICA_SETS, &Paths::default(), &[]);
                let workloads = [
                    ResourceName::DEPLOYMENTS,
                    ResourceName::STATEFUL_SETS,
                    ResourceName::DAEMON_SETS,
                    ResourceName::JOBS,
                ];
                workloads.into_iter().for_each(|workload| needs.add(workload, paths, &[]));
            }
            ("cronJob", true) => {
                needs.add(ResourceName::JOBS, &Paths::default(), &[]);
                needs.add(ResourceName::CRON_JOBS, paths, &[]);
            }
            ("node", true) => {
                needs.add(ResourceName::PODS, &Paths::of(&["spec.nodeName"]), &[]);
                needs.add(ResourceName::NODES, paths, &[]);
            }
            _ => {}
        }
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
        let resource = Self::resource_of(owner);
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
        target.cron_job = match (resource, &target.controller) {
            (Some(ResourceName::JOBS), Related::Known(job)) => match job.controller() {
                Some(owner) if owner.is("batch", "CronJob") => find_owner(ResourceName::CRON_JOBS, owner),
                _ => Related::Absent,
            },
            (Some(ResourceName::JOBS), _) => Related::Unknown,
            _ => Related::Absent,
        };
        target
    }

    pub fn is_a_namespace(&self) -> bool {
        self.object.id.resource == ResourceName::NAMESPACES
    }

    /// Returns the name of the object's Namespace, or its own if it is a Namespace.
    pub fn namespace_name(&self) -> &str {
        if self.is_a_namespace() { &self.object.id.name } else { &self.object.id.namespace }
    }

    /// Returns the creation time. An object that is not stored yet is about to get the present time, in whole seconds.
    pub fn created(&self) -> Timestamp {
        self.object.created.unwrap_or_else(|| Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }

    /// Returns the resource of a Pod's controller, if it is one of [`Self::POD_CONTROLLERS`].
    pub fn resource_of(controller: &Owner) -> Option<&'static str> {
        let is_its_kind = |(kind, resource): &(&str, &str)| {
            controller.is(resource.split_once('.').map_or("", |(_, group)| group), kind)
        };
        Self::POD_CONTROLLERS.into_iter().find(is_its_kind).map(|(_, resource)| resource)
    }
}
