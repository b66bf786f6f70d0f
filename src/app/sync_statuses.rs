//! How far each of Trimtab's own objects is as it should be.

use tokio::sync::watch;

use crate::controller::{InputVersion, SyncStatus};

/// The leader's tasks write these. On a replica that does not lead, they are all `Behind`.
#[derive(Default)]
pub struct SyncStatuses {
    pub ledger: watch::Sender<SyncStatus>,
    pub registration: watch::Sender<SyncStatus>,
    pub certificate: watch::Sender<SyncStatus>,
    pub policy_statuses: watch::Sender<SyncStatus>,
    /// On every replica, the policy set reflects this many cache events, or the effect of a deletion is still
    /// being checked.
    pub policy_events: watch::Sender<Option<u64>>,
}

impl SyncStatuses {
    pub fn reset(&self) {
        for status in [&self.ledger, &self.registration, &self.certificate, &self.policy_statuses] {
            status.send_replace(SyncStatus::Behind);
        }
    }

    /// The certificate does not count: a rotation is no reason to wait.
    pub fn are_current(&self, version: InputVersion) -> bool {
        [&self.ledger, &self.registration]
            .iter()
            .all(|sync_status| *sync_status.borrow() == SyncStatus::Current(version))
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
