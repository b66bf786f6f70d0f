//! Filters clusters by a Placement's tolerations. A cluster passes if each of its taints is tolerated.

use jiff::{SignedDuration, Timestamp};

use super::{Cluster, CycleState, HubMode};
use crate::features::placement::api::{Effect, Taint, Toleration};

pub struct Tolerations(Vec<Toleration>);

impl Tolerations {
    pub fn compile(tolerations: Vec<Toleration>) -> Result<Self, &'static str> {
        for Toleration { key, operator, value, .. } in &tolerations {
            if key.is_empty() && operator != "Exists" {
                return Err("If the key is empty, operator must be Exists.");
            }
            if operator == "Exists" && !value.is_empty() {
                return Err("If the operator is Exists, the value should be empty.");
            }
        }
        Ok(Self(tolerations))
    }

    /// Returns until when the cluster passes, which is `Timestamp::MAX` if there is no limit, or else the first taint
    /// that is not tolerated now.
    pub fn tolerate<'a>(&self, cluster: &'a Cluster, state: &CycleState) -> Result<Timestamp, &'a Taint> {
        cluster.taints.iter().try_fold(Timestamp::MAX, |until, taint| match taint.effect {
            Effect::PreferNoSelect => Ok(until),
            Effect::NoSelectIfNew if state.is_selected(cluster) => Ok(until),
            _ => {
                let mut ends = self.0.iter().filter(|it| matches(it, taint)).map(|it| end(it, taint, state));
                ends.find(|end| state.now < *end).map(|end| end.min(until)).ok_or(taint)
            }
        })
    }
}

fn matches(toleration: &Toleration, taint: &Taint) -> bool {
    toleration.effect.is_none_or(|effect| effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && match toleration.operator.as_str() {
            "Exists" => true,
            "Equal" | "" => toleration.value == taint.value,
            _ => false,
        }
}

/// Returns when the toleration of this taint runs out.
fn end(toleration: &Toleration, taint: &Taint, state: &CycleState) -> Timestamp {
    let Some(seconds) = toleration.toleration_seconds else { return Timestamp::MAX };
    let added = match (taint.time_added, state.fleet.mode) {
        (Some(added), _) => added,
        // Trimtab is about to set `timeAdded`, and the Placement must not lose the cluster in the meantime.
        (None, HubMode::Standalone) => state.now,
        (None, HubMode::WithOcm) => return Timestamp::MIN,
    };
    added.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}
