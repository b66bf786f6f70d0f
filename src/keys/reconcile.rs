//! Reconciles the labels, annotations and taints of existing objects.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{
    decide::KeySources,
    decision::Decision,
    history::{KeyEdit, WriteHistory},
    input::{Input, node_read_for},
    phase::Holds,
    services,
    write::{KeyOutcome, Write},
};
use crate::{
    controller::{Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{
        CacheEvent, Caches, Digest, Evidence, Field, Health, Key, Object, ObjectId, Objects, Recorder, ResourceName,
        Verb,
    },
    policy::{Category, Cause, Finding, Related, api::RECORD},
    policy_set::{PolicyChanges, PolicySet},
    workloads::pods_of,
};

pub struct KeyReconciler {
    client: Client,
    caches: Arc<Caches>,
    sources: KeySources,
    histories: HashMap<ObjectId, WriteHistory>,
    /// The Pods whose last decisions read each Node.
    pods_by_node: HashMap<ObjectId, HashSet<ObjectId>>,
}

impl KeyReconciler {
    pub fn new(client: Client, caches: Arc<Caches>, sources: KeySources) -> Self {
        Self { client, caches, sources, histories: HashMap::new(), pods_by_node: HashMap::new() }
    }

    /// Returns the objects of `resource` whose decisions read the changed object: a Namespace, a Service, a Node
    /// or an owner.
    fn readers(&self, resource: &ResourceName, changed: &ObjectId, event: &CacheEvent) -> Vec<ObjectId> {
        match changed.resource.as_str() {
            ResourceName::NAMESPACES => self.caches.ids_in(resource, &changed.name),
            ResourceName::NODES => self.pods_by_node.get(changed).into_iter().flatten().cloned().collect(),
            ResourceName::SERVICES => services::affected_pods(event, &*self.caches),
            _ => self.caches.get(changed).map(|owner| pods_of(&*self.caches, &owner.uid)).unwrap_or_default(),
        }
    }

    /// Whether the caches have everything that decisions on this resource read. An earlier decision would lead to
    /// two writes instead of one. Rollouts are not waited for, because their conversion webhook can hang.
    fn is_ready_for(&self, resource: &ResourceName, policy_set: &PolicySet) -> bool {
        let is_awaited =
            |other: &ResourceName| *other != ResourceName::ROLLOUTS && self.caches.health(other) == Health::Syncing;
        let reads = policy_set.watches.read_for_keys.get(resource);
        reads.is_some_and(|reads| self.caches.is_synced(resource) && !reads.iter().any(is_awaited))
    }

    /// Decides under these holds, and returns the write that is needed and the time at which to decide again.
    fn decide(
        &self,
        object: &Arc<Object>,
        policy_set: &PolicySet,
        holds: &Holds,
    ) -> (Decision, Option<Write>, Option<Instant>) {
        let recorder = Recorder::new(&self.caches);
        let (input, mut decision) = self.sources.decide_repair(object, policy_set, &recorder, holds, Timestamp::now());
        // A write of the record alone waits while another controller keeps reverting the record.
        if decision.authors.is_empty() && holds.contains_key(&Key::annotation(RECORD)) {
            decision.edits.clear();
        }
        let must_write = !decision.edits.is_empty() || object.managers.repair_entry.is_some() && !object.deleting;
        let write = (must_write && !self.caches.is_denied(&object.id.resource, Verb::Patch)).then(|| {
            let reasons = Vec::from_iter(decision.findings.iter().filter(|it| is_pending(it, policy_set)).cloned());
            let mut policies = reasons.iter().filter_map(|finding| policy_set.policies.meta(&finding.policy));
            let is_risky = |(key, value): (&Key, &Option<String>)| {
                let is_a_pods_label = key.field == Field::Label && object.id.resource == ResourceName::PODS;
                value.is_none() || key.field == Field::Taint || is_a_pods_label && object.get(key).is_some()
            };
            Write {
                object: object.clone(),
                evidence: match decision.edits.iter().any(is_risky) {
                    true => recorder.finish(policy_set.objects_of(decision.authors.values())),
                    false => Evidence::default(),
                },
                may_restart_pods: policies.any(|policy| policy.allow_disruption),
                inputs: digest_of(&input, policy_set),
                edits: std::mem::take(&mut decision.edits),
                authors: std::mem::take(&mut decision.authors),
                replacements: std::mem::take(&mut decision.replacements),
                relabellings: std::mem::take(&mut decision.relabellings),
                reasons,
                is_a_retry: false,
            }
        });
        (decision, write, input.recheck_at.and_then(|at| instant_of(at, input.now)))
    }
}

/// Whether the finding is of a change that is to be made. A deleted policy makes changes too, as it is withdrawn.
fn is_pending(finding: &Finding, policy_set: &PolicySet) -> bool {
    finding.category == Category::Pending && policy_set.policies.meta(&finding.policy).is_none_or(|it| it.is_active())
}

fn digest_of(input: &Input, policy_set: &PolicySet) -> Digest {
    let versions = [&input.namespace, &input.workload, &input.cron_job, &input.node].map(|related| match related {
        Related::Known(object) => Some(&object.resource_version),
        Related::Absent | Related::Unknown => None,
    });
    Digest::of(&format!("{} {versions:?} {:?}", policy_set.revision, input.variables))
}

/// Turns the pending changes into held ones.
fn hold(findings: &mut Vec<Finding>, (cause, why, key): (Cause, String, Option<&Key>), policy_set: &PolicySet) {
    for pending in Vec::from_iter(findings.extract_if(.., |finding| is_pending(finding, policy_set))) {
        let held = Finding::new(&pending.policy, Category::Held(cause), format!("cannot {}: {why}", pending.message));
        findings.extend((cause == Cause::Refused).then(|| Finding { category: Category::Unresolved, ..held.clone() }));
        findings.push(Finding { key: key.cloned(), ..held });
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
        self.histories.values_mut().for_each(|history| history.retry_now(Instant::now()));
        self.sources.resync(policy_set, &*self.caches, Timestamp::now());
        policy_set.watches.read_for_keys.keys().flat_map(|resource| self.caches.ids(resource)).collect()
    }

    fn map_policies(&mut self, changes: &PolicyChanges) -> Vec<ObjectId> {
        let ids = self.sources.affected_by(changes, &*self.caches, Timestamp::now());
        // Someone who edits a policy after a refusal expects its values to be tried again.
        for id in &ids {
            self.histories.get_mut(id).into_iter().for_each(|history| history.retry_now(Instant::now()));
        }
        ids
    }

    fn map_event(&mut self, event: &CacheEvent, policy_set: &PolicySet) -> Vec<ObjectId> {
        let mut ids =
            Vec::from_iter(self.sources.0.iter().flat_map(|it| it.map_event(event, policy_set, &self.caches)));
        for (keyed, reads) in &policy_set.watches.read_for_keys {
            match event {
                CacheEvent::Resource { resource, .. } if resource == keyed || reads.contains(resource) => {
                    ids.extend(self.caches.ids(keyed));
                }
                CacheEvent::Resource { .. } => {}
                CacheEvent::Object { id, has_changed, .. } => {
                    ids.extend((id.resource == *keyed).then(|| id.clone()));
                    if *has_changed && reads.contains(&id.resource) {
                        ids.extend(self.readers(keyed, id, event));
                    }
                }
            }
        }
        ids
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Write> {
        let history = self.histories.remove(id);
        let Some(object) = self.caches.get(id).filter(|_| policy_set.watches.read_for_keys.contains_key(&id.resource))
        else {
            return Reconciliation::default();
        };
        if let Some(node) = node_read_for(&object, policy_set) {
            self.pods_by_node.entry(node).or_default().insert(id.clone());
        }
        let mut history = history.filter(|it| it.uid == object.uid).unwrap_or_else(|| WriteHistory::new(&object));
        let (now, mut reconciliation) = (Instant::now(), Reconciliation::default());
        if self.is_ready_for(&id.resource, policy_set) {
            let (mut decision, mut write, recheck_at) = self.decide(&object, policy_set, &history.holds(now));
            history.forget_superseded(&object, &decision);
            if let Some(held) = write.as_ref().and_then(|write| history.held(&write.edits)) {
                hold(&mut decision.findings, held, policy_set);
                write = None;
            }
            // What the API server accepts goes first. Otherwise a long backoff would make every write a retry.
            if write.is_none() && history.is_retry_due(&object, now) {
                write =
                    self.decide(&object, policy_set, &history.pauses(now)).1.map(|it| Write { is_a_retry: true, ..it });
                if write.is_none() {
                    history.unblock();
                }
            }
            decision.findings.extend(history.contested(now));
            let requeue_at = history.next_change(now).into_iter().chain(recheck_at).min();
            reconciliation = Reconciliation { findings: decision.findings, write, requeue_at };
        }
        if history.expire(now) {
            self.histories.insert(id.clone(), history);
        }
        reconciliation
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

    fn after_write(&mut self, id: &ObjectId, KeyOutcome { write, obstacle }: KeyOutcome) {
        let (Write { object, edits, authors, inputs, is_a_retry, .. }, now) = (write, Instant::now());
        let history = self.histories.entry(id.clone()).or_default();
        if history.uid != object.uid {
            *history = WriteHistory::new(&object);
        }
        if let Some(obstacle) = obstacle {
            return history.block(&object, &edits, obstacle, is_a_retry, now);
        } else if is_a_retry {
            history.unblock();
        }
        // The record changes with every key, so it counts only when it is all that changed.
        for (key, value) in edits.into_iter().filter(|(key, _)| authors.is_empty() || authors.contains_key(key)) {
            let (author, is_volatile) =
                (authors.get(&key).cloned(), self.sources.0.iter().any(|it| it.is_volatile(&key)));
            history.count(&object, KeyEdit { key, value, author, inputs, is_volatile }, now);
        }
    }

    fn expire(&mut self, now: Instant) {
        self.histories.retain(|_, history| history.expire(now));
        self.histories.shrink_to_fit();
        self.pods_by_node.retain(|_, pods| {
            pods.retain(|pod| self.caches.get(pod).is_some());
            !pods.is_empty()
        });
    }
}
