//! What Trimtab's own objects are derived from, and waiting for it to change.

use std::{future::pending, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::watch;

use super::progress::{InputVersion, Progress};
use crate::{
    k8s::{Caches, Health},
    metrics::Metrics,
    policy::Findings,
    policy_set::PolicySet,
};

#[derive(Clone)]
pub struct Inputs {
    pub caches: Arc<Caches>,
    pub metrics: Arc<Metrics>,
    policy_sets: watch::Receiver<Arc<PolicySet>>,
    epoch: watch::Receiver<u64>,
    /// This has the progress of each controller that has findings.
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

    /// Whether every list has been read or has failed.
    pub fn is_warm(&self) -> bool {
        let policy_set = self.policy_sets.borrow().clone();
        policy_set.revision > 0
            && policy_set.watches.needs.0.keys().all(|name| self.caches.health(name) != Health::Syncing)
    }

    /// Reads the controllers' findings, provided that they are complete at this version.
    pub fn with_findings<T>(&self, version: InputVersion, read: impl FnOnce(&[&Findings]) -> T) -> Option<T> {
        let progress = Vec::from_iter(self.progress.iter().map(watch::Receiver::borrow));
        let is_complete = progress.iter().all(|progress| progress.complete_at == version);
        is_complete.then(|| read(&Vec::from_iter(progress.iter().map(|progress| &progress.findings))))
    }

    pub async fn version_changed(&mut self) {
        tokio::select! {
            () = changed(&mut self.policy_sets) => {}
            () = changed(&mut self.epoch) => {}
        }
    }

    pub async fn anything_changed(&mut self) {
        let mut progress = FuturesUnordered::from_iter(self.progress.iter_mut().map(changed));
        tokio::select! {
            () = changed(&mut self.policy_sets) => {}
            () = changed(&mut self.epoch) => {}
            Some(()) = progress.next() => {}
        }
    }
}

/// A sender that is gone has died, which ends the process from elsewhere.
pub async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending().await
    }
}
