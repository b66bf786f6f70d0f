//! Runs one reconciler: queues what changes affect, sums up the findings, and paces the writes.
//!
//! Examining is cheap and runs ahead of writing, so the counts are whole long before a big sweep is.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::StreamExt;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::time::{DelayQueue, delay_queue};
use tracing::{debug, warn};

use super::{
    lanes::{Lane, Lanes},
    reconciler::{Attempt, Echo, Reconciler},
};
use crate::{
    cluster::{Caches, Change, Error, Mandate, Metrics, ObjectId, RepairMetrics, backoff},
    policy::{Category, Finding, Tally},
    rulebook::Rulebook,
};

/// Enough to hide the latency of a call, and a small share of what an API server allows at once.
const CONCURRENT_SWEEP_WRITES: usize = 8;
/// More, so that a fresh repair never waits for a sweep's write to end.
const CONCURRENT_WRITES: usize = CONCURRENT_SWEEP_WRITES + 4;
/// Examinations between two looks at the news.
const BATCH: usize = 64;
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A write that changed nothing has no echo.
const LONGEST_ECHO: Duration = Duration::from_secs(2);
/// The timer wheel holds two years; an earlier look does no harm.
const LONGEST_TIMER: Duration = Duration::from_secs(24 * 3600);
const TIDY_EVERY: Duration = Duration::from_secs(60);

/// A state of the inputs: the rulebook's revision and the caches' epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub revision: u64,
    pub epoch: u64,
}

#[derive(Debug, Default)]
pub struct Progress {
    pub tally: Tally,
    /// Everything has been examined at least once since the inputs were these.
    pub complete_at: Mark,
}

/// Why an object's next write has to wait.
enum Wait {
    Writing,
    Echo { echo: Echo, until: Instant },
    Retry { error: Error, at: Instant },
}

pub struct Driver<R: Reconciler> {
    reconciler: R,
    caches: Arc<Caches>,
    metrics: RepairMetrics,
    /// Every replica examines, so that it can take over warm. Only the leader writes.
    may_write: bool,
    changes: mpsc::UnboundedReceiver<Change>,
    rulebook: Arc<Rulebook>,
    progress: watch::Sender<Progress>,
    mark: Mark,
    to_examine: Lanes,
    to_write: Lanes,
    writes: JoinSet<(ObjectId, Lane, Attempt<R::Lesson>)>,
    sweep_writes: usize,
    waits: HashMap<ObjectId, Wait>,
    failures: HashMap<ObjectId, u32>,
    timers: DelayQueue<ObjectId>,
    timer_keys: HashMap<ObjectId, delay_queue::Key>,
}

impl<R: Reconciler> Driver<R> {
    /// Must be called before its resources are cached, so that no change is missed.
    pub fn new(reconciler: R, caches: &Arc<Caches>, metrics: &Arc<Metrics>) -> Self {
        Self {
            reconciler,
            caches: caches.clone(),
            metrics: metrics.of_reconciler(R::NAME),
            may_write: false,
            changes: caches.subscribe(),
            rulebook: Arc::default(),
            progress: watch::Sender::default(),
            mark: Mark::default(),
            to_examine: Lanes::default(),
            to_write: Lanes::default(),
            writes: JoinSet::new(),
            sweep_writes: 0,
            waits: HashMap::new(),
            failures: HashMap::new(),
            timers: DelayQueue::new(),
            timer_keys: HashMap::new(),
        }
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub async fn run(
        mut self,
        mut rulebooks: watch::Receiver<Arc<Rulebook>>,
        mut mandate: watch::Receiver<Mandate>,
    ) -> anyhow::Result<Infallible> {
        let mut tidy = tokio::time::interval(TIDY_EVERY);
        loop {
            // Only what is there now, or a flood of changes would keep everything else waiting.
            for _ in 0..self.changes.len() {
                let Ok(change) = self.changes.try_recv() else { break };
                self.absorb(&change);
            }
            // The mandate first: a new leader's rulebook is out before its mandate is.
            let had_mandate = std::mem::replace(&mut self.may_write, mandate.borrow_and_update().holds());
            if had_mandate != self.may_write {
                self.reconciler.set_leading(self.may_write);
            }
            if had_mandate && !self.may_write {
                self.stop_writing();
            }
            let rulebook = rulebooks.borrow_and_update().clone();
            if rulebook.revision != self.mark.revision || self.may_write && !had_mandate {
                self.revise(rulebook);
            }
            self.examine_some();
            self.start_writes(*mandate.borrow());
            self.metrics.queue_depth.set((self.to_examine.len() + self.to_write.len()) as i64);
            let can_write = self.can_start_a_write();
            tokio::select! {
                Some(change) = self.changes.recv() => self.absorb(&change),
                changed = rulebooks.changed() => changed?,
                changed = mandate.changed() => changed?,
                Some(finished) = self.writes.join_next() => self.finish(finished.context("a write died")?),
                Some(timer) = self.timers.next() => {
                    self.timer_keys.remove(timer.get_ref());
                    self.to_examine.push(timer.into_inner(), Lane::News);
                }
                now = tidy.tick() => self.reconciler.tidy(now.into_std()),
                () = tokio::task::yield_now(), if can_write || self.to_examine.len() > 0 => {}
            }
        }
    }

    fn stop_writing(&mut self) {
        // Dropping the old set aborts what is under way.
        (self.writes, self.sweep_writes, self.to_write) = Default::default();
        self.waits.clear();
        self.failures.clear();
    }

    fn revise(&mut self, rulebook: Arc<Rulebook>) {
        self.mark.revision = rulebook.revision;
        self.rulebook = rulebook;
        let mut ids = self.reconciler.revise(&self.rulebook);
        ids.extend(self.progress.borrow().tally.objects().cloned());
        self.sweep(ids);
    }

    fn absorb(&mut self, change: &Change) {
        let ids = self.reconciler.absorb(change, &self.rulebook);
        match change {
            Change::Resource { epoch, .. } => {
                self.mark.epoch = *epoch;
                self.sweep(ids);
            }
            Change::Object { listed: true, .. } => ids.into_iter().for_each(|id| self.to_examine.push(id, Lane::Sweep)),
            Change::Object { .. } => ids.into_iter().for_each(|id| self.to_examine.push(id, Lane::News)),
        }
    }

    /// What failed under the old inputs deserves a new try at once.
    fn sweep(&mut self, ids: Vec<ObjectId>) {
        for id in ids {
            if self.failures.remove(&id).is_some() && matches!(self.waits.get(&id), Some(Wait::Retry { .. })) {
                self.waits.remove(&id);
            }
            self.to_examine.push(id, Lane::Sweep);
        }
    }

    fn examine_some(&mut self) {
        for _ in 0..BATCH {
            let Some((id, lane)) = self.to_examine.pop() else { break };
            if self.examine(&id).is_some() && self.may_write {
                self.to_write.push(id, lane);
            }
        }
        if self.to_examine.len() == 0 {
            self.progress
                .send_if_modified(|progress| std::mem::replace(&mut progress.complete_at, self.mark) != self.mark);
        }
    }

    fn may_sweep(&self) -> bool {
        self.sweep_writes < CONCURRENT_SWEEP_WRITES
    }

    fn can_start_a_write(&self) -> bool {
        let has_work = self.to_write.has_news() || self.may_sweep() && self.to_write.len() > 0;
        has_work && self.writes.len() < CONCURRENT_WRITES
    }

    fn start_writes(&mut self, mandate: Mandate) {
        for _ in 0..BATCH {
            let next = match self.writes.len() {
                CONCURRENT_WRITES.. => None,
                _ if self.may_sweep() => self.to_write.pop(),
                _ => self.to_write.pop_from(Lane::News),
            };
            let Some((id, lane)) = next else { break };
            // Its turn may have been long in coming.
            if let Some(write) = self.examine(&id).filter(|_| mandate.holds()) {
                let attempt = self.reconciler.start(write);
                self.waits.insert(id.clone(), Wait::Writing);
                self.sweep_writes += usize::from(lane == Lane::Sweep);
                self.writes.spawn(async move { (id, lane, attempt.await) });
            }
        }
    }

    /// Records the findings, and returns the write if it is due now.
    fn examine(&mut self, id: &ObjectId) -> Option<R::Write> {
        let now = Instant::now();
        let mut examination = self.reconciler.examine(id, &self.rulebook);
        let is_wanted = examination.write.is_some();
        let resume = match self.waits.get(id) {
            Some(Wait::Writing) => None,
            Some(Wait::Echo { echo, until }) if *until > now && !echo.has_arrived(&self.caches) => Some(*until),
            Some(Wait::Retry { error, at }) if is_wanted => {
                explain(&mut examination.findings, error);
                Some(*at)
            }
            _ => {
                self.waits.remove(id);
                if !is_wanted {
                    self.failures.remove(id);
                }
                Some(now)
            }
        };
        let is_due = resume.is_some_and(|resume| resume <= now);
        self.set_timer(id, examination.again.into_iter().chain(resume.filter(|_| !is_due)).min());
        self.progress.send_if_modified(|progress| progress.tally.set(id, examination.findings));
        examination.write.filter(|_| is_due)
    }

    fn set_timer(&mut self, id: &ObjectId, at: Option<Instant>) {
        if let Some(key) = self.timer_keys.remove(id) {
            self.timers.try_remove(&key);
        }
        if let Some(at) = at {
            let key = self.timers.insert(id.clone(), at.saturating_duration_since(Instant::now()).min(LONGEST_TIMER));
            self.timer_keys.insert(id.clone(), key);
        }
    }

    fn finish(&mut self, (id, lane, Attempt { result, echo, lesson }): (ObjectId, Lane, Attempt<R::Lesson>)) {
        self.sweep_writes -= usize::from(lane == Lane::Sweep);
        self.metrics.count(&result);
        lesson.into_iter().for_each(|lesson| self.reconciler.learn(&id, lesson));
        let now = Instant::now();
        let wait = match result {
            Ok(()) => {
                self.failures.remove(&id);
                echo.map(|echo| Wait::Echo { echo, until: now + LONGEST_ECHO })
            }
            Err(error) => {
                let failures = self.failures.entry(id.clone()).or_default();
                *failures = failures.saturating_add(1);
                let at = now + backoff(*failures, LONGEST_BACKOFF);
                Some(match (&error, echo) {
                    (Error::Stale(_) | Error::NotFound(_), Some(echo)) => {
                        debug!(object = id.to_string(), error = error.to_string(), "overtaken by another write");
                        Wait::Echo { echo, until: at + LONGEST_ECHO }
                    }
                    _ => {
                        warn!(object = id.to_string(), error = error.to_string(), "cannot write");
                        Wait::Retry { error, at }
                    }
                })
            }
        };
        match wait {
            Some(wait) => self.waits.insert(id.clone(), wait),
            None => self.waits.remove(&id),
        };
        self.to_examine.push(id, Lane::News);
    }
}

/// Says why what is pending has not happened.
fn explain(findings: &mut Vec<Finding>, error: &Error) {
    let mut refused = Vec::new();
    for finding in findings.iter_mut().filter(|finding| finding.category == Category::Pending) {
        *finding = Finding::new(&finding.policy, Category::Pending, format!("cannot {}: {error}", finding.message));
        if matches!(error, Error::Refused(_)) {
            refused.push(Finding { category: Category::Unresolved, ..finding.clone() });
        }
    }
    findings.extend(refused);
}
