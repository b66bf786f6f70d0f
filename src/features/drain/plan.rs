//! The part of `plan` that says which Deployments a drain would surge, and why not the others.

use std::sync::Arc;

use super::{
    decide::{Context, Surge, findings},
    rules::{INDEXED, has_policies},
};
use crate::{
    k8s::{Object, Objects, ResourceName},
    plan::{Entry, Note, Planner, Simulation, Topic},
    policy::{MatchResult, Target},
    terminal::counted,
    workloads::Index,
};

#[derive(Default)]
pub struct DrainPlanner {
    index: Index,
    /// How many of the simulation's writes the index has seen.
    seen: usize,
}

impl Planner for DrainPlanner {
    /// Writes nothing, and only follows the budgets that other planners make.
    fn reconcile(&mut self, simulation: &mut Simulation) -> anyhow::Result<()> {
        if has_policies(&simulation.input.policy_set.policies) {
            for id in simulation.written[self.seen..].iter().filter(|id| INDEXED.contains(&id.resource.as_str())) {
                self.index.put(id, simulation.objects.get(id));
            }
            self.seen = simulation.written.len();
        }
        Ok(())
    }

    fn describe(&self, end: &Simulation, object: &Arc<Object>, entry: &mut Entry) {
        let deployment = self.index.workload(&object.id).filter(|_| object.id.resource == ResourceName::DEPLOYMENTS);
        let (Some(deployment), policies) = (deployment, &end.input.policy_set.policies) else { return };
        let context = Context { policies, index: &self.index, objects: &end.objects, now: end.now };
        let matches = context.matches(deployment);
        // A Deployment that cannot be surged is no worse off than before, so that is not among the plan's problems.
        let notes = findings(deployment, &context).into_iter().filter_map(|it| Note::of_finding(policies, &it));
        entry.notes.extend(notes.filter(|note| note.topic != Topic::Problem));
        let target = Target::gather(object, end.now, |id| end.objects.get(id));
        entry.notes.extend(matches.iter().filter_map(|(policy, _, result)| Note::of_match(policy, &target, *result)));
        for (policy, rules, _) in matches.into_iter().filter(|(.., result)| *result == MatchResult::Matches) {
            entry.notes.extend(match Surge::of(deployment, policy, rules, &context) {
                Ok(surge) => policy.is_active().then(|| {
                    let pods = counted(surge.max_surge as usize, "Pod");
                    Note::new(Topic::InPlace, &policy.id, format!("a drain surges it, by {pods} at a time"))
                }),
                Err(why) => Some(Note::new(Topic::Declined, &policy.id, format!("no surge: {why}"))),
            });
            if policy.is_active() {
                break;
            }
        }
    }
}
