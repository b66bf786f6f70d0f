//! Keeps each resource's store current. It discovers, lists and watches the resource, and starts over when it must.

use std::{
    collections::{BTreeSet, HashSet},
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{FutureExt, StreamExt, stream::BoxStream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, api::PartialObjectMeta};
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::sleep,
};
use tracing::{debug, warn};

use super::{access, caches::Caches, needs::Needs, snapshot::Objects, store::Health};
use crate::{
    k8s::{
        Error, Kind, LONGEST_RETRY, Object, ObjectId, Paths, ResourceName, WATCH_SECONDS, backoff,
        client::{
            discovery::{Crd, Discovered, discover},
            raw::{Change, Collection, Identity},
        },
        watch_one,
    },
    metrics::{Metrics, Source},
};

/// The longest wait before discovery is repeated for a missing resource. A new CRD is noticed by a watch, but a new
/// aggregated API is only found by asking again.
const LONGEST_REDISCOVERY: Duration = Duration::from_secs(120);
/// A watch must fail this many times in a row before the failure is logged as a warning or shown in a policy's status.
const FAILURES_TO_REPORT: u32 = 4;
/// A first list that fails only after this long is reported at once, because statuses and readiness wait for it.
const SLOW_FAILURE: Duration = Duration::from_secs(10);
/// An API server that has just started may not list a CRD's resource yet. While the CRD is still there, discovery must
/// miss the resource this many times before its objects are dropped.
const MISSES_TO_BELIEVE: u32 = 8;
/// A watch is renewed every 20 s. If the API server has not answered for this long, the connection hangs.
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
/// A watch that is overdue or behind gets this long to deliver an event, before the resource is listed again.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(2);
/// At most this many changes that have arrived together are in memory as text.
const BATCH: usize = 100;

/// Runs a watch for each resource that is or ever was needed. It returns only if one of them dies.
pub async fn run_watches(caches: Arc<Caches>, client: Client, metrics: Arc<Metrics>) -> anyhow::Result<Infallible> {
    let (mut needs, mut started) = (caches.needs.subscribe(), BTreeSet::new());
    let mut tasks = JoinSet::<Infallible>::new();
    loop {
        let resources: Vec<_> = needs.borrow_and_update().0.keys().cloned().collect();
        for resource in resources.into_iter().filter(|resource| started.insert(resource.clone())) {
            let (caches, client, metrics) = (caches.clone(), client.clone(), metrics.clone());
            tasks.spawn(access::review(caches.clone(), client.clone(), resource.clone()));
            tasks.spawn(Reflector { caches, client, metrics, resource, request: Arc::default() }.run(needs.clone()));
        }
        tokio::select! {
            changed = needs.changed() => changed?,
            Some(died) = tasks.join_next() => return died.context("a watch died"),
        }
    }
}

/// The task that fills one resource's store, like client-go's Reflector.
struct Reflector {
    caches: Arc<Caches>,
    client: Client,
    metrics: Arc<Metrics>,
    resource: ResourceName,
    /// This is locked while a list or the renewal of a watch is waiting for its answer.
    request: Arc<Mutex<()>>,
}

/// The failures of a watch since it last worked for a while.
struct Failures {
    count: u32,
    last: Instant,
}

impl Reflector {
    /// Watches the resource while it is needed, and relists it when more of its paths are needed.
    async fn run(self, mut needs: watch::Receiver<Needs>) -> Infallible {
        let wanted = |needs: &Needs| needs.0.get(&self.resource).map(|need| (need.paths.clone(), need.fields));
        loop {
            let keep = wanted(&needs.borrow_and_update());
            let needs_changed = needs.wait_for(|needs| match (&keep, wanted(needs)) {
                (Some((keep, fields)), Some(wanted)) => !keep.covers(&wanted.0) || *fields != wanted.1,
                (keep, wanted) => keep.is_some() != wanted.is_some(),
            });
            let work = async {
                match &keep {
                    Some((keep, _)) => self.watch_with_retries(keep).await,
                    None => {
                        self.clear(Health::Syncing);
                        pending().await
                    }
                }
            };
            tokio::select! {
                _ = needs_changed => {}
                never = work => return never,
            }
        }
    }

    async fn watch_with_retries(&self, keep: &Arc<Paths>) -> Infallible {
        let failures = &mut Failures { count: 0, last: Instant::now() };
        loop {
            let Err(error) = match self.await_kind().await {
                Ok(kind) => self.list_and_watch(&kind, keep, failures).await,
                Err(error) => Err(error),
            };
            self.back_off(&error, failures).await;
        }
    }

    /// Waits until the cluster serves the resource.
    async fn await_kind(&self) -> Result<Arc<Kind>, Error> {
        let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(self.client.clone());
        let mut crd_versions = watch_one(crds, self.resource.as_str());
        let mut misses = 0;
        loop {
            match (discover(&self.client, &self.resource).await?, self.read_crd().await?) {
                (_, Crd::Deleting) => self.clear(Health::Absent),
                (Discovered::Served(kind, _), crd) => {
                    self.set_crd(crd);
                    return Ok(Arc::new(kind));
                }
                (Discovered::Unsupported, _) => self.clear(Health::Unsupported),
                (Discovered::Absent, Crd::Present { uid, .. })
                    if misses < MISSES_TO_BELIEVE
                        && self.caches.is_synced(&self.resource)
                        && self.crd_uid().as_ref() == Some(&uid) => {}
                (Discovered::Absent, _) => self.clear(Health::Absent),
            }
            misses += 1;
            let crd_changed = async { while !matches!(crd_versions.next().await, Some(Ok(Some(_)))) {} };
            // Discovery lags a new CRD a little, so start again from the shortest wait.
            if tokio::time::timeout(backoff(misses, LONGEST_REDISCOVERY), crd_changed).await.is_ok() {
                misses = 0;
            }
        }
    }

    /// Fills the store and keeps it current. It returns only with an error that calls for a new discovery.
    async fn list_and_watch(
        &self,
        kind: &Arc<Kind>,
        keep: &Arc<Paths>,
        failures: &mut Failures,
    ) -> Result<Infallible, Error> {
        self.caches.update(&self.resource, |store| store.kind.replace(kind.clone()).as_ref() != Some(kind));
        let fields = self.caches.need(&self.resource).and_then(|need| need.fields);
        let collection =
            Collection { fields: fields.map(Into::into), ..Collection::of(self.recording_client(), kind, None, keep) };
        loop {
            // A relist updates the store in place and then removes what it did not see, because a second copy of the
            // store would double its memory.
            let mut unlisted = HashSet::<_>::from_iter(self.caches.ids(&self.resource));
            let listed = collection.list(|json| {
                unlisted.remove(&self.apply(json, kind, keep, true));
                Ok(())
            });
            let version = match listed.await {
                Ok(version) if version.is_empty() => {
                    return Err(Error::Unavailable("its list has no resourceVersion".into()));
                }
                Ok(version) => version,
                Err(error) => {
                    self.retry_after(error, failures).await?;
                    continue;
                }
            };
            self.check_crd().await?;
            unlisted.into_iter().for_each(|id| self.caches.put(id, None, true));
            self.caches.finish_list(&self.resource, keep, fields);
            self.follow(collection.clone().watch(version), kind, keep, failures).await?;
        }
    }

    /// Applies the changes to the store, until the resource has to be listed again.
    async fn follow(
        &self,
        changes: BoxStream<'static, Result<Change, Error>>,
        kind: &Arc<Kind>,
        keep: &Arc<Paths>,
        failures: &mut Failures,
    ) -> Result<(), Error> {
        let mut changes = changes.fuse();
        loop {
            let first = tokio::select! {
                biased;
                change = changes.next() => change,
                error = self.silence() => return Err(error),
            };
            let Some(first) = first else { return Ok(()) };
            let mut arrived = Vec::new();
            if matches!(first, Ok(Change::Deleted(_))) && self.crd_uid().is_some() {
                // One check covers every deletion that has arrived before it.
                arrived.extend(std::iter::from_fn(|| changes.next().now_or_never().flatten()).take(BATCH));
                self.check_crd().await?;
            }
            for change in [first].into_iter().chain(arrived) {
                match change {
                    Ok(Change::Applied(json)) => drop(self.apply(json.get(), kind, keep, false)),
                    Ok(Change::Deleted(json)) => {
                        self.caches.put(Identity::of(json.get()).id(&self.resource), None, false)
                    }
                    Err(error) => self.retry_after(error, failures).await?,
                }
            }
        }
    }

    /// Backs off, or returns the error if it calls for a new discovery.
    async fn retry_after(&self, error: Error, failures: &mut Failures) -> Result<(), Error> {
        if matches!(error, Error::Forbidden(_) | Error::NotFound(_)) {
            return Err(error);
        }
        self.back_off(&error, failures).await;
        Ok(())
    }

    /// Returns when the watch can no longer be trusted, provided that no event arrives first. Such a watch is not
    /// resumed, because etcd may have been restored meanwhile.
    async fn silence(&self) -> Error {
        let behind = self.caches.read(&self.resource, |store| store.behind.clone());
        // A renewal that is waiting for a busy API server has its own time limit, and a list would only add to the load.
        let renewed = async || drop(self.request.lock().await);
        let overdue = async {
            let last_response = || self.caches.read(&self.resource, |store| store.last_response);
            let mut wait = Some(TIME_TO_CATCH_UP);
            while let Some(time) = wait {
                sleep(time).then(|()| renewed()).await;
                wait = last_response().and_then(|last| LONGEST_SILENCE.checked_sub(last.elapsed()));
            }
        };
        tokio::select! {
            () = overdue => {}
            () = behind.notified().then(|()| renewed()).then(|()| sleep(TIME_TO_CATCH_UP)) => {}
        }
        Error::Unavailable("the watch has gone silent".into())
    }

    fn crd_uid(&self) -> Option<Arc<str>> {
        self.caches.read(&self.resource, |store| store.crd.uid().cloned())
    }

    /// A resource can be cached without the permission to read its CRD.
    async fn read_crd(&self) -> Result<Crd, Error> {
        match Crd::read(&self.client, &self.resource).await {
            Err(Error::Forbidden(_)) => Ok(Crd::Missing),
            crd => crd,
        }
    }

    /// Empties the store if its objects belong to another CRD than this one.
    fn set_crd(&self, crd: Crd) {
        if self.crd_uid().is_some_and(|old| Some(&old) != crd.uid()) {
            self.clear(Health::Syncing);
        }
        self.caches.edit(&self.resource, |store| store.crd = crd);
    }

    /// Fails if objects may be missing because their CRD was deleted, and not because someone deleted them.
    async fn check_crd(&self) -> Result<(), Error> {
        let crd = self.read_crd().await?;
        if crd == Crd::Deleting || crd.uid() != self.crd_uid().as_ref() {
            return Err(Error::NotFound("its CRD has been deleted or replaced".into()));
        }
        Ok(())
    }

    /// Returns a client that records in the store when the API server last answered. The watch itself yields
    /// nothing when it is renewed.
    fn recording_client(&self) -> Client {
        let (client, caches, resource) = (self.client.clone(), self.caches.clone(), self.resource.clone());
        let lock = self.request.clone();
        let service = tower::service_fn(move |request| {
            let (client, caches, resource, lock) = (client.clone(), caches.clone(), resource.clone(), lock.clone());
            async move {
                let _waiting = lock.lock().await;
                let response = client.send(request).await?;
                if response.status().is_success() {
                    caches.edit(&resource, |store| store.last_response = Some(Instant::now()));
                }
                Ok::<_, kube::Error>(response)
            }
        });
        Client::new(service, self.client.default_namespace())
    }

    /// Counts and logs a failure, updates the store's health, and sleeps for the backoff.
    async fn back_off(&self, error: &Error, failures: &mut Failures) {
        // A failure after a long healthy stretch starts the backoff from the beginning.
        if failures.last.elapsed() > LONGEST_RETRY * 2 && self.caches.is_synced(&self.resource) {
            failures.count = 0;
        }
        let has_hung = failures.last.elapsed() > SLOW_FAILURE && self.caches.health(&self.resource) == Health::Syncing;
        *failures = Failures { count: failures.count.saturating_add(1), last: Instant::now() };
        self.metrics.count_error(Source::Watch);
        let persists = has_hung || failures.count >= FAILURES_TO_REPORT;
        if failures.count == FAILURES_TO_REPORT {
            warn!(resource = %self.resource, error = error.to_string(), "cannot watch");
        } else {
            debug!(resource = %self.resource, error = error.to_string(), "watch interrupted");
        }
        self.caches.update(&self.resource, |store| {
            let health = match error {
                Error::Forbidden(_) => Health::Forbidden,
                // A store that was complete stays in use through an outage. That is safe, because writes have
                // preconditions, and the evidence for a removal is confirmed.
                _ if persists && store.health() != Health::Synced => Health::Failing(error.to_string()),
                _ => return false,
            };
            std::mem::replace(&mut store.health, health) != store.health
        });
        sleep(backoff(failures.count, LONGEST_RETRY)).await;
    }

    /// Stores the object unless the store has this version, and returns its id.
    fn apply(&self, json: &str, kind: &Arc<Kind>, keep: &Arc<Paths>, listed: bool) -> ObjectId {
        let object = Object::parse(json, kind, keep);
        let id = object.as_ref().map_or_else(|_| Identity::of(json).id(&self.resource), |object| object.id.clone());
        let is_current = |old: Arc<Object>| {
            object.as_ref().is_ok_and(|new| old.resource_version == new.resource_version)
                && old.kept == *keep
                && old.kind == *kind
        };
        if !self.caches.get(&id).is_some_and(is_current) {
            let unreadable =
                |error: &_| warn!(object = id.to_string(), %error, "cannot read this object; leaving it alone");
            self.caches.put(id.clone(), object.inspect_err(unreadable).ok(), listed);
        }
        id
    }

    /// Removes every object from the store, and gives it this health.
    fn clear(&self, health: Health) {
        // The health changes first, so that no subscriber takes the removals for real deletions.
        self.caches.update(&self.resource, |store| {
            (store.kind, store.last_response) = (None, None);
            std::mem::replace(&mut store.health, health) != store.health
        });
        self.caches.ids(&self.resource).into_iter().for_each(|id| self.caches.put(id, None, true));
    }
}
