//! Holds back the taints that would leave Trimtab no Node to run on, or would evict Pods from several Nodes at once.
//!
//! Only the leader can count what it has allowed, so the webhook leaves all such taints to a repair.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    decide::{WantedTaint, wanted_taints},
    last_node::{OwnDeployment, PendingTaints},
    pace::Pace,
    pods::PodsByNode,
    rules::NodeRules,
    scheduling::{NO_EXECUTE, Taint},
};
use crate::{
    k8s::{Field, Key, Object, Objects},
    keys::{Disruption, Input, Phase},
    policy::Cause,
    policy_set::PolicySet,
};

/// A missing toleration holds a taint on few Nodes, so looking at them this often costs less than an index would.
const RECHECK: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub struct Disruptions {
    /// This is `None` while the Pods are not known. Every `NoExecute` taint is then taken to evict some.
    pub pods: Option<PodsByNode>,
    pub pace: Pace,
    pub pending: PendingTaints,
}

/// What a taint would do to one Node.
struct Impact<'a> {
    node: &'a Object,
    own: Option<OwnDeployment>,
    pods: Option<&'a PodsByNode>,
    objects: &'a dyn Objects,
}

impl Impact<'_> {
    /// Returns Trimtab's Deployment if the taint is what would keep it off the Node.
    fn keeps_out(&self, taint: Taint) -> Option<&OwnDeployment> {
        self.own.as_ref().filter(|own| !own.template.tolerates(taint) && own.template.could_run_on(self.node))
    }

    fn evicts(&self, taint: Taint) -> bool {
        let from = |pods: &PodsByNode| pods.on(&self.node.id.name, self.objects).any(|it| it.spec.is_evicted_by(taint));
        taint.effect == NO_EXECUTE && self.pods.is_none_or(from)
    }

    /// Another Node may have no room for an evicted Pod, so one of Trimtab's must already run elsewhere.
    fn evicts_the_last_replica(&self, taint: Taint) -> bool {
        let (Some(own), Some(pods), NO_EXECUTE) = (&self.own, self.pods, taint.effect) else { return false };
        pods.on(&self.node.id.name, self.objects).any(|pod| own.selects(&pod.object) && pod.spec.is_evicted_by(taint))
            && !own.runs_elsewhere(self.node, self.objects)
    }
}

impl Disruptions {
    /// Adds the taints that must not go on the Node now to its input.
    pub fn find(&mut self, input: &mut Input, policy_set: &PolicySet, objects: &dyn Objects, phase: Phase) {
        let (node, now) = (input.target.object, input.now);
        let guarded = Vec::from_iter(policy_set.policies.of::<NodeRules>().filter(|(it, _)| !it.allow_disruption));
        // A label that is set in the same write can make a policy match, so every taint that one names is checked.
        let mut pauses = BTreeMap::new();
        for (_, rules) in guarded.iter().rev() {
            pauses.extend(rules.taints.iter().flat_map(|it| &it.keys).map(|(_, key)| (key, rules.eviction_pause)));
        }
        let own = guarded.iter().find(|(_, rules)| rules.can_keep_out());
        let own = own.and_then(|(_, rules)| OwnDeployment::find(&rules.own_deployment, objects));
        let impact = Impact { node, own, pods: self.pods.as_ref(), objects };
        let wanted = if pauses.is_empty() { BTreeMap::new() } else { wanted_taints(input, &policy_set.policies) };

        let (mut will_keep_out, mut would_keep_out, mut needs_the_turn) = (false, false, false);
        for (key, pause) in pauses {
            let wanted = wanted.get(key);
            let taint = Taint::new(&key.name, wanted.map(|it| &*it.value));
            let is_dry_run = wanted.is_some_and(|it| !it.policy.is_active());
            let is_last = |own| !self.pending.has_other_node(node, own, objects, is_dry_run, now);
            let pause = wanted.map_or(pause, |it| it.rules.eviction_pause);
            let hold = match (phase, wanted) {
                (_, Some(WantedTaint { policy, .. })) if policy.allow_disruption => None,
                // A Node that is new, or where Trimtab cannot run anyway, is one that the leader does not count on.
                (Phase::Admission { stored, .. }, _) => {
                    let is_counted_on = |own: &OwnDeployment| stored.is_some_and(|it| own.template.can_run_on(it));
                    let is_restored = wanted.is_some_and(|it| stored.and_then(|old| old.get(key)) == Some(&*it.value));
                    if impact.keeps_out(taint).is_some_and(|own| is_counted_on(own) || is_last(own)) {
                        Some(last_node(key, taint))
                    } else {
                        (!is_restored && impact.evicts(taint)).then(|| paced(key, pause))
                    }
                }
                // If the taint turns out to be wanted, it waits for the next repair.
                (Phase::Repair { .. }, None) if impact.keeps_out(taint).is_some() => Some(last_node(key, taint)),
                (Phase::Repair { .. }, None) => impact.evicts(taint).then(|| paced(key, pause)),
                (Phase::Repair { .. }, Some(_))
                    if impact.keeps_out(taint).is_some_and(is_last) || impact.evicts_the_last_replica(taint) =>
                {
                    recheck(input, now + RECHECK);
                    Some(last_node(key, taint))
                }
                (Phase::Repair { .. }, Some(_)) => {
                    let keeps_out = impact.keeps_out(taint).is_some();
                    will_keep_out |= keeps_out && !is_dry_run;
                    would_keep_out |= keeps_out && is_dry_run;
                    // A dry run is not paced, so that `maxChanges` counts all of its Nodes as pending.
                    let is_paced = !is_dry_run && impact.evicts(taint);
                    needs_the_turn |= is_paced;
                    let wait = if is_paced { self.pace.take_turn(&node.id.name, pause, now).err() } else { None };
                    wait.inspect(|until| recheck(input, *until)).map(|_| paced(key, pause))
                }
            };
            if hold.is_some() && wanted.is_some_and(|it| it.policy.is_active()) {
                // While the taint waits, the Node keeps the one with another effect that it is to replace.
                let others = node.strings(Field::Taint).keys().map(|name| Key::new(Field::Taint, name));
                input.relied_on.extend(others.filter(|other| other.without_effect() == key.without_effect()));
            }
            input.disruptions.extend(hold);
        }
        if matches!(phase, Phase::Repair { .. }) {
            self.pending.set_in_force(node, will_keep_out, now);
            self.pending.set_in_dry_run(node, would_keep_out);
            if !needs_the_turn {
                self.pace.end_turn(&node.id.name, now);
            }
        }
    }
}

fn recheck(input: &mut Input, at: Timestamp) {
    input.recheck_at = input.recheck_at.into_iter().chain([at]).min();
}

fn last_node(key: &Key, taint: Taint) -> Disruption {
    let message =
        format!("it could leave Trimtab nowhere to run, as its Pods lack the toleration {}", taint.toleration());
    Disruption { key: key.clone(), cause: Cause::Toleration, message }
}

fn paced(key: &Key, pause: SignedDuration) -> Disruption {
    let message = format!("it would evict Pods, so it goes on one Node at a time, with a pause of {pause:#}");
    Disruption { key: key.clone(), cause: Cause::TaintPace, message }
}
