//! Runs the stages that lead from candidate clusters to pages: predicates, taints, scoring and selection.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    Cluster, CycleState, Misconfiguration, Page, PlacementRules,
    score::{Prioritizer, Weights},
};

/// Why a Placement is being decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Something that the Placement depends on has changed.
    Change,
    /// This process has not decided the Placement before, as after a restart or a change of leader. Balance scores
    /// drift as other Placements come and go, and that alone must not move the Placement now.
    Initial,
}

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
    /// When the first toleration or score that the result depends on expires.
    pub expires: Option<Timestamp>,
    /// A warning about add-on scores that have expired.
    pub warning: Option<String>,
}

impl<'a> Stages<'a> {
    pub(super) fn run(
        &mut self,
        name: &str,
        rules: &PlacementRules,
        trigger: Trigger,
        state: &CycleState,
    ) -> Result<Vec<Page>, Misconfiguration> {
        let count = rules.count.clone()?.unwrap_or(usize::MAX);
        if !self.candidates.is_empty() {
            let predicates = rules.predicates.as_ref().map_err(Clone::clone)?;
            self.matching = predicates.filter(&self.candidates, state.fleet).map_err(Misconfiguration::Predicate)?;
        }
        let mut tolerated_until = Timestamp::MAX;
        for &cluster in &self.matching {
            if let Some(until) = rules.tolerations.as_ref().map_err(Clone::clone)?.tolerate(cluster, state) {
                self.feasible.push(cluster);
                tolerated_until = tolerated_until.min(until);
            }
        }
        let weights = rules.weights.as_ref().map_err(Clone::clone)?;
        self.totals = weights.totals(&self.feasible, state);
        let (valid_until, warning) = weights.expiry(&self.feasible, state);
        self.expires = valid_until.into_iter().chain([tolerated_until]).min().filter(|it| *it != Timestamp::MAX);
        self.warning = warning;
        let current = (trigger == Trigger::Initial).then(|| self.stable_selection(weights, count, state)).flatten();
        let grouping = rules.grouping.as_ref().map_err(Clone::clone)?;
        Ok(grouping.pages(name, &current.unwrap_or_else(|| self.best(&self.totals, count))))
    }

    /// Returns the `count` feasible clusters with the highest totals. Names break ties.
    fn best(&self, totals: &[i64], count: usize) -> Vec<&'a Cluster> {
        let mut ranking = Vec::from_iter(totals.iter().map(Reverse).zip(0..));
        if count < ranking.len() {
            ranking.select_nth_unstable(count);
        }
        ranking.iter().take(count).map(|&(_, index): &(_, usize)| self.feasible[index]).collect()
    }

    /// Returns the current selection if it would win with the Balance scores most in its favour, which means that
    /// nothing but Balance speaks against it.
    fn stable_selection(&self, weights: &Weights, count: usize, state: &CycleState) -> Option<Vec<&'a Cluster>> {
        let weight = weights.of(&Prioritizer::Balance).filter(|_| !state.current.is_empty())?;
        let balances = Prioritizer::Balance.scores(&self.feasible, state);
        let in_its_favour = self.feasible.iter().zip(&self.totals).zip(balances).map(|((cluster, total), balance)| {
            total - weight * balance + weight.abs() * if state.is_selected(cluster) { 100 } else { -100 }
        });
        let best = self.best(&Vec::from_iter(in_its_favour), count);
        (best.len() == state.current.len() && best.iter().all(|cluster| state.is_selected(cluster))).then_some(best)
    }
}
