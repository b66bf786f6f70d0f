//! Tracks each Node's position among the Nodes that a policy staggers. The position decides the Node's delay.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    api::Spacing,
    rules::NodeRules,
    stagger::{Position, StaggerRule},
};
use crate::{
    k8s::Key,
    keys::{DesiredValue, Draft, Input, Phase},
    policy::{MatchResult, Policies, Policy, PolicyId},
};

type Name = Arc<str>;

/// This has one group for each policy that staggers.
#[derive(Default)]
pub struct Positions(Vec<StaggerGroup>);

/// The Nodes that one policy matches, and their positions.
struct StaggerGroup {
    policy: Arc<Policy>,
    stagger: StaggerRule,
    members: BTreeMap<Name, Member>,
    positions: BTreeMap<Name, Position>,
    lowest_free_slot: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Member {
    created: Timestamp,
    recorded_slot: Option<u32>,
}

impl Positions {
    pub fn of<'a>(policies: &Policies, nodes: impl Iterator<Item = Input<'a>>) -> Self {
        let mut positions = Vec::from_iter(policies.iter().filter_map(StaggerGroup::new));
        for node in nodes {
            for group in &mut positions {
                group.members.extend(group.member(&node).map(|member| (node.object.id.name.clone(), member)));
            }
        }
        positions.iter_mut().for_each(|group| drop(group.assign_all()));
        Self(positions)
    }

    /// Applies a new version of a Node, or its deletion if `node` is `None`. Returns the Nodes whose positions changed.
    pub fn update(&mut self, name: &Name, node: Option<&Input>) -> Vec<Name> {
        self.0.iter_mut().flat_map(|group| group.update(name, node)).collect()
    }

    /// Lists the Nodes that have a position under some policy which they do not have in `before`.
    pub fn moved_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a Name> {
        self.0.iter().flat_map(|group| {
            let before = before.0.iter().find(|it| it.policy.meta.id == group.policy.meta.id);
            group.moved_since(before.map(|it| &it.positions))
        })
    }

    /// Returns the Node's delay under each policy that staggers. Under a policy that does not match the Node, that
    /// is the delay which it would get on joining.
    pub fn delays(&self, node: &Input, phase: Phase) -> Vec<(PolicyId, DesiredValue<'static>)> {
        let delay = |group: &StaggerGroup| {
            let (policy, mut position) = (&group.policy.meta.id, group.position(&node.object.id.name));
            // A replica that serves admission may lag behind the leader, so the slot in the Node's record wins.
            if let (Position::Stable { slot }, Phase::Admission { .. }, Some(_)) =
                (&mut position, phase, node.object.created)
            {
                *slot = node.record().slot(policy).unwrap_or(*slot);
            }
            (policy.clone(), group.stagger.delay(position))
        };
        self.0.iter().map(delay).collect()
    }

    /// Whether some policy keeps a delay in this annotation.
    pub fn staggers(&self, key: &Key) -> bool {
        self.0.iter().any(|group| group.stagger.key == *key)
    }
}

impl StaggerGroup {
    /// Returns an empty group, or `None` if the policy does not stagger.
    fn new(policy: &Arc<Policy>) -> Option<Self> {
        let stagger = policy.downcast::<NodeRules>()?.1.stagger.clone()?;
        Some(Self { policy: policy.clone(), stagger, members: [].into(), positions: [].into(), lowest_free_slot: 0 })
    }

    /// Returns `None` if the policy does not match the Node.
    fn member(&self, node: &Input) -> Option<Member> {
        let policy = &self.policy.meta;
        (Draft::of(node).evaluate(policy, node) == MatchResult::Matches)
            .then(|| Member { created: node.created(), recorded_slot: node.record().slot(&policy.id) })
    }

    /// Returns the Node's position, or the one that it would get if it joined the group.
    fn position(&self, name: &str) -> Position {
        self.positions.get(name).copied().unwrap_or_else(|| match self.stagger.spacing {
            Spacing::Even => Position::Even {
                index: self.members.keys().take_while(|other| ***other < *name).count(),
                nodes: self.members.len() + 1,
            },
            Spacing::Stable => Position::Stable { slot: self.lowest_free_slot },
        })
    }

    fn update(&mut self, name: &Name, node: Option<&Input>) -> Vec<Name> {
        let member = node.and_then(|node| self.member(node));
        let before = match member {
            Some(member) => self.members.insert(name.clone(), member),
            None => self.members.remove(name),
        };
        // No position changes when a Node records the slot that it was given. That happens to every Node under a
        // new policy, so it must not cost an `assign_all` each.
        let as_given = before.map(|before| match self.position(name) {
            Position::Stable { slot } => Member { recorded_slot: Some(slot), ..before },
            Position::Even { .. } => before,
        });
        let is_first_record = member == as_given && before.is_some_and(|before| before.recorded_slot.is_none());
        if member == before || is_first_record { Vec::new() } else { self.assign_all() }
    }

    /// Computes all positions again, and returns the Nodes whose positions changed.
    fn assign_all(&mut self) -> Vec<Name> {
        let nodes = self.members.len();
        let even = |(index, name): (usize, &Name)| (name.clone(), Position::Even { index, nodes });
        let positions = match self.stagger.spacing {
            Spacing::Even => self.members.keys().enumerate().map(even).collect(),
            Spacing::Stable => self.stable_positions(),
        };
        let before = std::mem::replace(&mut self.positions, positions);
        self.moved_since(Some(&before)).cloned().collect()
    }

    fn moved_since<'a>(&'a self, before: Option<&'a BTreeMap<Name, Position>>) -> impl Iterator<Item = &'a Name> {
        self.positions.keys().filter(move |name| before.and_then(|it| it.get(*name)) != self.positions.get(*name))
    }

    /// Gives each recorded slot to the oldest Node that records it. The other Nodes get the lowest free slots.
    fn stable_positions(&mut self) -> BTreeMap<Name, Position> {
        let mut by_age = Vec::from_iter(&self.members);
        by_age.sort_by_key(|(name, member)| (member.created, *name));
        let mut taken = BTreeSet::new();
        let kept =
            Vec::from_iter(by_age.iter().map(|(_, member)| member.recorded_slot.filter(|slot| taken.insert(*slot))));
        let mut free = (0..u32::MAX).filter(|slot| !taken.contains(slot));
        let slots = kept.into_iter().map(|kept| kept.or_else(|| free.next()).unwrap_or_default());
        let positions =
            by_age.iter().zip(slots).map(|((name, _), slot)| (Name::clone(name), Position::Stable { slot })).collect();
        self.lowest_free_slot = free.next().unwrap_or_default();
        positions
    }
}
