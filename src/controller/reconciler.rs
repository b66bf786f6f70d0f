//! The trait that a feature implements to have its objects reconciled by a controller.

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::Instant;

use super::writes::Expectation;
use crate::{
    k8s::{CacheEvent, Caches, Error, ObjectId},
    policy::Finding,
    policy_set::{PolicyChanges, PolicySet},
};

/// Only `write` reaches the API server. The other methods read caches, and do not wait.
pub trait Reconciler: Send + 'static {
    /// This is the `reconciler` label of the metrics.
    const NAME: &'static str;
    /// If this is true, the policies' statuses wait until this reconciler has caught up.
    const HAS_FINDINGS: bool = true;
    /// A write that `reconcile` has worked out, and that the controller passes to `write` when it is due.
    type Write: Send;
    /// What a finished write passes to `after_write`.
    type Outcome: Send + 'static;

    /// The controller calls this when the replica gains or loses leadership. A gain is followed by `resync`.
    fn set_leading(&mut self, _is_leading: bool) {}

    /// Returns every object that there is to reconcile.
    fn resync(&mut self, policy_set: &PolicySet) -> Vec<ObjectId>;

    /// Returns the objects that changes to policies may affect. The controller adds those that have a finding
    /// for one of the policies.
    fn map_policies(&mut self, _changes: &PolicyChanges) -> Vec<ObjectId> {
        Vec::new()
    }

    /// Returns the objects that an event may affect.
    fn map_event(&mut self, event: &CacheEvent, policy_set: &PolicySet) -> Vec<ObjectId>;

    /// Works out what the object needs. Every replica calls this, and the write that it returns may never be made.
    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Self::Write>;

    /// Starts a write. The controller drops the future if the replica loses leadership.
    fn write(&mut self, write: Self::Write) -> BoxFuture<'static, WriteResult<Self::Outcome>>;

    fn after_write(&mut self, id: &ObjectId, outcome: Self::Outcome);

    /// Forgets what has grown too old to matter. The controller calls it once a minute.
    fn expire(&mut self, now: Instant);
}

pub struct Reconciliation<Write> {
    pub findings: Vec<Finding>,
    pub write: Option<Write>,
    /// The object is reconciled again at this time, even if nothing changes.
    pub requeue_at: Option<Instant>,
}

impl<Write> Default for Reconciliation<Write> {
    fn default() -> Self {
        Self { findings: Vec::new(), write: None, requeue_at: None }
    }
}

pub struct WriteResult<Outcome> {
    pub result: Result<(), Error>,
    /// The object is not written again until the cache meets this.
    pub expectation: Option<Expectation>,
    /// This is passed to the reconciler's `after_write`.
    pub outcome: Option<Outcome>,
}

impl<Outcome> WriteResult<Outcome> {
    /// Starts an access review if RBAC has denied the write, so that a policy's status can name the missing rule.
    pub fn review_access_if_forbidden(&self, caches: &Caches) {
        if let (Err(Error::Forbidden(_)), Some(Expectation::Replaced(id, _))) = (&self.result, &self.expectation) {
            caches.review_access(&id.resource);
        }
    }
}

/// Converts a time of the wall clock for `requeue_at`. A time that has passed becomes the present.
pub fn instant_of(time: Timestamp, now: Timestamp) -> Option<Instant> {
    Instant::now().checked_add(time.duration_since(now).try_into().unwrap_or_default())
}
