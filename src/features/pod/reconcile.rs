//! Keeps the findings of PodPolicies current. It writes nothing.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
};

use futures::future::BoxFuture;
use jiff::Timestamp;
use kube::Resource;
use tokio::time::Instant;

use super::{
    api::PodPolicy,
    findings::{self, FailedCreate},
    rules::{EVENTS, has_policies},
};
use crate::{
    controller::{Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{CacheEvent, Caches, Object, ObjectId, Objects, ResourceName},
    policy::Target,
    policy_set::{PolicyChanges, PolicySet},
    workloads::pods_of,
};

pub struct PodReconciler {
    caches: Arc<Caches>,
    /// The Events about failed creates, by their controllers.
    failures: HashMap<ObjectId, HashSet<ObjectId>>,
}

impl PodReconciler {
    pub fn new(caches: Arc<Caches>) -> Self {
        Self { caches, failures: HashMap::new() }
    }

    fn all_ids(&self) -> Vec<ObjectId> {
        self.caches.ids(&ResourceName::PODS.into()).into_iter().chain(self.failures.keys().cloned()).collect()
    }

    /// Returns the controller that the Event is about.
    fn note_event(&mut self, event: &Object, exists: bool) -> Option<ObjectId> {
        let (controller, _) = FailedCreate::of(event)?;
        let events = self.failures.entry(controller.clone()).or_default();
        _ = if exists { events.insert(event.id.clone()) } else { events.remove(&event.id) };
        if events.is_empty() {
            self.failures.remove(&controller);
        }
        Some(controller)
    }
}

impl Reconciler for PodReconciler {
    const NAME: &'static str = "pods";
    type Write = Infallible;
    type Outcome = Infallible;

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        Vec::new()
    }

    fn map_policies(&mut self, changes: &PolicyChanges) -> Vec<ObjectId> {
        if changes.ids.iter().any(|id| id.is::<PodPolicy>()) { self.all_ids() } else { Vec::new() }
    }

    fn map_event(&mut self, event: &CacheEvent, policy_set: &PolicySet) -> Vec<ObjectId> {
        let is_read = |resource| policy_set.watches.awaited_for(&PodPolicy::kind(&())).contains(resource);
        let (id, object, exists) = match event {
            CacheEvent::Resource { resource, .. } if is_read(resource) => return self.all_ids(),
            CacheEvent::Object { id, previous, current, has_changed: true, .. }
                if let Some(object) = current.as_ref().or(previous.as_ref()) =>
            {
                (id, object, current.is_some())
            }
            _ => return Vec::new(),
        };
        let mut ids = match id.resource.as_str() {
            EVENTS => return Vec::from_iter(self.note_event(object, exists)),
            _ if !is_read(&id.resource) => return Vec::new(),
            ResourceName::PODS => vec![id.clone()],
            ResourceName::NAMESPACES => self.caches.ids_in(&ResourceName::PODS.into(), &id.name),
            _ => pods_of(&*self.caches, &object.uid),
        };
        let controller =
            object.controller().and_then(|owner| Some(id.beside(Target::resource_of(owner)?, &owner.name)));
        ids.extend(controller.into_iter().chain([id.clone()]).filter(|it| self.failures.contains_key(it)));
        ids
    }

    fn reconcile(&mut self, id: &ObjectId, PolicySet { policies, .. }: &PolicySet) -> Reconciliation<Infallible> {
        let (caches, now) = (&*self.caches, Timestamp::now());
        let (findings, requeue_at) = match caches.get(id).filter(|_| has_policies(policies)) {
            Some(pod) if id.resource == ResourceName::PODS => (findings::of_pod(&pod, policies, caches, now), None),
            Some(controller) => {
                let events = self.failures.get(id).into_iter().flatten().filter_map(|event| caches.get(event));
                let failures = events.filter_map(|event| FailedCreate::of(&event)).map(|(_, failure)| failure);
                let found = findings::of_controller(&controller, failures, policies, caches, now);
                found.map(|(findings, ends)| (findings, instant_of(ends, now))).unwrap_or_default()
            }
            None => Default::default(),
        };
        Reconciliation { findings, write: None, requeue_at }
    }

    fn write(&mut self, write: Infallible) -> BoxFuture<'static, WriteResult<Infallible>> {
        match write {}
    }

    fn after_write(&mut self, _: &ObjectId, outcome: Infallible) {
        match outcome {}
    }

    fn expire(&mut self, _: Instant) {}
}
