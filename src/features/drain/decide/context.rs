//! The inputs of the decisions, and how they lead from a Pod to its Deployment, its policy and its Node.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    super::{
        records::{Request, detached_to},
        rules::DrainRules,
    },
    node::NodeState,
};
use crate::{
    k8s::{Object, ObjectId, Objects, ResourceName},
    policy::{MatchResult, Policies, PolicyMeta, Target},
    workloads::{Index, PodState, Workload},
};

/// The clocks of two replicas may differ by this much. A record from further in the future was not made by Trimtab.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub struct Context<'a> {
    pub policies: &'a Policies,
    /// This has the Deployments and the budgets.
    pub index: &'a Index,
    pub objects: &'a dyn Objects,
    pub now: Timestamp,
}

/// One of a Deployment's Pods that has neither finished nor begun to terminate.
pub struct Pod {
    pub object: Arc<Object>,
    pub state: PodState,
    pub is_detached: bool,
}

impl<'a> Context<'a> {
    /// Returns the Deployment of a Pod that is in one of its ReplicaSets, or has been detached from one.
    pub fn deployment_of(&self, pod: &Object) -> Option<&'a Workload> {
        let through_replica_set = || {
            let owner = pod.controller().filter(|owner| owner.is("apps", "ReplicaSet"))?;
            let set = self.objects.get(&pod.id.beside(ResourceName::REPLICA_SETS, &owner.name))?;
            set.controller().filter(|_| set.uid == owner.uid).cloned()
        };
        let owner = detached_to(pod).cloned().or_else(through_replica_set)?;
        let deployment = self.index.workload(&pod.id.beside(ResourceName::DEPLOYMENTS, &owner.name))?;
        (deployment.object.uid == owner.uid && !deployment.object.deleting).then_some(deployment)
    }

    /// Lists every DrainPolicy, with the highest rank first, and says whether it matches the Deployment.
    pub fn matches(&self, deployment: &Workload) -> Vec<(&'a PolicyMeta, &'a DrainRules, MatchResult)> {
        let target =
            Target::gather(&deployment.object, self.now, |id| self.objects.get(id)).in_cluster(&self.policies.cluster);
        self.policies.of().map(|(policy, rules)| (policy, rules, policy.scope.evaluate(&target))).collect()
    }

    pub fn node_of(&self, pod: &PodState) -> NodeState {
        let node = pod.node.as_ref().and_then(|name| self.objects.get(&ObjectId::new(ResourceName::NODES, "", name)));
        NodeState::of(node.as_deref())
    }

    /// Lists the Pods that have been detached and are not terminating, in the order of their names.
    pub fn detached_pods(&self, deployment: &Workload) -> Vec<Arc<Object>> {
        let mut pods = self.objects.controlled_by(&ResourceName::PODS.into(), &deployment.object.uid);
        pods.retain(|pod| !pod.deleting && detached_to(pod).is_some());
        pods
    }

    /// Returns the request on the Pod, unless its drain has been abandoned.
    pub fn request_on(&self, pod: &Object) -> Option<Request> {
        Request::of(pod)
            .filter(|it| self.is_plausible(it.at.max(it.last)) && self.now < after(it.last, Request::LIFETIME))
    }

    pub fn is_plausible(&self, recorded: Timestamp) -> bool {
        recorded <= after(self.now, CLOCK_SKEW)
    }
}

pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}
