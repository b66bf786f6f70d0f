//! Which seat each Node has among those that a policy staggers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    api::Spacing,
    rules::NodeRules,
    stagger::{Position, Stagger},
};
use crate::{
    k8s::Key,
    keys::{DesiredValue, Draft, Input, Phase},
    policy::{MatchResult, Policies, Policy, PolicyId},
};

type Name = Arc<str>;

/// One for each policy that staggers.
#[derive(Default)]
pub struct Positions(Vec<StaggerGroup>);

struct StaggerGroup {
    policy: Arc<Policy>,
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
        let empty = |policy: &Arc<_>| StaggerGroup {
            policy: Arc::clone(policy),
            members: BTreeMap::new(),
            positions: BTreeMap::new(),
            lowest_free_slot: 0,
        };
        let mut positions = Vec::from_iter(policies.iter().map(empty).filter(|group| group.stagger().is_some()));
        for node in nodes {
            for group in &mut positions {
                group.members.extend(group.member(&node).map(|member| (node.object.id.name.clone(), member)));
            }
        }
        positions.iter_mut().for_each(|group| drop(group.assign_all()));
        Self(positions)
    }

    /// Takes in a Node, or with `None` its deletion, and returns the Nodes whose seats moved.
    pub fn update(&mut self, name: &Name, node: Option<&Input>) -> Vec<Name> {
        self.0.iter_mut().flat_map(|group| group.update(name, node)).collect()
    }

    /// Returns the Node's delay under each policy that staggers. Under a policy that does not match the Node, that
    /// is the delay which it would get on joining.
    pub fn delays(&self, node: &Input, phase: Phase) -> Vec<(PolicyId, DesiredValue<'static>)> {
        let delay = |group: &StaggerGroup| {
            let (policy, mut position) = (&group.policy.meta.id, group.position(&node.object.id.name));
            // A replica that serves admission may be behind the leader, so a slot that is on record stands.
            if let (Position::Stable { slot }, Phase::Admission { .. }, Some(_)) =
                (&mut position, phase, node.object.created)
            {
                *slot = node.record().slot(policy).unwrap_or(*slot);
            }
            Some((policy.clone(), group.stagger()?.delay(position)))
        };
        self.0.iter().filter_map(delay).collect()
    }

    pub fn staggers(&self, key: &Key) -> bool {
        self.0.iter().filter_map(StaggerGroup::stagger).any(|stagger| stagger.key == *key)
    }
}

impl StaggerGroup {
    fn stagger(&self) -> Option<&Stagger> {
        self.policy.downcast::<NodeRules>()?.1.stagger.as_ref()
    }

    fn is_even(&self) -> bool {
        self.stagger().is_some_and(|stagger| stagger.spacing == Spacing::Even)
    }

    fn member(&self, node: &Input) -> Option<Member> {
        let policy = &self.policy.meta;
        (Draft::of(node).evaluate(policy, node) == MatchResult::Matches)
            .then(|| Member { created: node.created(), recorded_slot: node.record().slot(&policy.id) })
    }

    fn position(&self, name: &str) -> Position {
        self.positions.get(name).copied().unwrap_or_else(|| match self.is_even() {
            true => Position::Even {
                index: self.members.keys().take_while(|other| ***other < *name).count(),
                nodes: self.members.len() + 1,
            },
            false => Position::Stable { slot: self.lowest_free_slot },
        })
    }

    fn update(&mut self, name: &Name, node: Option<&Input>) -> Vec<Name> {
        let member = node.and_then(|node| self.member(node));
        let before = match member {
            Some(member) => self.members.insert(name.clone(), member),
            None => self.members.remove(name),
        };
        // A slot being recorded as it was given moves nobody, and a first sweep records every one.
        let as_given = before.map(|before| match self.position(name) {
            Position::Stable { slot } => Member { recorded_slot: Some(slot), ..before },
            Position::Even { .. } => before,
        });
        let is_first_record = member == as_given && before.is_some_and(|before| before.recorded_slot.is_none());
        if member == before || is_first_record { Vec::new() } else { self.assign_all() }
    }

    /// Returns the Nodes whose seats moved.
    fn assign_all(&mut self) -> Vec<Name> {
        let nodes = self.members.len();
        let positions = match self.is_even() {
            true => self
                .members
                .keys()
                .zip(0..)
                .map(|(name, index)| (name.clone(), Position::Even { index, nodes }))
                .collect(),
            false => self.stable_positions(),
        };
        let before = std::mem::replace(&mut self.positions, positions);
        self.positions
            .iter()
            .filter(|(name, position)| before.get(*name) != Some(position))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// A recorded slot goes to the oldest Node that has it. The others take the lowest free ones.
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
