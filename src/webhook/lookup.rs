//! An object's Namespace and owners, for a write that is waiting.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::{
    cluster::{Caches, Health, Object, ObjectId, ResourceName, fetch},
    policy::Subject,
    rulebook::Rulebook,
};

/// Well inside the 2 s that the API server waits. What is still unknown then is left to repair.
const PATIENCE: Duration = Duration::from_millis(700);
/// So that a flood of reviews cannot become a flood of API calls.
const CONCURRENT_FETCHES: usize = 32;

pub struct Finder {
    client: Client,
    caches: Arc<Caches>,
    fetches: Semaphore,
}

impl Finder {
    pub fn new(client: Client, caches: &Arc<Caches>) -> Self {
        Self { client, caches: caches.clone(), fetches: Semaphore::new(CONCURRENT_FETCHES) }
    }

    pub fn begin(&self) -> Lookup<'_> {
        Lookup { finder: self, deadline: Instant::now() + PATIENCE, fetched: HashMap::new() }
    }

    async fn fetch(&self, id: &ObjectId) -> Option<Arc<Object>> {
        let kind = self.caches.kind(&id.resource).filter(|_| self.caches.health(&id.resource) != Health::Forbidden)?;
        let keep = self.caches.need(&id.resource)?.paths;
        let _permit = self.fetches.acquire().await.ok()?;
        fetch(&self.client, &kind, id, &keep).await.ok().map(Arc::new)
    }
}

/// One review's. It asks for nothing twice, and waits no longer in all than its patience.
pub struct Lookup<'a> {
    finder: &'a Finder,
    deadline: Instant,
    fetched: HashMap<ObjectId, Option<Arc<Object>>>,
}

impl Lookup<'_> {
    pub async fn subject<'a>(&mut self, object: &'a Object, rulebook: &Rulebook) -> Subject<'a> {
        // A round can bring a ReplicaSet that names a Deployment.
        loop {
            let mut missing = Vec::new();
            let subject = rulebook.subject(object, Timestamp::now(), |id| self.known(id, &mut missing));
            if missing.is_empty() {
                return subject;
            }
            self.fetch_all(missing).await;
        }
    }

    pub async fn get(&mut self, id: &ObjectId) -> Option<Arc<Object>> {
        let mut missing = Vec::new();
        let known = self.known(id, &mut missing);
        self.fetch_all(missing).await;
        known.or_else(|| self.fetched.get(id).cloned().flatten())
    }

    /// Adds the id to `missing` if the API server is worth asking.
    fn known(&self, id: &ObjectId, missing: &mut Vec<ObjectId>) -> Option<Arc<Object>> {
        self.finder.caches.get(id).or_else(|| {
            // Many Nodes have no facts, and asking would cost each of their writes a call.
            let is_worth_asking = !self.fetched.contains_key(id) && id.resource != ResourceName::NODE_FACTS;
            missing.extend(is_worth_asking.then(|| id.clone()));
            self.fetched.get(id).cloned().flatten()
        })
    }

    async fn fetch_all(&mut self, ids: Vec<ObjectId>) {
        let found = join_all(ids.iter().map(|id| timeout_at(self.deadline, self.finder.fetch(id)))).await;
        self.fetched.extend(ids.into_iter().zip(found.into_iter().map(|found| found.ok().flatten())));
    }
}
