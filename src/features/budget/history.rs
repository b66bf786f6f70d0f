//! Whether a workload has ever been ready, and since when it has not.

use std::sync::Arc;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use super::desired;
use crate::workloads::{Budget, Workload};

/// After a restart, the workload's budget tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    uid: Arc<str>,
    pub(super) has_been_ready: bool,
    pub(super) non_ready_since: Option<Timestamp>,
}

impl History {
    /// With what the workload and the budgets made for it show now.
    pub(super) fn continued(&self, workload: &Workload, budgets: &[&Budget], now: Timestamp) -> Self {
        let uid = workload.object.uid.clone();
        if workload.is_too_small() {
            return Self { uid, ..Self::default() };
        }
        let before = Some(self).filter(|before| before.uid == uid);
        let is_for_this_one = |budget: &&Budget| budget.object.owners.iter().any(|owner| owner.uid == uid);
        let has_been_ready = workload.is_ready
            || before.is_some_and(|before| before.has_been_ready)
            || budgets.iter().any(is_for_this_one);
        // Rounded up, because the annotation has whole seconds and a TTL must not end early.
        let now = now.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil)).unwrap_or(now);
        let recorded = budgets.iter().filter_map(|budget| desired::non_ready_since(budget));
        let earliest = recorded.chain(before.and_then(|before| before.non_ready_since)).fold(now, Timestamp::min);
        Self { uid, has_been_ready, non_ready_since: (!workload.is_ready).then_some(earliest) }
    }
}
