//! Decides when a Pod goes back to its ReplicaSet, and when the note of an eviction is removed.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    super::records::{DETACHED, Detached, Request, detached_to, is_marked},
    context::{Context, after},
    step::Step,
};
use crate::{
    k8s::{Object, Objects, ResourceName},
    workloads::{PodState, WorkloadKind},
};

/// A note stays at least this long, because the webhook may have seen a cordon that the leader's cache still lacks.
const GRACE: Duration = Duration::from_secs(10);

pub enum Cleanup {
    Now(Step),
    /// Nothing is to be undone before this time, unless some object changes.
    At(Timestamp),
    Nothing,
}

impl Context<'_> {
    pub fn cleanup(&self, pod: &Arc<Object>) -> Cleanup {
        let (due, why) = match (detached_to(pod), self.request_on(pod)) {
            (Some(_), _) => match self.stays_detached_until(pod) {
                Ok(until) => (until, "it was not evicted in time".into()),
                Err(why) => (self.now, why),
            },
            (None, Some(request)) if pod.annotation(DETACHED).is_none() => {
                let is_draining = self.node_of(&PodState::of(pod)).is_draining();
                let is_wanted = is_draining && self.deployment_of(pod).is_some_and(|it| self.surge(it).is_ok());
                (
                    if is_wanted { after(request.last, Request::LIFETIME) } else { after(request.at, GRACE) },
                    String::new(),
                )
            }
            (None, _) => (self.now, String::new()),
        };
        match is_marked(pod) {
            true if self.now < due => Cleanup::At(due),
            _ => undo(pod, self.objects, why).map_or(Cleanup::Nothing, Cleanup::Now),
        }
    }

    /// Fails with the reason why the Pod has to be reattached at once.
    fn stays_detached_until(&self, pod: &Object) -> Result<Timestamp, String> {
        let record = Detached::of(pod).filter(|it| self.is_plausible(it.at)).ok_or("its record is missing or wrong")?;
        let deployment = self.deployment_of(pod).ok_or("its Deployment or its DrainPolicy is gone")?;
        let surge = self.surge(deployment).map_err(|why| format!("its Deployment is not surged any more: {why}"))?;
        let is_within_max_surge =
            self.detached_pods(deployment).iter().take(surge.max_surge as usize).any(|other| other.uid == pod.uid);
        if !self.node_of(&PodState::of(pod)).is_draining() {
            Err("its Node is no longer being drained".into())
        } else if surge.replica_set.is_none_or(|set| set.uid != record.uid) {
            Err("its Deployment has moved on to another ReplicaSet".into())
        } else if !is_within_max_surge {
            Err("its Deployment's maxSurge has no room for it any more".into())
        } else {
            Ok(after(record.at, surge.rules.timeout + surge.rules.reattach_after))
        }
    }
}

/// Returns the step that leaves the Pod as if it had never been surged. If its ReplicaSet has been deleted meanwhile,
/// the garbage collector then deletes the Pod, as it would have done before.
pub fn undo(pod: &Arc<Object>, objects: &dyn Objects, why: String) -> Option<Step> {
    if !is_marked(pod) {
        return None;
    }
    let Some(deployment) = detached_to(pod) else { return Some(Step::forget(pod)) };
    // The ReplicaSet may have been created again, with another uid than the recorded one.
    let hash = WorkloadKind::Deployment.identifying_label();
    let sets = objects.controlled_by(&ResourceName::REPLICA_SETS.into(), &deployment.uid);
    match sets.iter().find(|set| set.labels().get(hash) == pod.labels().get(hash)) {
        Some(set) => Some(Step::reattach(pod, &set.id.name, &set.uid, why)),
        None => Detached::of(pod).map(|record| Step::reattach(pod, &record.replica_set, &record.uid, why)),
    }
}
