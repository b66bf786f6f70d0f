//! Finds related objects, such as a Namespace or an owner, during a review. What the caches lack is fetched from the
//! API server.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::Client;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::k8s::{Caches, Health, Object, ObjectId, Objects, WhenPaused, writer::fetch};

/// The time that one review may spend on fetches. It is well inside the 2 s that the API server waits, and what is
/// still unknown then is left to a later repair.
const FETCH_TIMEOUT: Duration = Duration::from_millis(700);
/// All reviews share this limit, which keeps a flood of reviews from becoming a flood of API calls.
static CONCURRENT_FETCHES: Semaphore = Semaphore::const_new(32);

/// The look-ups of one review. No object is fetched twice, and all fetches share one deadline.
pub struct Lookup<'a> {
    client: &'a Client,
    caches: &'a Caches,
    deadline: Instant,
    fetched: HashMap<ObjectId, Option<Arc<Object>>>,
}

impl<'a> Lookup<'a> {
    pub fn new(client: &'a Client, caches: &'a Caches) -> Self {
        Self { client, caches, deadline: Instant::now() + FETCH_TIMEOUT, fetched: HashMap::new() }
    }

    /// Calls `gather` with a function that finds objects. If `gather` asks for objects that the caches lack, they are
    /// fetched and it is called again. That can repeat, as when a fetched ReplicaSet names a Deployment.
    pub async fn resolve<T>(&mut self, gather: impl Fn(&mut dyn FnMut(&ObjectId) -> Option<Arc<Object>>) -> T) -> T {
        loop {
            let mut missing = BTreeSet::new();
            let gathered = gather(&mut |id| {
                self.caches.get(id).or_else(|| {
                    missing.extend((!self.fetched.contains_key(id)).then(|| id.clone()));
                    self.fetched.get(id).cloned().flatten()
                })
            });
            if missing.is_empty() {
                return gathered;
            }
            let found = join_all(missing.iter().map(|id| timeout_at(self.deadline, self.fetch(id)))).await;
            self.fetched.extend(missing.into_iter().zip(found.into_iter().map(|found| found.ok().flatten())));
        }
    }

    /// Fetches the object even if it is cached. Returns `None` if that fails.
    pub async fn latest(&self, id: &ObjectId) -> Option<Arc<Object>> {
        timeout_at(self.deadline, self.fetch(id)).await.ok().flatten()
    }

    async fn fetch(&self, id: &ObjectId) -> Option<Arc<Object>> {
        let kind = self.caches.kind(&id.resource).filter(|_| self.caches.health(&id.resource) != Health::Forbidden)?;
        let keep = self.caches.need(&id.resource)?.paths;
        let _permit = CONCURRENT_FETCHES.acquire().await.ok()?;
        WhenPaused::Fail.during(fetch(self.client, &kind, id, &keep)).await.ok().map(Arc::new)
    }
}
