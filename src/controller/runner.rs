//! Runs one reconciler: queues the objects that events affect, collects the findings, and limits the writes.
//!
//! Reconciling is cheap and runs ahead of writing, so the counts in a status are complete long before a large
//! resync has been written.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::time::{DelayQueue, delay_queue};
use tracing::{Instrument, Span, debug_span, field};

use super::{
    fair_queue::{FairQueue, Flow},
    inputs::{IdleAt, InputVersion, Inputs, Progress},
    lease::Leadership,
    queue::{Priority, WorkQueue},
    reconciler::{Reconciler, Reconciliation, WriteResult},
    writes::{Failures, Wait, WriteTracker},
};
use crate::{
    k8s::{CacheEvent, Caches, Error, ObjectId, Subscription, WhenPaused},
    metrics::RepairMetrics,
    policy::{Category, Cause, Finding, PolicyId, record_policies},
    policy_set::PolicySet,
};

/// After this many reconciles the controller looks for new events.
const BATCH: usize = 64;
/// The timer wheel holds only two years, and an early reconcile does no harm.
const LONGEST_TIMER: Duration = Duration::from_secs(24 * 3600);
const EXPIRE_EVERY: Duration = Duration::from_secs(60);

pub struct Controller<R: Reconciler> {
    reconciler: R,
    caches: Arc<Caches>,
    metrics: RepairMetrics,
    /// Every replica reconciles, so that it can take over at once. Only the leader writes.
    is_leader: bool,
    events: Subscription,
    policy_set: Arc<PolicySet>,
    /// The epoch of the caches, as far as this controller has read their events.
    epoch: u64,
    progress: watch::Sender<Progress>,
    to_reconcile: WorkQueue,
    /// These objects need a write, and wait for a free slot.
    to_write: FairQueue,
    writes: JoinSet<(ObjectId, Priority, Span, WriteResult<R::Outcome>)>,
    tracker: WriteTracker,
    timers: DelayQueue<ObjectId>,
    timer_keys: HashMap<ObjectId, delay_queue::Key>,
}

/// A write that may start as soon as it has a slot.
struct DueWrite<Write> {
    write: Write,
    /// The first policy that the write is for.
    policy: Option<PolicyId>,
    span: Span,
}

impl<R: Reconciler> Controller<R> {
    /// Adds the controller's progress to `inputs`. This must be called before the caches start, so that the controller
    /// misses no event.
    pub fn new(reconciler: R, inputs: &mut Inputs) -> Self {
        let progress = watch::Sender::new(Progress { has_findings: R::HAS_FINDINGS, ..Progress::default() });
        inputs.progress.push(progress.subscribe());
        Self {
            reconciler,
            caches: inputs.caches.clone(),
            metrics: inputs.metrics.of_reconciler(R::NAME),
            is_leader: false,
            events: inputs.caches.subscribe(),
            policy_set: Arc::default(),
            epoch: 0,
            progress,
            to_reconcile: WorkQueue::default(),
            to_write: FairQueue::default(),
            writes: JoinSet::new(),
            tracker: WriteTracker::default(),
            timers: DelayQueue::new(),
            timer_keys: HashMap::new(),
        }
    }

    pub async fn run(
        mut self,
        mut policy_sets: watch::Receiver<Arc<PolicySet>>,
        mut leadership: watch::Receiver<Leadership>,
    ) -> anyhow::Result<Infallible> {
        let mut expire = tokio::time::interval(EXPIRE_EVERY);
        loop {
            self.take_waiting_events();
            // Leadership is read first, because a new leader publishes its policy set before its leadership.
            let is_leader = leadership.borrow_and_update().is_held();
            let policy_set = policy_sets.borrow_and_update().clone();
            self.on_policy_set(policy_set);
            self.on_leadership(is_leader);
            self.reconcile_batch();
            let may_have_more_writes = self.start_writes(*leadership.borrow());
            self.publish_progress();
            let has_work = may_have_more_writes || !self.to_reconcile.is_empty();
            let writes_resume = self.to_write.resumes_at();
            tokio::select! {
                Some(event) = self.events.next() => self.on_event(&event),
                changed = policy_sets.changed() => changed?,
                changed = leadership.changed() => changed?,
                Some(finished) = self.writes.join_next() => self.finish(finished.context("a write died")?),
                Some(timer) = self.timers.next() => {
                    self.timer_keys.remove(timer.get_ref());
                    self.to_reconcile.push(timer.into_inner(), Priority::High);
                }
                () = sleep_until(writes_resume.unwrap_or_else(Instant::now)), if writes_resume.is_some() => {}
                now = expire.tick() => self.reconciler.expire(now),
                () = tokio::task::yield_now(), if has_work => {}
            }
        }
    }

    /// Only the events that are already waiting are taken, or a flood would keep everything else waiting.
    fn take_waiting_events(&mut self) {
        for _ in 0..self.events.waiting() {
            let Some(event) = self.events.try_next() else { break };
            self.on_event(&event);
        }
    }

    fn on_leadership(&mut self, is_leader: bool) {
        if std::mem::replace(&mut self.is_leader, is_leader) == is_leader {
            return;
        }
        self.reconciler.set_leading(is_leader);
        if is_leader {
            let ids = self.reconciler.resync(&self.policy_set);
            self.requeue(ids);
        } else {
            // Dropping the old set aborts the writes that are under way.
            (self.writes, self.to_write, self.tracker) = Default::default();
        }
    }

    fn on_policy_set(&mut self, new: Arc<PolicySet>) {
        if new.revision == self.policy_set.revision {
            return;
        }
        let old = std::mem::replace(&mut self.policy_set, new.clone());
        let changes = new.changes_since(&old);
        let mut ids = self.reconciler.map_policies(&changes);
        for policy in &changes.ids {
            ids.extend(self.progress.borrow().findings.objects_of(policy).cloned());
        }
        self.requeue(ids);
    }

    fn on_event(&mut self, event: &CacheEvent) {
        let ids = self.reconciler.map_event(event, &self.policy_set);
        match event {
            CacheEvent::Resource { epoch, .. } => {
                self.epoch = *epoch;
                self.requeue(ids);
            }
            CacheEvent::Object { listed, .. } => {
                let priority = if *listed { Priority::Low } else { Priority::High };
                ids.into_iter().for_each(|id| self.to_reconcile.push(id, priority));
            }
        }
    }

    /// These objects' inputs have changed, so a write that failed under the old ones is tried again at once.
    fn requeue(&mut self, ids: Vec<ObjectId>) {
        for id in ids {
            self.tracker.reset_backoff(&id);
            self.to_reconcile.push(id, Priority::Low);
        }
    }

    fn reconcile_batch(&mut self) {
        for _ in 0..BATCH {
            let Some((id, priority)) = self.to_reconcile.pop() else { break };
            if let Some(DueWrite { policy, .. }) = self.reconcile(&id).filter(|_| self.is_leader) {
                let failures = self.tracker.failures(&id);
                let priority = failures.map_or(priority, |it| it.priority);
                let is_retry = failures.is_some_and(|it| it.error.is_some());
                self.to_write.push(id.clone(), Flow::new(&id, policy, priority, is_retry));
            }
        }
    }

    fn publish_progress(&self) {
        self.metrics.queue_depth.set((self.to_reconcile.len() + self.to_write.len()) as i64);
        let (revision, is_complete) = (self.policy_set.revision, self.to_reconcile.is_empty());
        let (version, is_leader) = (InputVersion { revision, epoch: self.epoch }, self.is_leader);
        let is_idle = is_complete && self.to_write.is_empty() && self.tracker.is_idle();
        self.progress.send_if_modified(|progress| {
            // Nothing waits for idleness, so a change in it alone wakes nobody.
            progress.idle_at = is_idle.then_some(IdleAt { revision, event_count: self.events.seen, is_leader });
            is_complete && std::mem::replace(&mut progress.complete_at, version) != version
        });
    }

    /// Fills the free slots with writes. It returns true if it stopped only because the batch was over.
    fn start_writes(&mut self, leadership: Leadership) -> bool {
        for _ in 0..BATCH {
            let Some((id, flow)) = self.to_write.pop() else { return false };
            // The object may have waited long for its turn, so the write is worked out again.
            if let Some(DueWrite { write, span, .. }) = self.reconcile(&id).filter(|_| leadership.is_held()) {
                let result = WhenPaused::WaitAndFail.during(self.reconciler.write(write)).instrument(span.clone());
                self.tracker.start(&id);
                let priority = flow.priority();
                self.to_write.start(id.clone(), flow);
                self.writes.spawn(async move { (id, priority, span, result.await) });
            }
        }
        true
    }

    /// Records the findings, and returns the write if one is due.
    fn reconcile(&mut self, id: &ObjectId) -> Option<DueWrite<R::Write>> {
        // A reconciler's own index shows a write only after the event, which comes a moment after the cache does.
        if self.tracker.drop_satisfied(id, &self.caches) {
            self.take_waiting_events();
        }
        let span = debug_span!("reconcile", reconciler = R::NAME, object = id.to_string(), policy = field::Empty);
        let Reconciliation { mut findings, write, requeue_at } =
            span.in_scope(|| self.reconciler.reconcile(id, &self.policy_set));
        record_policies(&span, &findings);
        let now = Instant::now();
        let not_before = match self.tracker.wait(id, write.is_some()) {
            None => Some(now),
            Some(Wait::InFlight) => None,
            Some(Wait::Until(at)) => Some(at),
        };
        let policy = findings.iter().find(|it| is_in_force(it, Category::Pending, &self.policy_set));
        let policy = policy.map(|finding| finding.policy.clone());
        if let Some(failures) = self.tracker.failures(id).filter(|_| write.is_some()) {
            add_failure(&mut findings, failures, &self.policy_set);
        }
        let is_due = not_before.is_some_and(|at| at <= now);
        self.set_timer(id, requeue_at.into_iter().chain(not_before.filter(|_| !is_due)).min());
        self.progress.send_if_modified(|progress| progress.findings.set(id, findings));
        Some(DueWrite { write: write.filter(|_| is_due)?, policy, span })
    }

    /// Replaces the object's timer, or with `None` cancels it.
    fn set_timer(&mut self, id: &ObjectId, at: Option<Instant>) {
        if let Some(key) = self.timer_keys.remove(id) {
            self.timers.try_remove(&key);
        }
        if let Some(at) = at {
            let key = self.timers.insert_at(id.clone(), at.min(Instant::now() + LONGEST_TIMER));
            self.timer_keys.insert(id.clone(), key);
        }
    }

    fn finish(&mut self, (id, priority, span, written): (ObjectId, Priority, Span, WriteResult<R::Outcome>)) {
        let _entered = span.enter();
        let counter = match written.result {
            Ok(()) => &self.metrics.written,
            Err(Error::Stale(_) | Error::NotFound(_)) => &self.metrics.stale,
            Err(Error::Forbidden(_)) => &self.metrics.forbidden,
            Err(Error::Refused(_)) => &self.metrics.refused,
            Err(Error::Unavailable(_)) => &self.metrics.unavailable,
        };
        counter.inc();
        written.outcome.into_iter().for_each(|outcome| self.reconciler.after_write(&id, outcome));
        self.to_write.finish(&id, written.result.is_ok());
        self.tracker.finish(&id, priority, written.result, written.expectation);
        self.to_reconcile.push(id, Priority::High);
    }
}

/// Whether the finding is of this category, and its policy changes objects. A deleted policy counts too, because withdrawing it changes objects.
fn is_in_force(finding: &Finding, category: Category, policy_set: &PolicySet) -> bool {
    finding.category == category && policy_set.policies.meta(&finding.policy).is_none_or(|meta| meta.is_active())
}

/// Makes each pending change say why it has not been made. One that was refused also counts as unresolved, and one
/// that keeps failing as held.
fn add_failure(findings: &mut Vec<Finding>, failures: &Failures, policy_set: &PolicySet) {
    const FAILING: Category = Category::Held(Cause::Failing);
    let Some(error) = &failures.error else { return };
    let mut more = Vec::new();
    for finding in findings.iter_mut().filter(|it| is_in_force(it, Category::Pending, policy_set)) {
        let failed = Finding::new(&finding.policy, Category::Pending, format!("cannot {}: {error}", finding.message));
        finding.message = failed.message;
        if matches!(error, Error::Refused(_)) {
            more.push(Finding { category: Category::Unresolved, ..finding.clone() });
        }
        more.extend(failures.is_lasting.then(|| Finding { category: FAILING, ..finding.clone() }));
    }
    // A write can have no pending change, as when it only tidies `managedFields`.
    if failures.is_lasting && more.is_empty() {
        let matched = findings.iter().filter(|it| is_in_force(it, Category::Matched, policy_set));
        more.extend(matched.map(|it| Finding::new(&it.policy, FAILING, format!("cannot write: {error}"))));
    }
    findings.extend(more);
}
