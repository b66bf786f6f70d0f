//! The drain reconciler. For a Deployment it detaches Pods and has the findings. For a Pod it undoes a surge, which
//! needs neither the Deployment nor a policy.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use futures::future::BoxFuture;
use jiff::Timestamp;
use kube::{Client, Resource};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::{
    api::DrainPolicy,
    decide::{Action, Cleanup, Context, Detachment, NodeState, findings},
    records::{detached_to, is_marked},
    rules::{CLAIMS, INDEXED, has_policies},
    write::Write,
};
use crate::{
    controller::{Inputs, Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{CacheEvent, Caches, Health, Object, ObjectId, Objects, Recorder, ResourceName},
    metrics::Metrics,
    policy::{Category, Finding},
    policy_set::{PolicyChanges, PolicySet},
    workloads::{Index, PodState},
};

pub struct DrainReconciler {
    client: Client,
    caches: Arc<Caches>,
    metrics: Arc<Metrics>,
    /// This is empty while there is no DrainPolicy. The webhook reads it too.
    index: Arc<RwLock<Index>>,
    is_indexing: bool,
    /// The epoch of the caches, as far as their events have reached the index.
    epoch: u64,
    /// The Pods that are detached or have one of a surge's annotations. Outside a drain there are none, and most events
    /// then cost nothing.
    marked: BTreeSet<ObjectId>,
    detached: HashSet<ObjectId>,
    /// These detached Pods should have been reattached by now.
    overdue: HashSet<ObjectId>,
}

impl DrainReconciler {
    pub fn new(client: Client, inputs: &Inputs, index: &Arc<RwLock<Index>>) -> Self {
        let (caches, metrics, index) = (inputs.caches.clone(), inputs.metrics.clone(), index.clone());
        let (marked, detached, overdue) = Default::default();
        Self { client, caches, metrics, index, is_indexing: false, epoch: 0, marked, detached, overdue }
    }

    fn all_ids(&self) -> Vec<ObjectId> {
        self.index.read().workload_ids().chain(&self.marked).cloned().collect()
    }

    fn marked_in(&self, namespace: &str) -> impl Iterator<Item = &ObjectId> {
        let from_first = self.marked.range(ObjectId::new(ResourceName::PODS, namespace, "")..);
        from_first.take_while(move |id| *id.namespace == *namespace)
    }

    /// Lists these Pods together with their Deployments.
    fn with_deployments<'a>(&self, pods: impl Iterator<Item = &'a ObjectId>) -> Vec<ObjectId> {
        let deployment = |id: &ObjectId| self.deployment_of(&*self.caches.get(id)?);
        pods.flat_map(|id| [Some(id.clone()), deployment(id)]).flatten().collect()
    }

    /// Returns the Deployment that controls a ReplicaSet or a Pod, directly or not.
    fn deployment_of(&self, object: &Object) -> Option<ObjectId> {
        let direct = |object: &Object| {
            let owner = object.controller().filter(|owner| owner.is("apps", "Deployment"))?;
            Some(object.id.beside(ResourceName::DEPLOYMENTS, &owner.name))
        };
        let set = || self.caches.get(&object.id.beside(ResourceName::REPLICA_SETS, &object.controller()?.name));
        direct(object).or_else(|| direct(&*set()?))
    }

    fn map_object(&mut self, id: &ObjectId, versions: [&Option<Arc<Object>>; 2]) -> Vec<ObjectId> {
        let deployments =
            |this: &Self| Vec::from_iter(versions.into_iter().flatten().filter_map(|it| this.deployment_of(it)));
        let mut ids = match id.resource.as_str() {
            ResourceName::PODS => {
                let was_marked = self.marked.remove(id);
                self.marked.extend(versions[1].as_ref().filter(|pod| is_marked(pod)).map(|_| id.clone()));
                let is_affected = was_marked || self.marked.contains(id);
                return if is_affected { [deployments(self), vec![id.clone()]].concat() } else { Vec::new() };
            }
            _ if !self.is_indexing => return Vec::new(),
            ResourceName::NODES => {
                let [before, after] = versions.map(|node| NodeState::of(node.as_deref()));
                return self.with_deployments(self.marked.iter().filter(|_| before != after));
            }
            ResourceName::NAMESPACES => {
                let deployments = self.caches.ids_in(&ResourceName::DEPLOYMENTS.into(), &id.name);
                return self.marked_in(&id.name).cloned().chain(deployments).collect();
            }
            ResourceName::DEPLOYMENTS | ResourceName::BUDGETS => self.index.write().update(id, self.caches.get(id)),
            ResourceName::REPLICA_SETS => deployments(self),
            CLAIMS => self.caches.ids_in(&ResourceName::DEPLOYMENTS.into(), &id.namespace),
            _ => return Vec::new(),
        };
        ids.extend(self.with_deployments(self.marked_in(&id.namespace)));
        ids
    }

    /// Whether every resource that the decisions read has been listed, or has failed to be.
    fn can_decide(&self, policy_set: &PolicySet) -> bool {
        let mut read = policy_set.watches.awaited_for(&DrainPolicy::kind(&())).iter();
        policy_set.revision > 0 && read.all(|resource| self.caches.health_at(resource, self.epoch) != Health::Syncing)
    }

    fn reconcile_deployment(&self, id: &ObjectId, context: &Context) -> Reconciliation<Write> {
        let deployment = context.index.workload(id).filter(|it| !it.object.deleting);
        let Some(deployment) = deployment else { return Reconciliation::default() };
        let mut findings = findings(deployment, context);
        let detachment = self.marked_in(&id.namespace).next().and_then(|_| context.detach(deployment));
        let write = detachment.map(|Detachment { steps, max_surge }| {
            findings.extend(
                steps.iter().filter_map(|it| Some(Finding::new(it.policy.as_ref()?, Category::Pending, it.describe()))),
            );
            Write { steps, deployment: Some(deployment.clone()), max_surge: Some(max_surge) }
        });
        Reconciliation { findings, write, requeue_at: None }
    }

    fn reconcile_pod(pod: &Arc<Object>, context: &Context) -> Reconciliation<Write> {
        match context.cleanup(pod) {
            Cleanup::Nothing => Reconciliation::default(),
            Cleanup::At(time) => {
                Reconciliation { requeue_at: instant_of(time, context.now), ..Reconciliation::default() }
            }
            Cleanup::Now(step) => Reconciliation {
                findings: Vec::from_iter(
                    step.policy.iter().map(|it| Finding::new(it, Category::Pending, step.describe())),
                ),
                write: Some(Write {
                    deployment: context.deployment_of(pod).and_then(|it| context.index.workload(it.id())).cloned(),
                    steps: vec![step],
                    max_surge: None,
                }),
                requeue_at: None,
            },
        }
    }

    fn measure(&mut self, id: &ObjectId, is_detached: bool, is_overdue: bool) {
        for (set, belongs) in [(&mut self.detached, is_detached), (&mut self.overdue, is_overdue)] {
            _ = if belongs { set.insert(id.clone()) } else { set.remove(id) };
        }
        self.metrics.detached_pods.set(self.detached.len() as i64);
        self.metrics.overdue_detached_pods.set(self.overdue.len() as i64);
    }
}

impl Reconciler for DrainReconciler {
    const NAME: &'static str = "drains";
    type Write = Write;
    type Outcome = ();

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        self.all_ids()
    }

    fn map_policies(&mut self, changes: &PolicyChanges) -> Vec<ObjectId> {
        if self.is_indexing != has_policies(&changes.new.policies) {
            self.is_indexing = !self.is_indexing;
            let indexed = INDEXED.into_iter().filter(|_| self.is_indexing);
            let index = Index::of(indexed.flat_map(|resource| self.caches.all(&resource.into())));
            *self.index.write() = index;
        }
        match changes.old.revision == 0 || changes.ids.iter().any(|id| id.is::<DrainPolicy>()) {
            true => self.all_ids(),
            false => Vec::new(),
        }
    }

    fn map_event(&mut self, event: &CacheEvent, policy_set: &PolicySet) -> Vec<ObjectId> {
        match event {
            CacheEvent::Resource { resource, epoch, .. } => {
                self.epoch = *epoch;
                let is_read = policy_set.watches.awaited_for(&DrainPolicy::kind(&())).contains(resource);
                if is_read { self.all_ids() } else { Vec::new() }
            }
            // Any new version of a Pod counts, because the writes are guarded by its resourceVersion.
            CacheEvent::Object { id, previous, current, has_changed, .. }
                if *has_changed || self.marked.contains(id) =>
            {
                self.map_object(id, [previous, current])
            }
            CacheEvent::Object { .. } => Vec::new(),
        }
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Write> {
        if !self.can_decide(policy_set) {
            return Reconciliation::default();
        }
        let index = self.index.read();
        let context =
            Context { policies: &policy_set.policies, index: &index, objects: &*self.caches, now: Timestamp::now() };
        if id.resource != ResourceName::PODS {
            return self.reconcile_deployment(id, &context);
        }
        let pod = self.caches.get(id).filter(|pod| is_marked(pod));
        let reconciliation = pod.as_ref().map(|pod| Self::reconcile_pod(pod, &context)).unwrap_or_default();
        drop(index);
        let is_detached = pod.is_some_and(|pod| detached_to(&pod).is_some());
        self.measure(id, is_detached, is_detached && reconciliation.requeue_at.is_none());
        reconciliation
    }

    fn write(&mut self, write: Write) -> BoxFuture<'static, WriteResult<()>> {
        let (client, caches) = (self.client.clone(), self.caches.clone());
        // A cache that lacks a cordon would have a surge undone again and again, and the timeout would never end.
        let reads_nodes = self.is_indexing && caches.health(&ResourceName::NODES.into()) != Health::Forbidden;
        let undoing = write.steps.iter().filter(|step| step.action != Action::Detach && reads_nodes);
        let nodes = undoing.filter_map(|step| PodState::of(&step.pod).node);
        let evidence = Recorder::new(&caches)
            .finish(nodes.map(|node| ObjectId::new(ResourceName::NODES, "", &node)).collect::<Vec<_>>());
        Box::pin(async move {
            if let Err(error) = evidence.confirm(&client, &caches).await {
                return WriteResult { result: Err(error), expectation: None, outcome: None };
            }
            let written = write.send(client).await;
            written.review_access_if_forbidden(&caches);
            written
        })
    }

    fn after_write(&mut self, _: &ObjectId, (): ()) {}

    fn expire(&mut self, _: Instant) {}
}
