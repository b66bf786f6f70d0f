//! Gives the decision on a Node its facts, its staggered delays and its held taints, and says which Nodes an event affects.

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::{
    api::NodePolicy,
    decide::desired_keys,
    disruptions::Disruptions,
    facts::{NODE_FACTS, awaited_until, facts_variable, is_of_earlier_node},
    pods::PodsByNode,
    positions::Positions,
};
use crate::{
    k8s::{CacheEvent, Caches, Key, ObjectId, Objects, ResourceName},
    keys::{DesiredKeys, Input, KeySource, Phase, Round},
    policy::{PolicyId, Related},
    policy_set::{PolicyChanges, PolicySet},
};

#[derive(Default)]
pub struct NodeKeys {
    /// The reconciler keeps the positions current, and admission reads them too.
    positions: RwLock<Positions>,
    disruptions: Mutex<Disruptions>,
}

impl KeySource for NodeKeys {
    fn prepare(&self, input: &mut Input, policy_set: &PolicySet, objects: &dyn Objects, phase: Phase) {
        let node = &input.target.object.id;
        if node.resource != ResourceName::NODES {
            return;
        }
        let id = node.beside(NODE_FACTS, &node.name);
        if policy_set.watches.reads(&node.resource, &id.resource) {
            let awaited = awaited_until(&input.target, objects.crd_created(&id.resource), policy_set.installed_at);
            input.recheck_at = input.recheck_at.into_iter().chain(awaited).min();
            let is_known = objects.is_synced(&id.resource) && awaited.is_none();
            let (found, is_complete) = match phase {
                // A Node that is already stored may have facts that this replica's cache does not have yet.
                Phase::Admission { stored, .. } => (objects.get(&id), stored.is_none() && is_known),
                Phase::Repair { .. } => (objects.get_synced(&id), is_known),
            };
            let missing = if is_complete { Related::Absent } else { Related::Unknown };
            input.related.extend(found.clone());
            let found = found.filter(|facts| !is_of_earlier_node(facts, input.object));
            input.target.variables.extend(facts_variable(&found.map_or(missing, Related::Known)));
        }
        input.values.extend(self.positions.read().delays(input, phase));
        self.disruptions.lock().find(input, policy_set, objects, phase);
    }

    fn desired<'p>(&self, round: &Round<'_, 'p>, desired: &mut Vec<DesiredKeys<'p>>) {
        desired.extend(round.candidates().filter_map(|(policy, rules)| desired_keys(policy, rules, round)));
    }

    fn resync(&self, policy_set: &PolicySet, objects: &dyn Objects, now: Timestamp) {
        *self.positions.write() = positions(policy_set, objects, now);
        self.index_pods(policy_set, objects);
    }

    /// The last leader may have tainted a Node a moment ago.
    fn start_leading(&self, now: Timestamp) {
        self.disruptions.lock().pace.pause(now);
    }

    /// The cache can be ahead of its events. A Node that moves in this rebuild would not move when the event arrives.
    fn map_policies(&self, changes: &PolicyChanges, objects: &dyn Objects, now: Timestamp) -> Vec<ObjectId> {
        if !changes.ids.iter().copied().any(PolicyId::is::<NodePolicy>) {
            return Vec::new();
        }
        self.index_pods(changes.new, objects);
        let new = positions(changes.new, objects, now);
        let mut current = self.positions.write();
        let moved = new.moved_since(&current).map(|name| ObjectId::new(ResourceName::NODES, "", name)).collect();
        *current = new;
        moved
    }

    fn map_event(&self, event: &CacheEvent, policy_set: &PolicySet, caches: &Caches) -> Vec<ObjectId> {
        let names = match event {
            CacheEvent::Resource { resource, .. } if *resource == ResourceName::NODES => {
                *self.positions.write() = positions(policy_set, caches, Timestamp::now());
                Vec::new()
            }
            CacheEvent::Resource { resource, .. } if *resource == ResourceName::PODS => {
                self.index_pods(policy_set, caches);
                Vec::new()
            }
            CacheEvent::Object { id, previous, current, has_changed: true, .. }
                if id.resource == ResourceName::PODS =>
            {
                let mut disruptions = self.disruptions.lock();
                disruptions.pods.iter_mut().for_each(|pods| pods.update(previous.clone(), current.clone()));
                Vec::new()
            }
            CacheEvent::Object { id, has_changed: true, .. } if id.resource == ResourceName::NODES => {
                let node = caches.get(id);
                if node.is_none() {
                    let mut disruptions = self.disruptions.lock();
                    disruptions.pending.forget(&id.name);
                    disruptions.pace.end_turn(&id.name, Timestamp::now());
                }
                let input = node.as_ref().map(|node| Input::gather(node, policy_set, Timestamp::now(), |_| None));
                self.positions.write().update(&id.name, input.as_ref())
            }
            CacheEvent::Object { id, has_changed: true, .. } if id.resource == NODE_FACTS => vec![id.name.clone()],
            _ => Vec::new(),
        };
        names.iter().map(|name| ObjectId::new(ResourceName::NODES, "", name)).collect()
    }

    /// An even delay changes whenever a Node joins or leaves.
    fn is_volatile(&self, key: &Key) -> bool {
        self.positions.read().staggers(key)
    }
}

impl NodeKeys {
    fn index_pods(&self, policy_set: &PolicySet, objects: &dyn Objects) {
        let pods = ResourceName::PODS.into();
        let are_known = policy_set.watches.reads(&ResourceName::NODES.into(), &pods) && objects.is_synced(&pods);
        // The index is built before the lock is taken, so that admission does not wait for it.
        let index = are_known.then(|| PodsByNode::of(objects));
        self.disruptions.lock().pods = index;
    }
}

/// No position is given out before all Nodes are known.
fn positions(policy_set: &PolicySet, objects: &dyn Objects, now: Timestamp) -> Positions {
    let resource = ResourceName::NODES.into();
    if !objects.is_synced(&resource) {
        return Positions::default();
    }
    let nodes = objects.all(&resource);
    Positions::of(&policy_set.policies, nodes.iter().map(|node| Input::gather(node, policy_set, now, |_| None)))
}
