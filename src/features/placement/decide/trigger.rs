//! Why a Placement is being decided. That determines which of its clusters it may lose.

use std::collections::BTreeSet;

use super::Name;
use crate::{
    features::placement::api::{self, PlacementStatus},
    k8s::Object,
};

/// Each variant allows the moves that those before it allow, and more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// Nothing that affects the ranking is known to have changed, as after a change of leader. Balance scores drift as
    /// other Placements come and go, and that alone must not move the Placement now.
    Recheck,
    /// Some clusters have changed, but not their scores. Those in this set may have become feasible.
    Clusters(BTreeSet<Name>),
    /// A score or the membership of a set has changed.
    Scores,
    /// The Placement's spec has changed.
    Edit,
}

impl Trigger {
    /// Returns the trigger for a Placement that this process has not decided before.
    ///
    /// OCM's scheduler records no generation. What it has selected counts as decided, so that taking over from it
    /// moves nothing.
    pub fn first(placement: &Object) -> Self {
        let status: PlacementStatus = api::status(placement).unwrap_or_default();
        let mut ours = status.conditions.iter().filter(|it| [api::MISCONFIGURED, api::SATISFIED].contains(&&*it.type_));
        let is_undecided =
            ours.any(|it| it.observed_generation.is_some_and(|observed| observed != placement.generation));
        if is_undecided { Self::Edit } else { Self::Recheck }
    }

    /// Adds this trigger to one that may be pending already.
    pub fn add_to(self, pending: &mut Option<Self>) {
        match (pending.as_mut(), self) {
            (Some(Self::Clusters(names)), Self::Clusters(more)) => names.extend(more),
            (_, this) => *pending = pending.take().max(Some(this)),
        }
    }
}
