//! A running controller whose reconciler follows a script, and records what it is asked to do.
//!
//! Each object is a ConfigMap whose `policy` label names a policy. While that policy exists, the object needs a write
//! until it has the label `repaired`. An object's name can begin with a namespace, as in `shop/a`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::debug;

use crate::{
    controller::{Controller, Expectation, Inputs, Leadership, Reconciler, Reconciliation, WriteResult},
    k8s::{CacheEvent, Caches, Error, Needs, Object, ObjectId, Objects, Paths, Verb},
    ledger::Ledger,
    policy::{Category, Finding, PolicyId},
    policy_set::PolicySet,
    testing::{edited, policies_of},
};

pub const RESOURCE: &str = "configmaps";

/// The times in a script are milliseconds since the fixture was made.
#[derive(Default)]
pub struct Script {
    /// Each write takes this many milliseconds.
    pub latency: u64,
    /// It takes this many more for each write that is running when it starts, itself included.
    pub latency_per_write: u64,
    /// Each write fails with this error, if there is one.
    pub error: Option<Error>,
    /// If this is true, a write that succeeds does not reach the cache by itself.
    pub cache_lags: bool,
    /// Each reconcile before this time asks for another at this time.
    pub requeue_at: Option<u64>,
    /// If this is set, it has the objects as events have delivered them, and reconciles read it in place of the cache.
    pub index: Option<HashMap<ObjectId, Arc<Object>>>,
    /// The repair of this object reaches the cache in the middle of the next reconcile.
    pub repairs_meanwhile: Option<&'static str>,
    pub reconciles: Vec<(String, u64)>,
    /// Each write is recorded when it starts.
    pub writes: Vec<(String, u64)>,
    pub finished_writes: usize,
    last_version: u64,
}

/// The reconciler. A test keeps a clone, through which it edits the script and fills the cache.
#[derive(Clone)]
pub struct Scripted {
    pub caches: Arc<Caches>,
    script: Arc<Mutex<Script>>,
    start: Instant,
}

impl Scripted {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock()
    }

    pub fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    /// Delivers a new version of an object, as a list does if `listed` is true, and otherwise as a watch does.
    pub fn put(&self, name: &str, labels: Value, listed: bool) {
        self.script().last_version += 1;
        let version = self.script().last_version.to_string();
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        let metadata = json!({"namespace": namespace, "name": name, "resourceVersion": version, "labels": labels});
        let object = Object::from_manifest(RESOURCE, &json!({"metadata": metadata}));
        self.caches.put(object.id.clone(), Some(object), listed);
    }

    /// Delivers a watch event after which the object needs a write for the policy `p`.
    pub fn drift(&self, name: &str) {
        self.put(name, json!({"policy": "p"}), false);
    }

    /// Delivers a watch event after which the object needs no write.
    pub fn repair(&self, name: &str) {
        self.put(name, json!({"policy": "p", "repaired": "yes"}), false);
    }

    /// Delivers watch events for the objects `event-0`, `event-1` and so on, which all need a write.
    pub fn drift_many(&self, count: usize) {
        (0..count).for_each(|n| self.drift(&format!("event-{n}")));
    }

    /// Delivers a list of the objects `listed-0`, `listed-1` and so on, which all need a write.
    pub fn list(&self, count: usize) {
        (0..count).for_each(|n| self.put(&format!("listed-{n}"), json!({"policy": "p"}), true));
    }

    pub fn running_writes(&self) -> usize {
        let script = self.script();
        script.writes.len() - script.finished_writes
    }

    /// Returns the times at which the objects whose names have this prefix were reconciled.
    pub fn reconciles(&self, prefix: &str) -> Vec<u64> {
        times(&self.script().reconciles, prefix)
    }

    /// Returns the times at which writes started for the objects whose names have this prefix.
    pub fn writes(&self, prefix: &str) -> Vec<u64> {
        times(&self.script().writes, prefix)
    }
}

fn name_of(id: &ObjectId) -> String {
    format!("{}/{}", id.namespace, id.name).trim_start_matches('/').into()
}

fn times(calls: &[(String, u64)], prefix: &str) -> Vec<u64> {
    calls.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, time)| *time).collect()
}

impl Reconciler for Scripted {
    const NAME: &'static str = "scripted";
    type Write = Arc<Object>;
    type Outcome = ();

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        self.caches.ids(&RESOURCE.into())
    }

    fn map_event(&mut self, event: &CacheEvent, _: &PolicySet) -> Vec<ObjectId> {
        match event {
            CacheEvent::Object { id, current, .. } => {
                self.script()
                    .index
                    .iter_mut()
                    .for_each(|index| index.extend(current.clone().map(|it| (id.clone(), it))));
                vec![id.clone()]
            }
            CacheEvent::Resource { resource, .. } => self.caches.ids(resource),
        }
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Arc<Object>> {
        debug!("reconciling");
        self.script().reconciles.push((name_of(id), self.now()));
        let repaired = self.script().repairs_meanwhile.take();
        repaired.into_iter().for_each(|name| self.repair(name));
        let indexed = self.script().index.as_ref().map(|index| index.get(id).cloned());
        let Some(object) = indexed.unwrap_or_else(|| self.caches.get(id)) else { return Reconciliation::default() };
        let policy = policy(object.labels().get("policy").unwrap());
        if policy_set.policies.get(&policy).is_none() {
            return Reconciliation::default();
        }
        let write = object.labels().get("repaired").is_none().then(|| object.clone());
        let mut findings = vec![Finding::new(&policy, Category::Matched, "")];
        findings.extend(write.iter().map(|_| Finding::new(&policy, Category::Pending, "set the label")));
        let requeue_at = self.script().requeue_at.filter(|time| *time > self.now());
        Reconciliation { findings, write, requeue_at: requeue_at.map(|time| self.start + Duration::from_millis(time)) }
    }

    fn write(&mut self, object: Arc<Object>) -> BoxFuture<'static, WriteResult<()>> {
        self.script().writes.push((name_of(&object.id), self.now()));
        let running = self.running_writes() as u64;
        let queueing = running * self.script().latency_per_write;
        let (reconciler, latency) = (self.clone(), self.script().latency + queueing);
        async move {
            debug!("writing");
            sleep(Duration::from_millis(latency)).await;
            reconciler.script().finished_writes += 1;
            if let Some(error) = reconciler.script().error.clone() {
                let expectation = Expectation::Replaced(object.id.clone(), Some(object));
                return WriteResult { result: Err(error), expectation: Some(expectation), outcome: None };
            }
            let expectation = Expectation::Version(RESOURCE.into(), (reconciler.script().last_version + 1).to_string());
            if !reconciler.script().cache_lags {
                reconciler.repair(&name_of(&object.id));
            }
            WriteResult { result: Ok(()), expectation: Some(expectation), outcome: None }
        }
        .boxed()
    }

    fn after_write(&mut self, _: &ObjectId, (): ()) {}

    fn expire(&mut self, _: Instant) {}
}

pub struct Fixture {
    reconciler: Scripted,
    pub inputs: Inputs,
    pub leadership: watch::Sender<Leadership>,
    policy_sets: watch::Sender<Arc<PolicySet>>,
}

impl std::ops::Deref for Fixture {
    type Target = Scripted;

    fn deref(&self) -> &Scripted {
        &self.reconciler
    }
}

impl Fixture {
    /// Starts the controller of a replica that does not lead, with the policies `p` and `q` and an empty cache.
    pub async fn follower() -> Self {
        let reconciler = Scripted { caches: Arc::default(), script: Arc::default(), start: Instant::now() };
        let no_policies = PolicySet { policies: policies_of([]), ..PolicySet::default() };
        let (policy_sets, leadership) = (watch::Sender::new(Arc::new(no_policies)), watch::Sender::default());
        let mut inputs = Inputs::new(reconciler.caches.clone(), Arc::default(), policy_sets.subscribe());
        let controller = Controller::new(reconciler.clone(), &mut inputs);
        tokio::spawn(controller.run(policy_sets.subscribe(), leadership.subscribe()));

        let mut needs = Needs::default();
        needs.add(RESOURCE, &Paths::default(), &[Verb::Patch]);
        reconciler.caches.require(&needs);
        reconciler.caches.finish_list(&RESOURCE.into(), &Arc::new(Paths::Whole), None);
        let fixture = Self { reconciler, inputs, leadership, policy_sets };
        fixture.set_policies(&[("p", "1"), ("q", "1")]);
        tokio::task::yield_now().await;
        fixture
    }

    pub async fn leader() -> Self {
        let fixture = Self::follower().await;
        fixture.lead();
        tokio::task::yield_now().await;
        fixture
    }

    pub fn lead(&self) {
        self.leadership.send_replace(Leadership::lasting(Duration::from_secs(365 * 24 * 3600)));
    }

    /// Publishes a policy set with exactly these policies. Each has a name, and a value for the label that it sets.
    pub fn set_policies(&self, policies: &[(&str, &str)]) {
        let spec = |value| json!({"match": {"resources": [RESOURCE]}, "labels": {"team": value}});
        let specs = policies.iter().map(|(name, value)| ("MetadataPolicy", *name, spec(value)));
        let (old, _) = self.inputs.current();
        let new = PolicySet::new(old.revision + 1, edited(&old.policies, specs), Ledger::default(), &[].into());
        self.policy_sets.send_replace(Arc::new(new));
    }

    /// Lets the controller run until this many milliseconds after the start.
    pub async fn run_until(&self, time: u64) {
        tokio::time::sleep_until(self.start + Duration::from_millis(time)).await;
    }

    /// Returns the messages of the findings of one category for the policy `p`.
    pub fn findings(&self, category: Category) -> Vec<String> {
        let (progress, policy) = (self.inputs.progress[0].borrow(), policy("p"));
        progress.findings.examples(&policy, category).map(|example| example.message).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.inputs.progress[0].borrow().idle_at.is_some()
    }
}

pub fn policy(name: &str) -> PolicyId {
    PolicyId::new("MetadataPolicy", name)
}

pub fn outage() -> Option<Error> {
    Some(Error::Unavailable("connection refused".into()))
}
