//! Counts the selected clusters in each domain of a Placement's `spreadPolicy`, and says where the next may go.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    iter::successors,
};

use super::Cluster;
use crate::features::placement::api::{
    MAX_SPREAD_CONSTRAINTS, SpreadConstraint, SpreadPolicy, TopologyKeyType, WhenUnsatisfiable,
};

/// A Placement's spread constraints, with the most important first.
pub struct Spread(Vec<Constraint>);

pub struct Constraint {
    key: String,
    key_type: TopologyKeyType,
    /// This is `None` for `ScheduleAnyway`, which prefers the least used domain however small the skew is.
    max_skew: Option<u32>,
}

impl Spread {
    pub fn compile(policy: SpreadPolicy) -> Result<Self, String> {
        if policy.spread_constraints.len() > MAX_SPREAD_CONSTRAINTS {
            return Err(format!("spreadPolicy may have at most {MAX_SPREAD_CONSTRAINTS} constraints"));
        }
        let compile = |it: SpreadConstraint| {
            let max_skew = u32::try_from(it.max_skew).ok().filter(|skew| *skew > 0);
            let max_skew = max_skew.ok_or("maxSkew in spreadPolicy must be at least 1")?;
            let max_skew = (it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule).then_some(max_skew);
            Ok(Constraint { key: it.topology_key, key_type: it.topology_key_type, max_skew })
        };
        policy.spread_constraints.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub fn constraints(&self) -> &[Constraint] {
        &self.0
    }

    /// Fails if none of the clusters has one of the keys, because that key is then most likely misspelt.
    pub fn check(&self, clusters: &[&Cluster]) -> Result<(), String> {
        match self.0.iter().find(|it| !clusters.is_empty() && !clusters.iter().any(|c| it.domain(c).is_some())) {
            Some(key) => Err(format!("spreadPolicy spreads by the {key}, which none of the matching clusters has")),
            None => Ok(()),
        }
    }
}

impl Constraint {
    /// Returns the cluster's value for the topology key.
    pub fn domain<'a>(&self, cluster: &'a Cluster) -> Option<&'a str> {
        match self.key_type {
            TopologyKeyType::Label => cluster.labels().get(&self.key),
            TopologyKeyType::Claim => cluster.claims.get(&self.key),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key_type {
            TopologyKeyType::Label => write!(f, "label {}", self.key),
            TopologyKeyType::Claim => write!(f, "claim {}", self.key),
        }
    }
}

/// The position of a domain in a [`Topology`].
pub type DomainId = usize;

/// The domains of the feasible clusters, as a tree with one level for each constraint.
pub struct Topology<'a> {
    domains: Vec<Domain<'a>>,
    /// The innermost domain of each feasible cluster.
    leaves: Vec<DomainId>,
}

#[derive(Default)]
struct Domain<'a> {
    /// The enclosing domain, and the constraint that divides it. Only the root has none.
    within: Option<(DomainId, &'a Constraint)>,
    /// Whether this is the place of the clusters that lack the key. They do not count towards the skew.
    lacks_key: bool,
    children: Vec<DomainId>,
    selected: u32,
    /// The fewest and the most clusters that are selected in any one of the children.
    least: u32,
    most: u32,
}

/// A domain, seen from the constraint that defines it.
struct Level<'t, 'a> {
    id: DomainId,
    domain: &'t Domain<'a>,
    parent: &'t Domain<'a>,
    constraint: &'a Constraint,
}

impl Level<'_, '_> {
    fn has_room(&self) -> bool {
        let Self { domain, parent, .. } = self;
        self.constraint.max_skew.is_none_or(|skew| !domain.lacks_key && domain.selected < parent.least + skew)
    }

    fn is_too_far_behind(&self) -> bool {
        let Self { domain, parent, .. } = self;
        self.constraint.max_skew.is_some_and(|skew| !domain.lacks_key && domain.selected + skew < parent.most)
    }
}

impl<'a> Topology<'a> {
    pub fn new(spread: &'a Spread, feasible: &[&Cluster]) -> Self {
        let (mut domains, mut known) = (vec![Domain::default()], HashMap::new());
        let mut counted = HashSet::new();
        let leaves = Vec::from_iter(feasible.iter().map(|cluster| {
            // A domain in which no cluster can be chosen would stay the least used one for ever.
            let can_be_chosen = spread.0.iter().all(|it| it.max_skew.is_none() || it.domain(cluster).is_some());
            spread.0.iter().fold(0, |parent, constraint| {
                let value = constraint.domain(cluster);
                let id = *known.entry((parent, value)).or_insert_with(|| {
                    let within = Some((parent, constraint));
                    domains.push(Domain { within, lacks_key: value.is_none(), ..Domain::default() });
                    domains.len() - 1
                });
                if can_be_chosen && value.is_some() && counted.insert(id) {
                    domains[parent].children.push(id);
                }
                id
            })
        }));
        Self { domains, leaves }
    }

    /// Returns the innermost domain of the feasible cluster at this position.
    pub fn domain_of(&self, cluster: usize) -> DomainId {
        self.leaves[cluster]
    }

    /// Returns the domain and those that enclose it, from the inside out.
    fn levels(&self, leaf: DomainId) -> impl Iterator<Item = Level<'_, 'a>> {
        successors(Some(leaf), |id| Some(self.domains[*id].within?.0)).filter_map(|id| {
            let domain = &self.domains[id];
            domain.within.map(|(parent, constraint)| Level { id, domain, parent: &self.domains[parent], constraint })
        })
    }

    pub fn add(&mut self, cluster: usize) {
        self.count(cluster, 1);
    }

    pub fn remove(&mut self, cluster: usize) {
        self.count(cluster, -1);
    }

    fn count(&mut self, cluster: usize, change: i32) {
        let mut id = self.leaves[cluster];
        while let Some((parent, _)) = self.domains[id].within {
            self.domains[id].selected = self.domains[id].selected.saturating_add_signed(change);
            let counts = self.domains[parent].children.iter().map(|child| self.domains[*child].selected);
            (self.domains[parent].least, self.domains[parent].most) =
                (counts.clone().min().unwrap_or(0), counts.max().unwrap_or(0));
            id = parent;
        }
    }

    pub fn lacks_a_key(&self, cluster: usize) -> bool {
        self.levels(self.leaves[cluster]).any(|level| level.domain.lacks_key)
    }

    /// Returns the outermost `DoNotSchedule` constraint that rules out selecting the cluster next.
    pub fn ruled_out_by(&self, cluster: usize) -> Option<&'a Constraint> {
        self.levels(self.leaves[cluster]).filter(|level| !level.has_room()).last().map(|level| level.constraint)
    }

    /// Returns how much the cluster's domains are used, for each `ScheduleAnyway` constraint in order. Less is better.
    pub fn usage(&self, cluster: usize) -> [u32; MAX_SPREAD_CONSTRAINTS] {
        let mut usage = [0; MAX_SPREAD_CONSTRAINTS];
        let levels = self.levels(self.leaves[cluster]).filter(|level| level.constraint.max_skew.is_none());
        for (slot, Level { domain, .. }) in usage.iter_mut().rev().zip(levels) {
            *slot = if domain.lacks_key { u32::MAX } else { domain.selected };
        }
        usage
    }

    /// Whether the spread is no worse if `new` takes the place of `old`, which has just been removed.
    pub fn may_swap(&self, old: usize, new: usize) -> bool {
        let mut levels = self.levels(self.leaves[old]).zip(self.levels(self.leaves[new]));
        self.usage(new) <= self.usage(old)
            && levels.all(|(old, new)| {
                old.id == new.id && !new.domain.lacks_key || new.has_room() && !old.is_too_far_behind()
            })
    }
}
