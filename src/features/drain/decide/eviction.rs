//! Decides what the webhook answers to an eviction.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    super::records::{Detached, Request, detached_to},
    context::{Context, Pod, after},
    node::NodeState,
    surge::{NoSurge, Surge},
};
use crate::{k8s::Object, workloads::PodState};

/// The cluster autoscaler gives up after two minutes and starts again, so a longer wait would never end.
const LONGEST_SCALE_DOWN: Duration = Duration::from_secs(90);

/// A request is renewed this often while its drain keeps asking.
const RENEW_AFTER: Duration = Duration::from_secs(30);

/// Every answer but `WaitUntil` lets the eviction through to the budget.
#[derive(Debug)]
pub enum Answer {
    /// The eviction is none of a DrainPolicy's business.
    Pass,
    /// This Deployment needs a surge and cannot have one.
    Unprotected(Arc<Object>, NoSurge),
    Replaced,
    /// The replacement in this Deployment has not become available in time.
    TimedOut(Arc<Object>),
    /// The Node could not be read for the whole wait, so there may be no drain at all.
    NodeUnread,
    WaitUntil(Timestamp),
}

impl Context<'_> {
    /// `pod` and `node` may be newer than the cached objects. `asked_at` is the time of the first attempt to evict the
    /// Pod, as far as this replica knows it. Besides the answer, it returns the request if that has to be written to the Pod.
    pub fn answer(&self, pod: &Arc<Object>, node: NodeState, asked_at: Timestamp) -> (Answer, Option<Request>) {
        let is_at_risk = node.is_draining() && !pod.deleting && PodState::of(pod).is_ready();
        let Some(deployment) = self.deployment_of(pod).filter(|_| is_at_risk) else { return (Answer::Pass, None) };
        let surge = match self.surge(deployment) {
            Ok(surge) => surge,
            Err(why) if why.is_unresolved() || why == NoSurge::InRollout => {
                return (Answer::Unprotected(deployment.object.clone(), why), None);
            }
            Err(_) => return (Answer::Pass, None),
        };
        let mut others = self.pods(&surge);
        others.retain(|other| other.object.uid != pod.uid);
        let detached = Detached::of(pod).filter(|_| detached_to(pod).is_some());
        if detached.as_ref().is_some_and(|record| self.is_replaced(pod, record, &others, &surge)) {
            return (Answer::Replaced, None);
        }
        let noted = self.request_on(pod);
        let request = noted.unwrap_or_else(|| {
            let leaving = 1 + others.iter().filter(|other| self.node_of(&other.state).is_draining()).count() as u32;
            Request { v: 1, at: asked_at, last: self.now, waves: leaving.div_ceil(surge.max_surge) }
        });
        let limits = [
            detached.as_ref().map(|record| after(record.at, surge.rules.timeout)),
            (node == NodeState::ScalingDown).then(|| after(request.at, LONGEST_SCALE_DOWN)),
        ];
        let until = limits.into_iter().flatten().fold(surge.waits_until(&request), Timestamp::min);
        let answer =
            if self.now < until { Answer::WaitUntil(until) } else { Answer::TimedOut(deployment.object.clone()) };
        let is_due = noted.is_none_or(|noted| after(noted.last, RENEW_AFTER) <= self.now);
        (answer, is_due.then_some(Request { last: self.now, ..request }))
    }

    /// Answers for a Node that this replica has been unable to read since `since`. The cache may have missed a cordon for
    /// the same reason, so the eviction waits as it would in the least patient drain, which is the cluster autoscaler's.
    pub fn answer_without_node(&self, pod: &Arc<Object>, since: Timestamp) -> (Answer, Option<Request>) {
        let limit = after(since, LONGEST_SCALE_DOWN);
        match self.answer(pod, NodeState::ScalingDown, since) {
            (Answer::WaitUntil(until), request) if self.now < limit => (Answer::WaitUntil(until.min(limit)), request),
            (Answer::WaitUntil(_) | Answer::TimedOut(_), _) => (Answer::NodeUnread, None),
            _ => (Answer::Pass, None),
        }
    }

    /// Whether enough Pods would stay available if this detached Pod were evicted. No replacement belongs to one Pod, so
    /// detached Pods are evicted oldest first, and only those that were detached later count as staying. A replacement
    /// on a draining Node counts, because its own eviction waits in turn.
    fn is_replaced(&self, pod: &Object, record: &Detached, others: &[Pod], surge: &Surge) -> bool {
        let stays = |other: &&Pod| match other.is_detached {
            true => {
                other.state.is_ready()
                    && Detached::of(&other.object).is_some_and(|it| (it.at, &other.object.id) > (record.at, &pod.id))
            }
            false => other.state.ready_since.is_some_and(|since| {
                // The time is by the Node's clock, which must not matter unless the Deployment asks for a wait.
                surge.min_ready.is_zero() || after(since, surge.min_ready) <= self.now
            }),
        };
        others.iter().filter(stays).count() as u32 >= record.ready.min(surge.deployment.replicas)
    }
}
