//! Works out whether a change in the fleet can affect a Placement, so that only affected ones are decided again.

use super::decide::{Cluster, Fleet, FleetChange, PlacementRules, score::Prioritizer};
use crate::k8s::ObjectId;

/// A Placement that has been decided, with what is needed to find out whether that decision is out of date.
pub struct DecidedPlacement<'a> {
    pub namespace: &'a str,
    pub rules: &'a PlacementRules,
    /// Whether the Placement has selected clusters and is not misconfigured. Otherwise its conditions also depend
    /// on sets and clusters that it could never select.
    pub is_placed: bool,
    pub fleet: &'a Fleet,
}

/// How far a cluster gets through a Placement's filters, leaving CEL expressions and taints aside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Eligibility {
    /// The cluster does not exist, is being deleted, or is in none of the Placement's sets.
    Ineligible,
    /// The cluster is in one of the Placement's sets, but matches none of its predicates.
    Candidate,
    /// The cluster also matches the label and claim selectors of a predicate, or there are no predicates.
    Matching,
}

impl DecidedPlacement<'_> {
    /// Whether this change to the object `id` can alter the decision. The fleet must already include the change.
    pub fn is_affected_by(&self, id: &ObjectId, change: &FleetChange) -> bool {
        let depends_on_set = || self.rules.allows_set(&id.name) || !self.is_placed;
        match change {
            FleetChange::Nothing | FleetChange::Page(_) => false,
            FleetChange::Binding => &*id.namespace == self.namespace && depends_on_set(),
            FleetChange::Set => {
                self.fleet.bindings.get(self.namespace).is_some_and(|names| names.contains(&id.name))
                    && depends_on_set()
            }
            FleetChange::Scores => {
                let mut add_ons = self.rules.weights.iter().flat_map(|weights| weights.add_ons());
                let mut expressions = self.rules.predicates.iter().flat_map(|predicates| predicates.expressions());
                (add_ons.any(|add_on| add_on.resource_name == *id.name) || expressions.any(|it| it.reads_scores))
                    && self.eligibility(self.fleet.clusters.get(&id.namespace)) == Eligibility::Matching
            }
            FleetChange::Cluster(old) => {
                let (old, new) = (old.as_deref(), self.fleet.clusters.get(&id.name));
                match (self.eligibility(old), self.eligibility(new)) {
                    (Eligibility::Matching, Eligibility::Matching) => {
                        old.zip(new).is_some_and(|(old, new)| self.differs_for_placement(old, new))
                    }
                    (Eligibility::Matching, _) | (_, Eligibility::Matching) => true,
                    (before, after) => before != after && !self.is_placed,
                }
            }
        }
    }

    fn eligibility(&self, cluster: Option<&Cluster>) -> Eligibility {
        let is_candidate = |cluster: &&Cluster| {
            let mut sets = self.fleet.bound_sets(self.namespace);
            !cluster.object.deleting && sets.any(|(name, set)| self.rules.allows_set(name) && set.has(cluster))
        };
        match cluster.filter(is_candidate) {
            None => Eligibility::Ineligible,
            Some(cluster) if self.rules.predicates.as_ref().is_ok_and(|it| it.may_pass(cluster)) => {
                Eligibility::Matching
            }
            Some(_) => Eligibility::Candidate,
        }
    }

    /// Whether two versions of a matching cluster can differ in something that the Placement reads.
    fn differs_for_placement(&self, old: &Cluster, new: &Cluster) -> bool {
        let PlacementRules { predicates, weights, grouping, .. } = self.rules;
        let weighs = |prioritizer| weights.as_ref().is_ok_and(|weights| weights.of(&prioritizer).is_some());
        old.taints != new.taints
            || old.cpu != new.cpu && weighs(Prioritizer::Cpu)
            || old.memory != new.memory && weighs(Prioritizer::Memory)
            || grouping.as_ref().is_ok_and(|grouping| grouping.group_position(old) != grouping.group_position(new))
            || predicates.as_ref().is_ok_and(|predicates| predicates.expressions().next().is_some())
    }
}
