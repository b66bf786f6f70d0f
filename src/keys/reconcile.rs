//! Reconciles the labels, annotations and taints of existing objects.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{
    decide::KeySources,
    guard::{Hold, Holds},
    write::{KeyOutcome, Write},
};
use crate::{
    controller::{Contention, Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{CacheEvent, Caches, Digest, Evidence, Field, Health, Key, ObjectId, Objects, Recorder, ResourceName, Verb},
    policy::{Category, Finding, PolicyId, api::RECORD},
    policy_set::{PolicyChanges, PolicySet},
    workloads::pods_of,
};

/// A refused value is tried again after this time, because what refused it, such as a webhook, may have changed.
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(300);

pub struct KeyReconciler {
    client: Client,
    caches: Arc<Caches>,
    sources: KeySources,
    histories: HashMap<ObjectId, WriteHistory>,
}

/// How the recent writes to one object went.
#[derive(Default)]
struct WriteHistory {
    uid: Arc<str>,
    /// This is a list because a resync can leave a history for every object, and a map takes ten times the memory.
    contentions: Vec<KeyContention>,
    refusals: Option<Refusals>,
}

struct KeyContention {
    key: Key,
    contention: Contention,
    author: Option<PolicyId>,
}

/// The API server refused these values, so they are not tried again until this time.
struct Refusals {
    holds: Holds,
    until: Instant,
}

impl KeyReconciler {
    pub fn new(client: Client, caches: Arc<Caches>, sources: KeySources) -> Self {
        Self { client, caches, sources, histories: HashMap::new() }
    }

    /// Returns the objects of `resource` whose decisions read the changed object, a Namespace or a Pod's owner.
    fn readers(&self, resource: &ResourceName, changed: &ObjectId) -> Vec<ObjectId> {
        match changed.resource.as_str() {
            ResourceName::NAMESPACES => self.caches.ids_in(resource, &changed.name),
            _ => self.caches.get(changed).map(|owner| pods_of(&*self.caches, &owner.uid)).unwrap_or_default(),
        }
    }

    /// Whether the caches have everything that decisions on this resource read. An earlier decision would lead to
    /// two writes instead of one.
    fn is_ready_for(&self, resource: &ResourceName, policy_set: &PolicySet) -> bool {
        policy_set.watches.keyed.get(resource).is_some_and(|reads| {
            self.caches.health(resource) == Health::Synced
                && reads.iter().all(|other| self.caches.health(other) != Health::Syncing)
        })
    }
}

impl WriteHistory {
    fn holds(&self, now: Instant) -> Holds {
        let paused = self.contentions.iter().filter(|it| it.contention.paused_until(now).is_some());
        let refused = self.refusals.iter().filter(|it| it.until > now).flat_map(|it| it.holds.clone());
        paused.map(|it| (it.key.clone(), Hold::Contested)).chain(refused).collect()
    }

    fn contested(&self, now: Instant) -> impl Iterator<Item = Finding> {
        self.contentions.iter().filter_map(move |KeyContention { key, contention, author }| {
            contention.reported_until(now)?;
            Some(Finding::new(author.as_ref()?, Category::Contested, Hold::contested_message(key)).about(key))
        })
    }

    /// Returns the next time at which a hold or a finding expires.
    fn next_change(&self, now: Instant) -> Option<Instant> {
        let contentions = self.contentions.iter().map(|it| &it.contention);
        let expiries = contentions.filter_map(|it| it.paused_until(now).or(it.reported_until(now)));
        expiries.chain(self.refusals.iter().map(|it| it.until).filter(|until| *until > now)).min()
    }
}

impl Reconciler for KeyReconciler {
    const NAME: &'static str = "keys";
    type Write = Write;
    type Outcome = KeyOutcome;

    fn set_leading(&mut self, is_leading: bool) {
        if is_leading {
            self.sources.0.iter().for_each(|source| source.start_leading(Timestamp::now()));
        }
    }

    fn resync(&mut self, policy_set: &PolicySet) -> Vec<ObjectId> {
        self.histories.values_mut().for_each(|history| history.refusals = None);
        self.sources.resync(policy_set, &*self.caches, Timestamp::now());
        policy_set.watches.keyed.keys().flat_map(|resource| self.caches.ids(resource)).collect()
    }

    fn map_policies(&mut self, changes: &PolicyChanges) -> Vec<ObjectId> {
        let ids = self.sources.affected_by(changes, &*self.caches, Timestamp::now());
        // Someone who edits a policy after a refusal expects its values to be tried again.
        for id in &ids {
            self.histories.get_mut(id).into_iter().for_each(|history| history.refusals = None);
        }
        ids
    }

    fn map_event(&mut self, event: &CacheEvent, policy_set: &PolicySet) -> Vec<ObjectId> {
        let mut ids =
            Vec::from_iter(self.sources.0.iter().flat_map(|it| it.map_event(event, policy_set, &self.caches)));
        for (keyed, reads) in &policy_set.watches.keyed {
            match event {
                CacheEvent::Resource { resource, .. } if resource == keyed || reads.contains(resource) => {
                    ids.extend(self.caches.ids(keyed));
                }
                CacheEvent::Resource { .. } => {}
                CacheEvent::Object { id, visible, .. } => {
                    ids.extend((id.resource == *keyed).then(|| id.clone()));
                    if *visible && reads.contains(&id.resource) {
                        ids.extend(self.readers(keyed, id));
                    }
                }
            }
        }
        ids
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Write> {
        let Some(object) = self.caches.get(id).filter(|_| self.is_ready_for(&id.resource, policy_set)) else {
            return Reconciliation::default();
        };
        let (now, nothing) = (Instant::now(), WriteHistory::default());
        let history = self.histories.get(id).filter(|history| history.uid == object.uid).unwrap_or(&nothing);
        let holds = history.holds(now);
        let recorder = Recorder::new(&self.caches);
        let (input, mut decision) =
            self.sources.decide_repair(&object, policy_set, &recorder, &holds, Timestamp::now());
        let recheck_at = input.recheck_at.and_then(|at| instant_of(at, input.now));
        // A write of the record alone waits while another controller keeps reverting the record.
        if decision.authors.is_empty() && holds.contains_key(&Key::annotation(RECORD)) {
            decision.edits.clear();
        }
        let is_in_force =
            |finding: &&Finding| policy_set.policies.meta(&finding.policy).is_none_or(|meta| meta.is_active());
        let must_write = !decision.edits.is_empty() || object.managers.repair_entry.is_some() && !object.deleting;
        let write = (must_write && !self.caches.is_denied(&id.resource, Verb::Patch)).then(|| {
            let pending = decision.findings.iter().filter(|finding| finding.category == Category::Pending);
            let reasons = pending.filter(is_in_force).cloned().collect();
            let is_risky = decision.edits.iter().any(|(key, value)| value.is_none() || key.field == Field::Taint);
            let policies = policy_set.objects_of(decision.authors.values());
            let evidence = if is_risky { recorder.finish(policies) } else { Evidence::default() };
            Write { object, edits: decision.edits, authors: decision.authors, reasons, evidence }
        });
        decision.findings.extend(history.contested(now));
        Reconciliation {
            findings: decision.findings,
            write,
            requeue_at: history.next_change(now).into_iter().chain(recheck_at).min(),
        }
    }

    fn write(&mut self, write: Write) -> BoxFuture<'static, WriteResult<KeyOutcome>> {
        let (client, caches) = (self.client.clone(), self.caches.clone());
        Box::pin(async move {
            if let Err(error) = write.evidence.confirm(&client, &caches).await {
                return WriteResult { result: Err(error), expectation: None, outcome: None };
            }
            write.perform(client).inspect(|written| written.review_access_if_forbidden(&caches)).await
        })
    }

    fn after_write(&mut self, id: &ObjectId, outcome: KeyOutcome) {
        let now = Instant::now();
        let (KeyOutcome::Written(Write { object, .. }) | KeyOutcome::Refused(object, _)) = &outcome;
        let history = self.histories.entry(id.clone()).or_default();
        if history.uid != object.uid {
            *history = WriteHistory { uid: object.uid.clone(), ..WriteHistory::default() };
        }
        match outcome {
            KeyOutcome::Refused(_, refused) => {
                let mut holds =
                    history.refusals.take().filter(|it| it.until > now).map(|it| it.holds).unwrap_or_default();
                holds.extend(refused);
                history.refusals = Some(Refusals { holds, until: now + RETRY_REFUSED_AFTER });
            }
            KeyOutcome::Written(Write { edits, authors, .. }) => {
                // The record changes with every key, so it counts only when it is all that changed.
                for (key, value) in edits.into_iter().filter(|(key, _)| authors.is_empty() || authors.contains_key(key))
                {
                    let what = Some(Digest::of(&format!("{value:?}")));
                    // A new value of a volatile key is no sign of contention, so it starts the count again.
                    let is_volatile = || self.sources.0.iter().any(|it| it.is_volatile(&key));
                    let before = history.contentions.extract_if(.., |it| it.key == key).next().map(|it| it.contention);
                    let before = before.filter(|before| before.written == what || !is_volatile());
                    let contention = Contention::after(before.as_ref(), what, now);
                    history.contentions.reserve_exact(1);
                    history.contentions.push(KeyContention { author: authors.get(&key).cloned(), key, contention });
                }
            }
        }
    }

    fn expire(&mut self, now: Instant) {
        self.histories.retain(|_, history| {
            history.contentions.retain(|it| !it.contention.is_over(now));
            !history.contentions.is_empty() || history.next_change(now).is_some()
        });
        self.histories.shrink_to_fit();
    }
}
