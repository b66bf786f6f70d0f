//! What a controller publishes about how far it has got.

use crate::policy::Findings;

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
