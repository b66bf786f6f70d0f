//! Drives the placement scheduler, on a thread of its own.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use tokio::{runtime::Handle, sync::oneshot};
use tracing::warn;

use super::reconciler::{Attempt, Echo, Examination, Reconciler};
use crate::{
    cluster::{Caches, Change, Error, Health, Metrics, Object, ObjectId, ResourceName, rbac_rule},
    placement::{self, Scheduler, Setting, Write, api, decide, hub},
    rulebook::Rulebook,
};

/// A decision that takes longer is followed by a rest, so that one tenant cannot keep the thread busy.
const SLOW: Duration = Duration::from_millis(100);
const REST_PER_WORK: u32 = 9;

pub struct Placements {
    client: Client,
    caches: Arc<Caches>,
    metrics: Arc<Metrics>,
    scheduler: Scheduler,
    /// As of the last change absorbed: the caches may be further on than the scheduler is.
    health: HashMap<ResourceName, Health>,
    is_leading: bool,
    resting: HashMap<ObjectId, Instant>,
}

impl Placements {
    pub fn new(client: Client, caches: &Arc<Caches>, metrics: &Arc<Metrics>, setting: Setting) -> Self {
        Self {
            client,
            caches: caches.clone(),
            metrics: metrics.clone(),
            scheduler: Scheduler::new(setting),
            health: placement::needs().0.into_keys().map(|resource| (resource, Health::Syncing)).collect(),
            is_leading: false,
            resting: HashMap::new(),
        }
    }

    /// Polls the driver where no review waits behind a tenant's CEL. Its writes stay on this runtime.
    pub async fn apart(
        driver: impl Future<Output = anyhow::Result<Infallible>> + Send + 'static,
    ) -> anyhow::Result<Infallible> {
        let (runtime, (mut failure, failed)) = (Handle::current(), oneshot::channel());
        let work = async move {
            let outcome = tokio::select! {
                biased;
                () = failure.closed() => return,
                outcome = driver => outcome,
            };
            let _ = failure.send(outcome);
        };
        let thread = thread::Builder::new().name("placement".into()).stack_size(decide::STACK_BYTES);
        thread.spawn(move || runtime.block_on(work))?;
        failed.await.context("the scheduler died")?
    }

    fn may_decide(&self) -> bool {
        self.is_leading && self.health.values().all(|health| *health == Health::Synced)
    }

    fn everything(&self) -> Vec<ObjectId> {
        let resources = hub::RESOURCES.into_iter().chain([api::PLACEMENTS]).filter(|_| self.may_decide());
        resources.flat_map(|resource| self.caches.ids(&resource.into())).collect()
    }

    /// Returns when its rest ends, if it has one.
    fn decide(&mut self, placement: &Object, now: Timestamp) -> Option<Instant> {
        let started = Instant::now();
        if let Some(until) = self.resting.get(&placement.id).filter(|until| started < **until) {
            return Some(*until);
        }
        if self.scheduler.decide(placement, now) {
            let took = started.elapsed();
            self.metrics.scheduling_duration.observe(took.as_secs_f64());
            if took > SLOW {
                self.resting.insert(placement.id.clone(), Instant::now() + took * REST_PER_WORK);
            }
        }
        None
    }
}

impl Reconciler for Placements {
    const NAME: &'static str = "placements";
    type Write = Write;
    /// That the write is known not to have happened.
    type Lesson = ();

    fn set_leading(&mut self, is_leading: bool) {
        self.is_leading = is_leading;
        self.scheduler.forget_all();
    }

    fn revise(&mut self, _: &Rulebook) -> Vec<ObjectId> {
        self.everything()
    }

    fn absorb(&mut self, change: &Change, _: &Rulebook) -> Vec<ObjectId> {
        match change {
            Change::Resource { resource, health, .. } if self.health.get(resource).is_some_and(|old| old != health) => {
                self.health.insert(resource.clone(), health.clone());
                if let Some(remedy) = remedy(resource, health) {
                    warn!(%resource, remedy, "cannot read this resource, so no Placement is scheduled");
                }
                self.everything()
            }
            Change::Object { id, current, visible, .. } if self.health.contains_key(&id.resource) => {
                // Any new version of a page counts: writes are guarded by it.
                let is_news = *visible || id.resource == api::DECISIONS;
                let ids = if is_news { self.scheduler.absorb(id, current.clone()) } else { vec![id.clone()] };
                if self.may_decide() { ids } else { Vec::new() }
            }
            _ => Vec::new(),
        }
    }

    fn examine(&mut self, id: &ObjectId, _: &Rulebook) -> Examination<Write> {
        let object = self.caches.get(id).filter(|it| id.resource != api::PLACEMENTS || !decide::is_unscheduled(it));
        let Some(object) = object else {
            self.scheduler.forget(id);
            return Examination::default();
        };
        // An echo that the cache has is on its way here, and brings the Placement up again.
        let has_echo =
            |(page, old): (&ObjectId, Option<&_>)| Echo::Replaced(page.clone(), old.cloned()).has_arrived(&self.caches);
        if !self.may_decide() || self.scheduler.unseen(id).is_some_and(has_echo) {
            return Examination::default();
        }
        let now = Timestamp::now();
        let rest = if id.resource == api::PLACEMENTS { self.decide(&object, now) } else { None };
        let expires = (self.scheduler.expires(id))
            .and_then(|expires| Instant::now().checked_add(expires.duration_since(now).try_into().unwrap_or_default()));
        Examination { findings: Vec::new(), write: self.scheduler.next_write(&object, now), again: rest.or(expires) }
    }

    fn start(&mut self, write: Write) -> BoxFuture<'static, Attempt<()>> {
        self.scheduler.sending(&write);
        let (client, (id, version)) = (self.client.clone(), write.target());
        let echo = (!matches!(write, Write::Tell(..))).then_some(Echo::Replaced(id, version));
        async move {
            let result = write.send(&client).await;
            let is_refused = matches!(result, Err(Error::Refused(_) | Error::Forbidden(_)));
            Attempt { result, echo, lesson: is_refused.then_some(()) }
        }
        .boxed()
    }

    fn learn(&mut self, id: &ObjectId, (): ()) {
        self.scheduler.refused(id);
    }

    fn tidy(&mut self, now: Instant) {
        self.resting.retain(|_, until| now < *until);
    }
}

fn remedy(resource: &ResourceName, health: &Health) -> Option<String> {
    match health {
        Health::Syncing | Health::Synced => None,
        Health::Absent | Health::Unsupported => {
            Some("install OCM, or run: trimtab crds --placement | kubectl apply --server-side -f -".into())
        }
        Health::Forbidden => Some(format!("add to Trimtab's ClusterRole: {}", rbac_rule(resource, &BTreeSet::new()))),
        Health::Failing(cause) => Some(cause.clone()),
    }
}
