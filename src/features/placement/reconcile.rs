//! The reconciler for Placements. It connects the scheduler to the caches and the work queue, on a thread of its
//! own.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use tokio::{runtime::Handle, sync::oneshot, time::Instant};
use tracing::warn;

use super::{
    api,
    decide::{self, HubMode, Warning},
    hub,
    scheduler::Scheduler,
    write::Write,
};
use crate::{
    app::{Manager, Task},
    controller::{Contention, Expectation, Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{CacheEvent, Caches, Digest, Error, Health, Object, ObjectId, Objects, ResourceName, rbac_rule},
    metrics::Metrics,
    policy_set::PolicySet,
};

/// A Placement whose decision takes longer than this is throttled, so that one tenant cannot keep the thread busy.
const SLOW_DECISION: Duration = Duration::from_millis(100);
/// A throttled Placement waits this many times as long as its decision took, so it gets a tenth of the thread.
const THROTTLE_FACTOR: u32 = 9;
const COMPETING_SCHEDULER: &str = "Something else keeps rewriting this Placement's decisions or status, so Trimtab \
    writes them ever more rarely. Stop the other scheduler, such as OCM's placement controller";

pub struct PlacementReconciler {
    client: Client,
    caches: Arc<Caches>,
    metrics: Arc<Metrics>,
    scheduler: Scheduler,
    /// The health of each resource's cache as of the last event handled. The caches themselves may be ahead of the
    /// scheduler, so they do not show whether it has seen every object.
    health: HashMap<ResourceName, Health>,
    is_leading: bool,
    throttled_until: HashMap<ObjectId, Instant>,
    /// The Placements whose writes someone has undone, each with whether that has been reported.
    contended: HashMap<ObjectId, (Contention, bool)>,
}

pub enum Outcome {
    Written(Digest),
    /// The API server refused the write, so it certainly did not happen.
    Refused,
}

impl PlacementReconciler {
    pub fn new(manager: &Manager, mode: HubMode) -> Self {
        Self {
            client: manager.client.clone(),
            caches: manager.inputs.caches.clone(),
            metrics: manager.inputs.metrics.clone(),
            scheduler: Scheduler::new(mode),
            health: api::needs().0.into_keys().map(|resource| (resource, Health::Syncing)).collect(),
            is_leading: false,
            throttled_until: HashMap::new(),
            contended: HashMap::new(),
        }
    }

    /// Runs the reconcile loop on a thread of its own, so that no admission request waits behind a tenant's CEL
    /// expressions. The writes that it spawns still run on the current runtime.
    pub async fn run_on_own_thread(controller: Task) -> anyhow::Result<Infallible> {
        let (runtime, (mut failure, failed)) = (Handle::current(), oneshot::channel());
        let work = async move {
            let outcome = tokio::select! {
                biased;
                () = failure.closed() => return,
                outcome = controller => outcome,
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

    fn all_ids(&self) -> Vec<ObjectId> {
        let resources = hub::RESOURCES.into_iter().chain([api::PLACEMENTS]).filter(|_| self.may_decide());
        resources.flat_map(|resource| self.caches.ids(&resource.into())).collect()
    }

    /// Decides the Placement unless it is throttled, in which case this returns when to try again.
    fn decide(&mut self, placement: &Object, now: Timestamp) -> Option<Instant> {
        let started = Instant::now();
        if let Some(until) = self.throttled_until.get(&placement.id).filter(|until| started < **until) {
            return Some(*until);
        }
        if self.scheduler.decide(placement, now) {
            let took = started.elapsed();
            self.metrics.scheduling_duration.observe(took.as_secs_f64());
            if took > SLOW_DECISION {
                self.throttled_until.insert(placement.id.clone(), Instant::now() + took * THROTTLE_FACTOR);
            }
        }
        None
    }

    /// Pauses the writes for a Placement that another scheduler keeps writing too, and says so once.
    fn back_off(&self, placement: &Arc<Object>) -> Option<Reconciliation<Write>> {
        let (contention, is_reported) = self.contended.get(&placement.id)?;
        let requeue_at = Some(contention.paused_until(Instant::now())?);
        let write = (!*is_reported).then(|| Write::Warnings(placement.clone(), vec![competing_scheduler()]));
        Some(Reconciliation { findings: Vec::new(), write, requeue_at })
    }
}

fn competing_scheduler() -> Warning {
    Warning { reason: "CompetingScheduler", note: COMPETING_SCHEDULER.into() }
}

impl Reconciler for PlacementReconciler {
    const NAME: &'static str = "placements";
    /// Policies' statuses must not wait for a tenant's slow Placement.
    const HAS_FINDINGS: bool = false;
    type Write = Write;
    type Outcome = Outcome;

    fn set_leading(&mut self, is_leading: bool) {
        self.is_leading = is_leading;
        self.scheduler.forget_all();
    }

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        self.all_ids()
    }

    fn map_event(&mut self, event: &CacheEvent, _: &PolicySet) -> Vec<ObjectId> {
        match event {
            CacheEvent::Resource { resource, health, .. }
                if self.health.get(resource).is_some_and(|old| old != health) =>
            {
                self.health.insert(resource.clone(), health.clone());
                if let Some(remedy) = remedy(resource, health) {
                    warn!(%resource, remedy, "cannot read this resource, so no Placement is scheduled");
                }
                self.all_ids()
            }
            CacheEvent::Object { id, current, has_changed, .. } if self.health.contains_key(&id.resource) => {
                // Every new version of a page matters, because the next write to it must carry its resourceVersion.
                let is_relevant = *has_changed || id.resource == api::DECISIONS;
                let ids = if is_relevant { self.scheduler.handle_event(id, current.clone()) } else { vec![id.clone()] };
                if self.may_decide() { ids } else { Vec::new() }
            }
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, id: &ObjectId, _: &PolicySet) -> Reconciliation<Write> {
        let object = self.caches.get(id).filter(|it| id.resource != api::PLACEMENTS || !decide::is_skipped(it));
        let Some(object) = object else {
            self.scheduler.forget(id);
            return Reconciliation::default();
        };
        // If the cache already has the watch event for our write, that event is on its way here and will queue the
        // Placement again.
        let is_in_cache = |(page, old): (&ObjectId, Option<&_>)| {
            Expectation::Replaced(page.clone(), old.cloned()).is_satisfied(&self.caches)
        };
        if !self.may_decide() || self.scheduler.pending_page(id).is_some_and(is_in_cache) {
            return Reconciliation::default();
        }
        if let Some(paused) = self.back_off(&object) {
            return paused;
        }
        let now = Timestamp::now();
        let throttled = if id.resource == api::PLACEMENTS { self.decide(&object, now) } else { None };
        let expires = self.scheduler.expires(id).and_then(|expires| instant_of(expires, now));
        let write = self.scheduler.next_write(&object, now);
        Reconciliation { findings: Vec::new(), write, requeue_at: throttled.or(expires) }
    }

    fn write(&mut self, write: Write) -> BoxFuture<'static, WriteResult<Outcome>> {
        self.scheduler.on_write_started(&write);
        if let Write::Warnings(placement, warnings) = &write
            && warnings.contains(&competing_scheduler())
            && let Some((_, is_reported)) = self.contended.get_mut(&placement.id)
        {
            warn!(object = placement.id.to_string(), "{COMPETING_SCHEDULER}");
            *is_reported = true;
        }
        let (client, (id, version)) = (self.client.clone(), write.target());
        let expectation = (!matches!(write, Write::Warnings(..))).then_some(Expectation::Replaced(id, version));
        async move {
            let (digest, result) = (write.digest(), write.send(&client).await);
            let outcome = match result {
                Ok(()) => digest.map(Outcome::Written),
                Err(Error::Refused(_) | Error::Forbidden(_)) => Some(Outcome::Refused),
                Err(_) => None,
            };
            WriteResult { result, expectation, outcome }
        }
        .boxed()
    }

    fn after_write(&mut self, id: &ObjectId, outcome: Outcome) {
        match outcome {
            Outcome::Refused => self.scheduler.on_write_refused(id),
            Outcome::Written(write) if self.scheduler.on_written(id, write) => {
                let (before, is_reported) = self.contended.remove(id).unzip();
                // Every repetition counts alike, whichever of the Placement's pages it was for.
                let contention = Contention::after(before.as_ref(), Some(Digest::of(&id.name)), Instant::now());
                self.contended.insert(id.clone(), (contention, is_reported.unwrap_or_default()));
            }
            Outcome::Written(_) => {}
        }
    }

    fn expire(&mut self, now: Instant) {
        self.throttled_until.retain(|_, until| now < *until);
        self.contended.retain(|_, (contention, _)| !contention.is_over(now));
    }
}

/// Returns what the administrator should do about a resource that cannot be read.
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
