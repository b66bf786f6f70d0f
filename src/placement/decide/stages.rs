//! From candidates to pages: predicates, taints, scores and the selection.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    Cluster, Flaw, Page, Rules, Situation, Trigger,
    score::{Prioritizer, Weights},
};

/// The clusters that each stage let through, by name. After a flaw, the later stages have none.
#[derive(Default)]
pub struct Stages<'a> {
    pub candidates: Vec<&'a Cluster>,
    pub matching: Vec<&'a Cluster>,
    pub feasible: Vec<&'a Cluster>,
    /// Of the feasible.
    pub totals: Vec<i64>,
    /// When a toleration or a score that they depend on expires.
    pub expires: Option<Timestamp>,
    /// About scores that have expired.
    pub warning: Option<String>,
}

impl<'a> Stages<'a> {
    pub(super) fn run(
        &mut self,
        name: &str,
        rules: &Rules,
        trigger: Trigger,
        situation: &Situation,
    ) -> Result<Vec<Page>, Flaw> {
        let count = rules.count.clone()?.unwrap_or(usize::MAX);
        if !self.candidates.is_empty() {
            self.matching = rules.predicates.as_ref()?.filter(&self.candidates, situation.fleet)?;
        }
        let mut tolerated_until = Timestamp::MAX;
        for &cluster in &self.matching {
            if let Some(until) = rules.tolerations.as_ref()?.tolerate(cluster, situation) {
                self.feasible.push(cluster);
                tolerated_until = tolerated_until.min(until);
            }
        }
        let weights = rules.weights.as_ref()?;
        self.totals = weights.totals(&self.feasible, situation);
        let (valid_until, warning) = weights.expiry(&self.feasible, situation);
        self.expires = valid_until.into_iter().chain([tolerated_until]).min().filter(|it| *it != Timestamp::MAX);
        self.warning = warning;
        let held =
            (trigger == Trigger::FirstSight).then(|| self.held_but_for_balance(weights, count, situation)).flatten();
        Ok(rules.grouping.as_ref()?.pages(name, &held.unwrap_or_else(|| self.best(&self.totals, count))))
    }

    /// Highest total first, then by name.
    fn best(&self, totals: &[i64], count: usize) -> Vec<&'a Cluster> {
        let mut ranking = Vec::from_iter(totals.iter().map(Reverse).zip(0..));
        if count < ranking.len() {
            ranking.select_nth_unstable(count);
        }
        ranking.iter().take(count).map(|&(_, place): &(_, usize)| self.feasible[place]).collect()
    }

    /// The current selection, if some Balance scores would give just that.
    fn held_but_for_balance(&self, weights: &Weights, count: usize, situation: &Situation) -> Option<Vec<&'a Cluster>> {
        let weight = weights.of(&Prioritizer::Balance).filter(|_| !situation.held.is_empty())?;
        let balances = Prioritizer::Balance.scores(&self.feasible, situation);
        let in_its_favour = self.feasible.iter().zip(&self.totals).zip(balances).map(|((cluster, total), balance)| {
            total - weight * balance + weight.abs() * if situation.is_held(cluster) { 100 } else { -100 }
        });
        let best = self.best(&Vec::from_iter(in_its_favour), count);
        (best.len() == situation.held.len() && best.iter().all(|cluster| situation.is_held(cluster))).then_some(best)
    }
}
