//! Decides which of a Deployment's Pods to detach next, and what the policies' statuses say of the Deployment.

use super::{
    super::records::Detached,
    context::Context,
    step::Step,
    surge::{NoSurge, Surge},
};
use crate::{
    policy::{Category, Finding, MatchResult},
    workloads::Workload,
};

/// The Pods of one Deployment that are to be detached now.
pub struct Detachment {
    pub steps: Vec<Step>,
    /// With these Pods, no more than this many may be detached.
    pub max_surge: u32,
}

impl Context<'_> {
    /// Takes the Pods whose eviction was asked for first, as far as `maxSurge` has room.
    pub fn detach(&self, deployment: &Workload) -> Option<Detachment> {
        let surge = self.surge(deployment).ok()?;
        let (set, pods) = (surge.replica_set.as_ref()?, self.pods(&surge));
        let ready = pods.iter().filter(|pod| pod.state.is_ready());
        let record = Detached {
            v: 1,
            at: self.now,
            policy: surge.policy.id.name().into(),
            replica_set: (*set.id.name).into(),
            uid: set.uid.clone(),
            ready: deployment.replicas.min(ready.clone().count() as u32),
        };
        let waiting = ready.filter(|pod| !pod.is_detached).filter_map(|pod| {
            let request = self.request_on(&pod.object)?;
            self.node_of(&pod.state).is_draining().then_some((request.at, &pod.object))
        });
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort_by_key(|(at, pod)| (*at, &pod.id));
        waiting.truncate((surge.max_surge as usize).saturating_sub(self.detached_pods(deployment).len()));
        let steps = Vec::from_iter(waiting.iter().map(|(_, pod)| Step::detach(pod, &deployment.object, &record)));
        (!steps.is_empty()).then_some(Detachment { steps, max_surge: surge.max_surge })
    }
}

/// Returns what each policy that matches the Deployment has to say of it.
pub fn findings(deployment: &Workload, context: &Context) -> Vec<Finding> {
    let (mut findings, mut winner) = (Vec::new(), None);
    for (policy, rules, _) in context.matches(deployment).into_iter().filter(|it| it.2 == MatchResult::Matches) {
        let mut add = |category, message: String| findings.push(Finding::new(&policy.id, category, message));
        add(Category::Matched, String::new());
        if let Some(winner) = winner {
            add(Category::Overridden, format!("the Deployment goes to {winner}"));
            continue;
        }
        winner = policy.is_active().then_some(&policy.id);
        match Surge::of(deployment, policy, rules, context) {
            Err(why) if why.is_unresolved() => add(Category::Unresolved, format!("no surge: {why}")),
            // A rollout passes, and the count should not change with each one.
            Ok(_) | Err(NoSurge::InRollout) if !policy.is_active() => {
                add(Category::Pending, "surge it in a drain".into())
            }
            _ => {}
        }
    }
    findings
}
