//! Keeps a replaced cluster listed beside its successor for a while, so that the application starts there first.
//!
//! The pages themselves record which clusters are leaving, so another replica can take over after any write.

use jiff::{RoundMode, SignedDuration, Timestamp, TimestampRound, Unit};

use super::{Cluster, CycleState, Leaving, Name, Replaced};
use crate::{features::placement::api::OVERLAP_ANNOTATION, k8s::parse_duration, terminal::excerpt};

/// For how long a replaced cluster stays listed. It is zero for a Placement without the annotation.
#[derive(Clone, Copy, Default)]
pub struct Overlap(SignedDuration);

impl Overlap {
    pub fn compile(annotation: Option<&str>) -> Result<Self, String> {
        let Some(text) = annotation else { return Ok(Self::default()) };
        let duration = parse_duration(text.trim()).and_then(|it| it.try_into().ok());
        duration
            .map(Self)
            .ok_or_else(|| format!("{OVERLAP_ANNOTATION} must be a duration such as 10m, not {:?}", excerpt(text, 40)))
    }

    /// Returns when the cluster leaves, if that is known yet.
    pub fn end(self, replaced: Replaced) -> Option<Timestamp> {
        let Replaced::At(time) = replaced else { return None };
        Some(time.checked_add(self.0).unwrap_or(Timestamp::MAX))
    }

    /// Returns the clusters that stay listed beside the `selected` ones.
    pub fn leaving(self, selected: &[&Cluster], state: &CycleState) -> Leaving {
        if self.0.is_zero() {
            return Leaving::new();
        }
        let stored = || state.fleet.pages.of(state.placement);
        let is_stored = |name: &Name| stored().any(|page| page.clusters.binary_search(name).is_ok());
        let whole_seconds = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
        let as_of_now = match selected.iter().all(|it| is_stored(it.name())) {
            true => Replaced::At(state.now.round(whole_seconds).unwrap_or(state.now)),
            false => Replaced::Waiting,
        };
        // If several clusters go at once, nothing says which of them a newcomer replaces, so all of them stay.
        let has_successor = selected.iter().any(|it| !state.is_selected(it));
        let replaced = state.current.iter().filter(|it| has_successor && is_stored(it));
        let mut leaving = Leaving::from_iter(replaced.map(|name| (name.clone(), as_of_now)));
        for (name, replaced) in &state.leaving {
            leaving.insert(name.clone(), if *replaced == Replaced::Waiting { as_of_now } else { *replaced });
        }
        selected.iter().for_each(|it| _ = leaving.remove(it.name()));
        let may_be_used = |cluster: &Cluster| {
            let mut sets = state.fleet.bound_sets(&state.placement.namespace);
            !cluster.object.deleting && sets.any(|(_, set)| set.has(cluster))
        };
        leaving.retain(|name, replaced| {
            state.fleet.clusters.get(name).is_some_and(may_be_used)
                && self.end(*replaced).is_none_or(|end| state.now < end)
        });
        leaving
    }
}
