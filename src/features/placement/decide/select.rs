//! Selects among the feasible clusters, so that a change moves only what it must.
//!
//! The Placement keeps the clusters that it has, fills its vacancies one at a time, and then gives up a cluster only
//! for one that may displace it. Here a cluster is its position among the feasible ones, which are sorted by name.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Cluster, CycleState, Trigger,
    score::{Prioritizer, Totals, Weights},
    spread::{Constraint, Topology},
};

/// The most by which the Balance scores of two clusters can differ.
const BALANCE_RANGE: i64 = 200;

#[derive(Default)]
pub struct Selection<'a> {
    pub clusters: Vec<&'a Cluster>,
    /// The clusters that lost their place to a higher score, each with its successor.
    pub displaced: Vec<(&'a Cluster, &'a Cluster)>,
    /// If the spread leaves a vacancy, these are the clusters that cannot fill it, each with the reason.
    pub ruled_out: Vec<(&'a Cluster, &'a Constraint)>,
}

/// Everything that the choice among the feasible clusters depends on.
pub struct Ranking<'r, 'a> {
    pub feasible: &'r [&'a Cluster],
    pub totals: &'r Totals,
    pub weights: &'r Weights,
    pub trigger: &'r Trigger,
    pub state: &'r CycleState<'r>,
}

impl<'a> Ranking<'_, 'a> {
    pub fn select(&self, count: usize, mut topology: Topology<'a>) -> Selection<'a> {
        let mut ranked = Vec::from_iter(0..self.feasible.len());
        ranked.sort_by_key(|it| self.rank(*it));
        let (current, others): (Vec<_>, Vec<_>) = ranked.iter().partition(|it| self.is_current(**it));
        // Only an edit spreads the current clusters anew. One without a topology key has no domain to compete in.
        let starts_over = *self.trigger == Trigger::Edit || current.len() > count;
        let (mut selected, competing): (Vec<_>, Vec<_>) =
            current.into_iter().partition(|it| !starts_over || topology.lacks_a_key(*it));
        selected.truncate(count);
        selected.iter().for_each(|it| topology.add(*it));
        self.fill(&mut selected, count, [competing, others].concat(), &mut topology);

        selected.sort_by_key(|it| self.rank(*it));
        let mut outsiders = ranked;
        outsiders.retain(|it| selected.binary_search_by_key(&self.rank(*it), |other| self.rank(*other)).is_err());
        let displaced = self.displace(&mut selected, &mut outsiders, &mut topology);
        let unwanted = outsiders.iter().filter(|_| selected.len() < count);
        let ruled_out = unwanted.filter_map(|it| Some((self.feasible[*it], topology.ruled_out_by(*it)?))).collect();
        Selection { clusters: selected.into_iter().map(|it| self.feasible[it]).collect(), displaced, ruled_out }
    }

    /// Higher totals come first, and names break ties.
    fn rank(&self, cluster: usize) -> (Reverse<i64>, usize) {
        (Reverse(self.totals.all[cluster]), cluster)
    }

    fn is_current(&self, cluster: usize) -> bool {
        self.state.is_selected(self.feasible[cluster])
    }

    /// Selects one cluster at a time. Of those that the spread likes best, it takes the first in `preferred`.
    fn fill(&self, selected: &mut Vec<usize>, count: usize, preferred: Vec<usize>, topology: &mut Topology) {
        // Only the first cluster of each domain can be next, so each domain has a stack with that one on top.
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for (position, cluster) in preferred.into_iter().enumerate().rev() {
            domains.entry(topology.domain_of(cluster)).or_default().push((position, cluster));
        }
        while selected.len() < count {
            let firsts = domains.values().filter_map(|stack| stack.last());
            let allowed = firsts.filter(|(_, cluster)| topology.ruled_out_by(*cluster).is_none());
            let Some(&(_, next)) = allowed.min_by_key(|(position, it)| (topology.usage(*it), *position)) else { break };
            domains.get_mut(&topology.domain_of(next)).and_then(Vec::pop);
            topology.add(next);
            selected.push(next);
        }
    }

    /// Replaces each current cluster, from the worst up, with the best outsider that may take its place. Both lists
    /// must be sorted by rank.
    fn displace(
        &self,
        selected: &mut [usize],
        outsiders: &mut Vec<usize>,
        topology: &mut Topology,
    ) -> Vec<(&'a Cluster, &'a Cluster)> {
        let mut displaced = Vec::new();
        for place in selected.iter_mut().rev().filter(|it| self.is_current(**it)) {
            let old = *place;
            topology.remove(old);
            let mut better = outsiders.iter().take_while(|new| self.rank(**new) < self.rank(old));
            if let Some(position) = better.position(|new| self.may_displace(old, *new) && topology.may_swap(old, *new))
            {
                *place = outsiders.remove(position);
                displaced.push((self.feasible[old], self.feasible[*place]));
            }
            topology.add(*place);
        }
        displaced
    }

    /// Whether `new`, which ranks higher than `old`, does so for a reason that is worth moving an application for.
    fn may_displace(&self, old: usize, new: usize) -> bool {
        let Some(weight) = self.weights.of(&Prioritizer::Balance) else { return true };
        let Totals { all, balance } = self.totals;
        let lead_without_balance = (all[new] - balance[new]) - (all[old] - balance[old]);
        match self.trigger {
            // If any Balance scores could explain the current selection, nothing else need have changed.
            Trigger::Recheck => lead_without_balance > weight.abs() * BALANCE_RANGE,
            _ if self.weights.names_balance => true,
            Trigger::Clusters(arrived) if !arrived.contains(self.feasible[new].name()) => false,
            _ => lead_without_balance > 0 || balance[new] == balance[old],
        }
    }
}
