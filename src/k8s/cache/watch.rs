//! Keeps one resource's store current: discovery, list, watch, and all over again when needed.

use std::{
    collections::{BTreeSet, HashSet},
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, api::PartialObjectMeta, runtime::watcher::Event};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tracing::{debug, warn};

use super::{access, caches::Caches, needs::Needs, store::Health};
use crate::{
    k8s::{
        Error, Kind, LONGEST_RETRY, Object, Paths, ResourceName, backoff,
        client::{
            discovery::{Discovered, discover},
            raw::{self, RawObject},
        },
        watch_one,
    },
    metrics::{Metrics, Source},
};

/// A CRD announces itself; this is for aggregated APIs, which do not.
const LONGEST_REDISCOVERY: Duration = Duration::from_secs(120);
/// Fewer failures in a row are a hiccup, and not worth a policy's status.
const FAILURES_TO_REPORT: u32 = 4;

/// Runs a watch for each resource that is or ever was needed. It returns only if one of them dies.
pub async fn run_watches(caches: Arc<Caches>, client: Client, metrics: Arc<Metrics>) -> anyhow::Result<Infallible> {
    let (mut needs, mut started) = (caches.needs.subscribe(), BTreeSet::new());
    let mut tasks = JoinSet::<Infallible>::new();
    loop {
        let resources: Vec<_> = needs.borrow_and_update().0.keys().cloned().collect();
        for resource in resources.into_iter().filter(|resource| started.insert(resource.clone())) {
            let (caches, client, metrics) = (caches.clone(), client.clone(), metrics.clone());
            tasks.spawn(access::review(caches.clone(), client.clone(), resource.clone()));
            tasks.spawn(Watch { caches, client, metrics, resource }.run(needs.clone()));
        }
        tokio::select! {
            changed = needs.changed() => changed?,
            Some(died) = tasks.join_next() => return died.context("a watch died"),
        }
    }
}

struct Watch {
    caches: Arc<Caches>,
    client: Client,
    metrics: Arc<Metrics>,
    resource: ResourceName,
}

impl Watch {
    /// Follows the resource whenever it is needed, and lists it again when more of it is.
    async fn run(self, mut needs: watch::Receiver<Needs>) -> Infallible {
        let wanted = |needs: &Needs| needs.0.get(&self.resource).map(|need| need.paths.clone());
        loop {
            let keep = wanted(&needs.borrow_and_update());
            let outgrown = needs.wait_for(|needs| match (&keep, wanted(needs)) {
                (Some(keep), Some(wanted)) => !keep.covers(&wanted),
                (keep, wanted) => keep.is_some() != wanted.is_some(),
            });
            let work = async {
                match &keep {
                    Some(keep) => self.follow(keep).await,
                    None => {
                        self.empty(Health::Syncing);
                        pending().await
                    }
                }
            };
            tokio::select! {
                _ = outgrown => {}
                never = work => return never,
            }
        }
    }

    async fn follow(&self, keep: &Arc<Paths>) -> Infallible {
        let mut failures = 0;
        loop {
            let error = match self.await_kind().await {
                Ok(kind) if keep.is_only_metadata() => self.list_and_watch::<true>(&kind, keep, &mut failures).await,
                Ok(kind) => self.list_and_watch::<false>(&kind, keep, &mut failures).await,
                Err(error) => error,
            };
            self.pause_after(&error, &mut failures).await;
        }
    }

    /// Waits until the cluster serves the resource.
    async fn await_kind(&self) -> Result<Arc<Kind>, Error> {
        let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(self.client.clone());
        let mut crd = watch_one(crds, self.resource.as_str());
        let mut misses = 0;
        loop {
            match discover(&self.client, &self.resource).await? {
                Discovered::Served(kind, _) => return Ok(Arc::new(kind)),
                Discovered::Unsupported => self.empty(Health::Unsupported),
                Discovered::Absent => self.empty(Health::Absent),
            }
            misses += 1;
            let crd_changed = async { while !matches!(crd.next().await, Some(Ok(Some(_)))) {} };
            // Discovery lags a new CRD a little, so start again from the shortest wait.
            if tokio::time::timeout(backoff(misses, LONGEST_REDISCOVERY), crd_changed).await.is_ok() {
                misses = 0;
            }
        }
    }

    /// Returns the error that calls for starting over from discovery.
    async fn list_and_watch<const METADATA_ONLY: bool>(
        &self,
        kind: &Arc<Kind>,
        keep: &Arc<Paths>,
        failures: &mut u32,
    ) -> Error {
        self.caches.update(&self.resource, |store| store.kind.replace(kind.clone()).as_ref() != Some(kind));
        let mut events = raw::watch::<METADATA_ONLY>(self.noting_client(), kind);
        // The store is swept in place: a second copy would double the memory of a relist.
        let mut unlisted = HashSet::new();
        let mut last_failure = Instant::now();
        while let Some(event) = events.next().await {
            if event.is_err()
                && std::mem::replace(&mut last_failure, Instant::now()).elapsed() > LONGEST_RETRY * 2
                && self.caches.health(&self.resource) == Health::Synced
            {
                *failures = 0;
            }
            match event {
                Ok(Event::Init) => unlisted = self.caches.ids(&self.resource).into_iter().collect(),
                Ok(Event::InitApply(raw)) => {
                    unlisted.remove(&raw.id(&self.resource));
                    self.apply(&raw, kind, keep, true);
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unlisted).into_iter().for_each(|id| self.caches.put(id, None, true));
                    self.caches.finish_list(&self.resource, keep);
                }
                Ok(Event::Apply(raw)) => self.apply(&raw, kind, keep, false),
                Ok(Event::Delete(raw)) => self.caches.put(raw.id(&self.resource), None, false),
                Err(error @ (Error::Forbidden(_) | Error::NotFound(_))) => return error,
                Err(error) => self.pause_after(&error, failures).await,
            }
        }
        Error::Unavailable("the watch ended".into())
    }

    /// kube's watcher says nothing when it resumes a quiet watch, so answers are noted below it.
    fn noting_client(&self) -> Client {
        let (client, caches, resource) = (self.client.clone(), self.caches.clone(), self.resource.clone());
        let service = tower::service_fn(move |request| {
            let (client, caches, resource) = (client.clone(), caches.clone(), resource.clone());
            async move {
                let response = client.send(request).await?;
                if response.status().is_success() {
                    caches.edit(&resource, |store| store.answered = Some(Instant::now()));
                }
                Ok::<_, kube::Error>(response)
            }
        });
        Client::new(service, self.client.default_namespace())
    }

    async fn pause_after(&self, error: &Error, failures: &mut u32) {
        *failures = failures.saturating_add(1);
        self.metrics.count_error(Source::Watch);
        let persists = *failures >= FAILURES_TO_REPORT;
        if *failures == FAILURES_TO_REPORT {
            warn!(resource = %self.resource, error = error.to_string(), "cannot watch");
        } else {
            debug!(resource = %self.resource, error = error.to_string(), "watch interrupted");
        }
        self.caches.update(&self.resource, |store| {
            let health = match error {
                Error::Forbidden(_) => Health::Forbidden,
                // A store that was complete stays in use through an outage: writes are guarded.
                _ if persists && store.health() != Health::Synced => Health::Failing(error.to_string()),
                _ => return false,
            };
            std::mem::replace(&mut store.health, health) != store.health
        });
        sleep(backoff(*failures, LONGEST_RETRY)).await;
    }

    fn apply<const METADATA_ONLY: bool>(
        &self,
        raw: &RawObject<METADATA_ONLY>,
        kind: &Arc<Kind>,
        keep: &Arc<Paths>,
        listed: bool,
    ) {
        let id = raw.id(&self.resource);
        let is_current =
            |old: Arc<Object>| &*old.resource_version == raw.version() && old.kept == *keep && old.kind == *kind;
        if self.caches.get(&id).is_some_and(is_current) {
            return;
        }
        let object = Object::parse(raw.json.get(), kind, keep)
            .inspect_err(|error| warn!(object = id.to_string(), %error, "cannot read this object; leaving it alone"));
        self.caches.put(id, object.ok(), listed);
    }

    fn empty(&self, health: Health) {
        // The health first, so that nobody takes the deletions for news.
        self.caches.update(&self.resource, |store| {
            (store.kind, store.answered) = (None, None);
            std::mem::replace(&mut store.health, health) != store.health
        });
        self.caches.ids(&self.resource).into_iter().for_each(|id| self.caches.put(id, None, true));
    }
}
