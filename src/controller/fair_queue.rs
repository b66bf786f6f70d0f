//! Shares a controller's write slots, so that writes which are slow or keep failing cannot delay the others.
//!
//! A write starts only while the running writes that resemble it are fewer than the free slots. Writes of one
//! namespace, resource or policy therefore always leave slots free, and waiting writes take turns for them.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{concurrency::ConcurrencyLimit, queue::Priority};
use crate::{
    k8s::{ObjectId, ResourceName},
    policy::PolicyId,
};

/// This many writes hide the latency of a call, and are a small share of what an API server allows at once.
const SLOTS: usize = 16;
/// A resync shares only this many of the slots, so that a fresh repair never waits for a resync's write to end.
const LOW_PRIORITY_SLOTS: usize = 12;
/// Retries share only this many, because each may hold its slot until it times out.
const RETRY_SLOTS: usize = 6;
/// Each object has a backoff of its own, which does not limit the load when thousands fail together. So once this many
/// retries have failed within a second, the others wait for the next second.
const FAILED_RETRIES_PER_SECOND: u32 = 20;

/// What a write has in common with others that are likely to be as slow as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    group: Group,
    namespace: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Group {
    resource: ResourceName,
    policy: Option<PolicyId>,
    priority: Priority,
    is_retry: bool,
}

impl Flow {
    pub fn new(id: &ObjectId, policy: Option<PolicyId>, priority: Priority, is_retry: bool) -> Self {
        let group = Group { resource: id.resource.clone(), policy, priority, is_retry };
        Self { group, namespace: id.namespace.clone() }
    }

    pub fn priority(&self) -> Priority {
        self.group.priority
    }
}

struct Running {
    id: ObjectId,
    flow: Flow,
    since: Instant,
}

#[derive(Default)]
pub struct FairQueue {
    /// Groups take turns, and so do the namespaces of a group. An entry that disagrees with `waiting` is skipped.
    queues: RoundRobin<Group, RoundRobin<Arc<str>, VecDeque<ObjectId>>>,
    waiting: HashMap<ObjectId, Priority>,
    running: Vec<Running>,
    resync_limit: ConcurrencyLimit,
    resumes_at: Option<Instant>,
    /// This has the end of the current second, and the number of retries that have failed in it.
    failed_retries: Option<(Instant, u32)>,
}

impl FairQueue {
    pub fn push(&mut self, id: ObjectId, Flow { group, namespace }: Flow) {
        if self.waiting.get(&id).is_none_or(|current| group.priority < *current) {
            self.waiting.insert(id.clone(), group.priority);
            self.queues.entry(group).entry(namespace).push_back(id);
        }
    }

    /// Returns the next object for which there is a slot. The slot stays free until `start` is called.
    pub fn pop(&mut self) -> Option<(ObjectId, Flow)> {
        if self.waiting.is_empty() {
            // This frees the memory that a resync took, which is not needed again soon.
            (self.queues, self.waiting) = Default::default();
            return None;
        }
        self.failed_retries.take_if(|(end, _)| *end <= Instant::now());
        let pauses = [self.retries_resume_at(), self.resync_resumes_at()];
        self.resumes_at = pauses.into_iter().flatten().min();
        let [may_retry, may_resync] = pauses.map(|until| until.is_none());
        let running = &self.running;
        loop {
            let (id, flow) = self.queues.serve(|group, namespaces| {
                let is_paused = group.is_retry && !may_retry || group.priority == Priority::Low && !may_resync;
                if is_paused || !has_slot(running, group, None) {
                    return None;
                }
                let next = namespaces.serve(|namespace, ids| {
                    let id = ids.pop_front_if(|_| has_slot(running, group, Some(namespace)))?;
                    Some(((id, Flow { group: group.clone(), namespace: namespace.clone() }), ids.is_empty()))
                })?;
                Some((next, namespaces.order.is_empty()))
            })?;
            if self.waiting.get(&id) == Some(&flow.priority()) {
                self.waiting.remove(&id);
                return Some((id, flow));
            }
        }
    }

    pub fn start(&mut self, id: ObjectId, flow: Flow) {
        self.running.push(Running { id, flow, since: Instant::now() });
    }

    pub fn finish(&mut self, id: &ObjectId, has_succeeded: bool) {
        let Some(Running { flow, since, .. }) = self.running.extract_if(.., |it| it.id == *id).next() else { return };
        if has_succeeded {
            self.resync_limit.observe(since.elapsed());
        }
        if flow.group.is_retry && !has_succeeded {
            let now = Instant::now();
            self.failed_retries.take_if(|(end, _)| *end <= now);
            self.failed_retries.get_or_insert((now + Duration::from_secs(1), 0)).1 += 1;
        }
    }

    /// Returns the time at which a write that the last `pop` has passed over may start, even if no other ends.
    pub fn resumes_at(&self) -> Option<Instant> {
        self.resumes_at.filter(|_| !self.is_empty())
    }

    /// Returns the time until which retries wait, if too many have just failed.
    fn retries_resume_at(&self) -> Option<Instant> {
        let (end, count) = self.failed_retries?;
        (count >= FAILED_RETRIES_PER_SECOND).then_some(end)
    }

    fn resync_resumes_at(&self) -> Option<Instant> {
        let of_resync = self.running.iter().filter(|it| it.flow.priority() == Priority::Low);
        self.resync_limit.full_until(of_resync.map(|it| it.since))
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }
}

/// Whether a write may start. With no namespace, it answers for a namespace that has no write running.
fn has_slot(running: &[Running], group: &Group, namespace: Option<&str>) -> bool {
    // A running write counts a half for the same namespace, and a quarter each for the same resource and policy.
    let quarters = |other: &Flow| {
        2 * usize::from(namespace == Some(&*other.namespace))
            + usize::from(other.group.resource == group.resource)
            + usize::from(other.group.policy == group.policy)
    };
    let fits = |slots: usize, shares_them: fn(&Group) -> bool| {
        let others = running.iter().map(|it| &it.flow).filter(|other| shares_them(&other.group));
        !shares_them(group) || others.clone().map(quarters).sum::<usize>() < 4 * slots.saturating_sub(others.count())
    };
    fits(SLOTS, |_| true)
        && fits(LOW_PRIORITY_SLOTS, |it| it.priority == Priority::Low)
        && fits(RETRY_SLOTS, |it| it.is_retry)
}

/// Queues that take turns.
struct RoundRobin<Key, Queue> {
    order: VecDeque<Key>,
    queues: HashMap<Key, Queue>,
}

impl<Key, Queue> Default for RoundRobin<Key, Queue> {
    fn default() -> Self {
        Self { order: VecDeque::new(), queues: HashMap::new() }
    }
}

impl<Key: Clone + Eq + Hash, Queue: Default> RoundRobin<Key, Queue> {
    fn entry(&mut self, key: Key) -> &mut Queue {
        self.queues.entry(key).or_insert_with_key(|key| {
            self.order.push_back(key.clone());
            Queue::default()
        })
    }

    /// Offers the turn to each queue until one takes it, and then moves that one to the end. `take` returns an item,
    /// and whether it was the queue's last.
    fn serve<T>(&mut self, mut take: impl FnMut(&Key, &mut Queue) -> Option<(T, bool)>) -> Option<T> {
        let offer = |(place, key)| Some((place, take(key, self.queues.get_mut(key)?)?));
        let (place, (item, was_last)) = self.order.iter().enumerate().find_map(offer)?;
        let key = self.order.remove(place)?;
        if was_last {
            self.queues.remove(&key);
        } else {
            self.order.push_back(key);
        }
        Some(item)
    }
}
