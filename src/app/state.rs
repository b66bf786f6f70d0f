//! The state that the tasks of `trimtab run` share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kube::Client;
use tokio::sync::watch;

use crate::{
    controller::{InputVersion, Inputs, SyncStatus},
    ledger::Ledger,
    tls::ServingCerts,
    webhook::Gaps,
};

pub struct AppState {
    pub client: Client,
    /// Trimtab keeps its own objects in this namespace.
    pub namespace: String,
    pub inputs: Inputs,
    pub serving_certs: ServingCerts,
    pub sync_statuses: SyncStatuses,
    /// This is the ledger as this replica last saw it stored.
    pub stored_ledger: watch::Sender<Ledger>,
    /// This is the number of cache events that its policy set reflects. It is `None` during a
    /// policy's grace period.
    pub policy_events: watch::Sender<Option<u64>>,
    pub has_synced_once: AtomicBool,
    pub is_leader: AtomicBool,
}

impl AppState {
    /// Whether the caches have ever synced. This stays true, because a new policy starts a list on every replica, and
    /// they must not all become unready at once.
    pub fn has_synced_once(&self) -> bool {
        if !self.has_synced_once.load(Relaxed) && self.inputs.has_synced() {
            self.has_synced_once.store(true, Relaxed);
        }
        self.has_synced_once.load(Relaxed)
    }
}

/// What the leader has found out about Trimtab's own objects. On another replica, every [`SyncStatus`] is `Behind`.
#[derive(Default)]
pub struct SyncStatuses {
    pub ledger: watch::Sender<SyncStatus>,
    pub registration: watch::Sender<SyncStatus>,
    /// The registration counts as in sync although it has these gaps.
    pub webhook_gaps: watch::Sender<Gaps>,
    /// This says what the installed CRDs lack, if they are older than this binary.
    pub outdated_crds: watch::Sender<Option<String>>,
    pub certificate: watch::Sender<SyncStatus>,
    pub policy_statuses: watch::Sender<SyncStatus>,
}

impl SyncStatuses {
    pub fn reset(&self) {
        for status in [&self.ledger, &self.registration, &self.certificate, &self.policy_statuses] {
            status.send_replace(SyncStatus::Behind);
        }
    }

    /// Returns true if the ledger and the webhook configuration match these inputs. The certificate does not count,
    /// because a policy's status need not wait for a rotation.
    pub fn are_current(&self, version: InputVersion) -> bool {
        [&self.ledger, &self.registration].iter().all(|status| *status.borrow() == SyncStatus::Current(version))
    }

    pub fn failure(&self) -> Option<String> {
        failure(&self.ledger).or_else(|| self.webhook_failure())
    }

    pub fn webhook_failure(&self) -> Option<String> {
        failure(&self.registration).or_else(|| failure(&self.certificate))
    }
}

fn failure(sync_status: &watch::Sender<SyncStatus>) -> Option<String> {
    match &*sync_status.borrow() {
        SyncStatus::Failing(cause) => Some(cause.clone()),
        SyncStatus::Behind | SyncStatus::Current(_) => None,
    }
}
