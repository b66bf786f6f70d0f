//! Runs the stages that lead from candidate clusters to pages: predicates, taints, scoring and selection.

use jiff::Timestamp;

use super::{
    Cluster, CycleState, Misconfiguration, Page, PlacementRules, Trigger,
    select::{Ranking, Selection},
    spread::Topology,
};

/// The clusters that each stage let through, sorted by name. The stages after a misconfigured one are empty.
#[derive(Default)]
pub struct Stages<'a> {
    /// The members of the Placement's sets.
    pub candidates: Vec<&'a Cluster>,
    /// The candidates that match the predicates.
    pub matching: Vec<&'a Cluster>,
    /// The matching clusters whose taints are tolerated.
    pub feasible: Vec<&'a Cluster>,
    /// The total score of each feasible cluster, in the same order.
    pub totals: Vec<i64>,
    pub selection: Selection<'a>,
    /// When the first toleration, score or overlap that the result depends on expires, and what that triggers.
    pub expires: Option<(Timestamp, Trigger)>,
    /// A warning about add-on scores that have expired.
    pub warning: Option<String>,
}

impl<'a> Stages<'a> {
    pub(super) fn run(
        &mut self,
        rules: &'a PlacementRules,
        trigger: &Trigger,
        state: &CycleState,
    ) -> Result<Vec<Page>, Misconfiguration> {
        let count = rules.count.clone()?.unwrap_or(usize::MAX);
        if !self.candidates.is_empty() {
            let predicates = rules.predicates.as_ref().map_err(Clone::clone)?;
            self.matching = predicates.filter(&self.candidates, state.fleet).map_err(Misconfiguration::Predicate)?;
        }
        let mut tolerated_until = Timestamp::MAX;
        for &cluster in &self.matching {
            if let Ok(until) = rules.tolerations.as_ref().map_err(Clone::clone)?.tolerate(cluster, state) {
                self.feasible.push(cluster);
                tolerated_until = tolerated_until.min(until);
            }
        }
        let weights = rules.weights.as_ref().map_err(Clone::clone)?;
        let totals = weights.totals(&self.feasible, state);
        let (valid_until, warning) = weights.expiry(&self.feasible, state);
        self.warning = warning;

        let grouping = rules.grouping.as_ref().map_err(Clone::clone)?;
        let (spread, overlap) = (rules.spread.as_ref().map_err(Clone::clone)?, rules.overlap.clone()?);
        spread.check(&self.matching).map_err(Misconfiguration::Other)?;
        let ranking = Ranking { feasible: &self.feasible, totals: &totals, weights, trigger, state };
        self.selection = ranking.select(count, Topology::new(spread, &self.feasible));
        self.totals = totals.all;

        let leaving = overlap.leaving(&self.selection.clusters, state);
        let ends = leaving.values().filter_map(|replaced| overlap.end(*replaced)).chain([tolerated_until]);
        let expiries = valid_until.map(|it| (it, Trigger::Scores)).into_iter();
        let expiries = expiries.chain(ends.map(|it| (it, Trigger::Recheck)));
        self.expires = expiries.filter(|(time, _)| *time != Timestamp::MAX).min_by_key(|(time, _)| *time);
        let mut listed = self.selection.clusters.clone();
        listed.extend(leaving.keys().filter_map(|name| state.fleet.clusters.get(name)));
        Ok(grouping.pages(&state.placement.name, &listed, &leaving))
    }
}
