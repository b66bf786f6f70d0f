//! Works out whether a change in the fleet can affect a Placement, so that only affected ones are decided again.

use super::decide::{Cluster, Fleet, FleetChange, PlacementRules, Trigger, score::Prioritizer};
use crate::k8s::ObjectId;

/// A Placement that has been decided, with what is needed to find out whether that decision is out of date.
pub struct DecidedPlacement<'a> {
    pub namespace: &'a str,
    pub rules: &'a PlacementRules,
    /// Whether the Placement has selected clusters and is not misconfigured. Otherwise its conditions also depend
    /// on sets and clusters that it could never select.
    pub is_placed: bool,
    /// Whether it lists a replaced cluster, which has to go as soon as the namespace may no longer use it.
    pub is_overlapping: bool,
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
    /// Returns a trigger if this change to the object `id` can alter the decision. The fleet must already include the
    /// change.
    pub fn trigger(&self, id: &ObjectId, change: &FleetChange) -> Option<Trigger> {
        let for_set = || match self.rules.allows_set(&id.name) {
            true => Some(Trigger::Scores),
            false => (!self.is_placed || self.is_overlapping).then_some(Trigger::Recheck),
        };
        match change {
            FleetChange::Nothing | FleetChange::Page(_) => None,
            FleetChange::Binding => for_set().filter(|_| &*id.namespace == self.namespace),
            FleetChange::Set => {
                for_set().filter(|_| self.fleet.bindings.get(self.namespace).is_some_and(|it| it.contains(&id.name)))
            }
            FleetChange::Scores => {
                let mut add_ons = self.rules.weights.iter().flat_map(|weights| weights.add_ons());
                let mut expressions = self.rules.predicates.iter().flat_map(|predicates| predicates.expressions());
                let trigger = match add_ons.any(|add_on| add_on.resource_name == *id.name) {
                    true => Some(Trigger::Scores),
                    false => {
                        expressions.any(|it| it.reads_scores).then(|| Trigger::Clusters([id.namespace.clone()].into()))
                    }
                };
                trigger.filter(|_| self.eligibility(self.fleet.clusters.get(&id.namespace)) == Eligibility::Matching)
            }
            FleetChange::Cluster(old) => {
                let (old, new) = (old.as_deref(), self.fleet.clusters.get(&id.name));
                let trigger = match (self.eligibility(old), self.eligibility(new)) {
                    (Eligibility::Matching, Eligibility::Matching) => {
                        old.zip(new).and_then(|(old, new)| self.compare(old, new))
                    }
                    (_, Eligibility::Matching) => Some(Trigger::Clusters([id.name.clone()].into())),
                    (Eligibility::Matching, _) => Some(Trigger::Clusters([].into())),
                    (before, after) => (before != after && !self.is_placed).then_some(Trigger::Recheck),
                };
                trigger.or(self.is_overlapping.then_some(Trigger::Recheck))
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

    /// Returns a trigger if two versions of a matching cluster can differ in something that the Placement reads.
    fn compare(&self, old: &Cluster, new: &Cluster) -> Option<Trigger> {
        let PlacementRules { predicates, weights, grouping, spread, .. } = self.rules;
        let weighs = |prioritizer| weights.as_ref().is_ok_and(|weights| weights.of(&prioritizer).is_some());
        if old.cpu != new.cpu && weighs(Prioritizer::Cpu) || old.memory != new.memory && weighs(Prioritizer::Memory) {
            return Some(Trigger::Scores);
        }
        let uses_cel = predicates.as_ref().is_ok_and(|predicates| predicates.expressions().next().is_some());
        let may_have_arrived = uses_cel || old.taints.iter().any(|taint| !new.taints.contains(taint));
        let differs = may_have_arrived
            || old.taints != new.taints
            || grouping.as_ref().is_ok_and(|grouping| grouping.group_position(old) != grouping.group_position(new))
            || spread.iter().flat_map(|spread| spread.constraints()).any(|key| key.domain(old) != key.domain(new));
        differs.then(|| Trigger::Clusters(may_have_arrived.then(|| new.name().clone()).into_iter().collect()))
    }
}
