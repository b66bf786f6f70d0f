//! Tracks whether a workload has ever been fully ready, and since when it has not been.

use std::sync::Arc;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use super::desired;
use crate::workloads::{Budget, Workload};

/// This is kept in memory only. After a restart it is recovered from the workload's budget: that the budget exists
/// shows that the workload has been ready, and its annotation says since when it has not.
#[derive(Clone, Default, PartialEq)]
pub struct History {
    uid: Arc<str>,
    pub has_been_ready: bool,
    /// Once this replica has seen the workload ready, an annotation can only be out of date, and does not count.
    was_seen_ready: bool,
    pub non_ready_since: Option<Timestamp>,
}

impl History {
    /// Returns the history that follows `before`, given the present state of the workload and of its budgets.
    pub fn next(before: Option<&Self>, workload: &Workload, budgets: &[&Budget], now: Timestamp) -> Self {
        let uid = workload.object.uid.clone();
        if workload.is_too_small() {
            return Self { uid, ..Self::default() };
        }
        let before = before.filter(|before| before.uid == uid);
        let is_owned = |budget: &&Budget| budget.object.owners.iter().any(|owner| owner.uid == uid);
        let has_been_ready =
            workload.is_ready || before.is_some_and(|before| before.has_been_ready) || budgets.iter().any(is_owned);
        // The time is rounded up, because the annotation has whole seconds and a TTL must not end early.
        let now = now.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil)).unwrap_or(now);
        let was_seen_ready = workload.is_ready || before.is_some_and(|before| before.was_seen_ready);
        let recorded = budgets.iter().filter(|_| !was_seen_ready).filter_map(|budget| desired::non_ready_since(budget));
        let earliest = recorded.chain(before.and_then(|before| before.non_ready_since)).fold(now, Timestamp::min);
        Self { uid, has_been_ready, was_seen_ready, non_ready_since: (!workload.is_ready).then_some(earliest) }
    }
}
