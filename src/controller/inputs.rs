//! The state from which the leader derives Trimtab's own objects and the policies' statuses: the policy set, the
//! caches, and how far each controller has got with them.

use std::{future::pending, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::watch;

use crate::{
    k8s::{Caches, Health},
    metrics::Metrics,
    policy::Findings,
    policy_set::PolicySet,
};

/// A version of everything that decisions depend on besides the objects themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputVersion {
    /// The revision of the policy set.
    pub revision: u64,
    /// The epoch of the caches.
    pub epoch: u64,
}

/// The inputs that a controller had received when it ran out of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleAt {
    pub revision: u64,
    pub event_count: u64,
    pub is_leader: bool,
}

#[derive(Debug, Default)]
pub struct Progress {
    /// If this is false, the reconciler never has findings, so no policy's status waits for it.
    pub has_findings: bool,
    pub findings: Findings,
    /// Every object that inputs of this version affect has been reconciled, so the findings are complete.
    pub complete_at: InputVersion,
    /// This is `None` while there is work to do. A controller that waits only for a retry or a timer counts as idle.
    pub idle_at: Option<IdleAt>,
}

/// Each clone keeps its own record of which changes it has seen.
#[derive(Clone)]
pub struct Inputs {
    pub caches: Arc<Caches>,
    pub metrics: Arc<Metrics>,
    policy_sets: watch::Receiver<Arc<PolicySet>>,
    epoch: watch::Receiver<u64>,
    /// This has the progress of each controller.
    pub progress: Vec<watch::Receiver<Progress>>,
}

impl Inputs {
    pub fn new(caches: Arc<Caches>, metrics: Arc<Metrics>, policy_sets: watch::Receiver<Arc<PolicySet>>) -> Self {
        Self { epoch: caches.epoch(), caches, metrics, policy_sets, progress: Vec::new() }
    }

    pub fn current(&self) -> (Arc<PolicySet>, InputVersion) {
        let policy_set = self.policy_sets.borrow().clone();
        let version = InputVersion { revision: policy_set.revision, epoch: *self.epoch.borrow() };
        (policy_set, version)
    }

    /// Returns true if every resource that the policies need has been listed, or its list has failed.
    pub fn has_synced(&self) -> bool {
        let policy_set = self.policy_sets.borrow().clone();
        policy_set.revision > 0
            && policy_set.watches.needs.0.keys().all(|name| self.caches.health(name) != Health::Syncing)
    }

    /// Reads the controllers' findings, provided that they are complete at this version and the caches are still at it.
    /// Otherwise a cache that the caller has just seen to be synced could have been empty when they were found.
    pub fn with_findings<T>(&self, version: InputVersion, read: impl FnOnce(&[&Findings]) -> T) -> Option<T> {
        let progress = Vec::from_iter(self.progress.iter().map(watch::Receiver::borrow));
        let complete =
            progress.iter().filter(|it| it.has_findings).map(|it| (it.complete_at == version).then_some(&it.findings));
        let complete = complete.collect::<Option<Vec<_>>>()?;
        let is_current = *self.epoch.borrow() == version.epoch;
        is_current.then(|| read(&complete))
    }

    /// Reads each controller's findings as they are now, even if some are about to change.
    pub fn each_findings(&self, mut read: impl FnMut(&Findings)) {
        self.progress.iter().for_each(|progress| read(&progress.borrow().findings));
    }

    /// Waits for a change in the policy set or in the epoch of the caches.
    pub async fn version_changed(&mut self) {
        tokio::select! {
            () = changed(&mut self.policy_sets) => {}
            () = changed(&mut self.epoch) => {}
        }
    }

    /// Waits as `version_changed` does, and also for a change in any controller's findings.
    pub async fn anything_changed(&mut self) {
        let mut progress = FuturesUnordered::from_iter(self.progress.iter_mut().map(changed));
        tokio::select! {
            () = changed(&mut self.policy_sets) => {}
            () = changed(&mut self.epoch) => {}
            Some(()) = progress.next() => {}
        }
    }
}

/// Waits for a new value. If the sender's task has died, this waits forever, since `run` is about to end the process.
pub async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending().await
    }
}
