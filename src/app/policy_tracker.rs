//! Follows the cached policies and the ledger, and publishes a new [`PolicySet`] whenever they change.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::warn;

use super::{handover::Handover, manager::Task, state::AppState};
use crate::{
    k8s::{CacheEvent, Error, Installation, LONGEST_RETRY, Needs, Object, ObjectId, Objects, Subscription, backoff},
    ledger::{GracePeriods, Ledger, LedgerEntry, LivePolicies, Pruner, StoredLedger},
    metrics::Source,
    policy::{Category, Findings, Policies, Policy, PolicyId, State, SystemNamespaces, api::Invalid},
    policy_set::PolicySet,
    webhook::Tokens,
};

const LEDGER_IS_FULL: &str = "its keys do not fit in the ledger, which holds 1,000 KiB for all policies together; \
    name fewer keys, or delete other policies";
const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub struct PolicyTracker {
    pub app: Arc<AppState>,
    pub namespaces: SystemNamespaces,
    /// These are the cached policies. A policy set has a stand-in for one that has to wait for the ledger.
    pub policies: Policies,
    /// These resources are cached whatever the policies say.
    pub needs: Needs,
    pub ledger: Ledger,
    pub cluster_uid: Arc<str>,
    pub installation: Installation,
    pub installed_at: Timestamp,
    pub grace: GracePeriods,
    pub tokens: watch::Receiver<Tokens>,
    pub pruner: Pruner,
    pub policy_sets: watch::Sender<Arc<PolicySet>>,
    /// This subscription must be older than the first list of policies.
    pub events: Subscription,
}

impl PolicyTracker {
    /// Publishes the first policy set at once, and returns the task that publishes the later ones.
    pub fn start(mut self, stored: StoredLedger, handovers: mpsc::Receiver<Handover>) -> Task {
        // All policies go into the first set, because one that is yet to be read must not look deleted.
        while let Some(event) = self.events.try_next() {
            self.on_event(&event);
        }
        self.resume(stored);
        self.publish_after(&PolicySet::default());
        Box::pin(self.run(handovers))
    }

    async fn run(mut self, mut handovers: mpsc::Receiver<Handover>) -> anyhow::Result<Infallible> {
        let (mut prune, mut stored) = (tokio::time::interval(PRUNE_EVERY), self.app.stored_ledger.subscribe());
        stored.mark_changed();
        let (mut reads, mut failures) = (JoinSet::new(), 0u32);
        // The live policies are read when a grace period is over, and also at this time.
        let (mut read_at, mut not_before) = (None, Instant::now());
        loop {
            let event_count = self.grace.next_end().is_none().then_some(self.events.seen);
            self.app.policy_events.send_replace(event_count);
            let next_read = read_at.or(self.grace.next_end()).filter(|_| reads.is_empty());
            let has_changed = tokio::select! {
                Some(event) = self.events.next() => {
                    // The kind may have a new CRD, whose uid the ledger must get.
                    if matches!(&event, CacheEvent::Resource { resource, .. } if self.policies.has_resource(resource)) {
                        read_at = Some(Instant::now());
                    }
                    self.on_event(&event)
                }
                Some(Handover { stored, recovered, live, done }) = handovers.recv() => {
                    let _ = done.send(self.take_over(stored, recovered, &live));
                    false
                }
                () = sleep_until(next_read.unwrap_or(not_before).max(not_before)), if next_read.is_some() => {
                    reads.spawn(LivePolicies::read(self.installation.clone(), self.policies.kinds().cloned().collect()));
                    read_at = None;
                    false
                }
                Some(live) = reads.join_next() => {
                    let has_changed = self.conclude(live.context("a read of the policies died")?);
                    failures = if has_changed.is_some() { 0 } else { failures.saturating_add(1) };
                    not_before = Instant::now() + backoff(failures, LONGEST_RETRY);
                    read_at = read_at.or(has_changed.is_none().then_some(not_before));
                    has_changed == Some(true)
                }
                Ok(()) = stored.changed() => self.policy_sets.borrow().awaits_ledger,
                Ok(()) = self.tokens.changed() => true,
                _ = prune.tick() => self.prune(),
            };
            if has_changed {
                let previous = self.policy_sets.borrow().clone();
                self.publish_after(&previous);
            }
        }
    }

    /// Replaces this replica's ledger with the stored one. For a deleted policy only the stored entry counts, because
    /// this replica may have missed the policy's last edit.
    fn resume(&mut self, StoredLedger { ledger, crd_uids, .. }: StoredLedger) {
        self.app.stored_ledger.send_replace(ledger.clone());
        let own = std::mem::replace(&mut self.ledger, ledger);
        for (id, entry) in own.0.into_iter().filter(|(id, _)| self.policies.get(id).is_some()) {
            self.ledger.try_add(&id, entry);
        }
        self.grace.resume(&self.policies, &self.ledger, crd_uids);
    }

    fn take_over(&mut self, stored: StoredLedger, recovered: Ledger, live: &LivePolicies) -> bool {
        let is_current = self.is_current(live);
        if is_current {
            self.resume(stored);
            recovered.0.into_iter().for_each(|(id, entry)| _ = self.ledger.try_add(&id, entry));
            self.grace.conclude(live, &self.policies, &mut self.ledger);
            self.publish_after(&PolicySet::default());
        }
        is_current
    }

    /// Ends the grace periods that are over, and says whether anything has changed. Returns `None` if the cached
    /// policies could not be confirmed.
    fn conclude(&mut self, live: Result<LivePolicies, Error>) -> Option<bool> {
        let live = live.inspect_err(|error| {
            self.app.inputs.metrics.count_error(Source::Ledger);
            warn!(error = error.to_string(), "cannot list the policies, so withdrawals wait");
        });
        let live = live.ok().filter(|live| self.is_current(live))?;
        Some(self.grace.conclude(&live, &self.policies, &mut self.ledger))
    }

    /// Whether the cached policies are the live ones. A cache that differs is told so.
    fn is_current(&self, live: &LivePolicies) -> bool {
        let differing = live.differing(&self.policies);
        differing.iter().for_each(|resource| self.app.inputs.caches.report_behind(resource));
        differing.is_empty()
    }

    /// Returns true if the policies have changed. Each version is taken in turn, so that a change to `Keep` counts
    /// even if the deletion follows at once.
    fn on_event(&mut self, event: &CacheEvent) -> bool {
        let CacheEvent::Object { id: object, previous, current, listed, .. } = event else { return false };
        let Some(id) = self.policies.id_of(object) else { return false };
        let before = self.policies.get(&id).cloned();
        // After etcd has been restored, a generation's number can come back with another spec.
        let spec = |version: &Option<Arc<Object>>| version.as_ref().map(|it| it.spec_and_status::<Value, Value>().0);
        if *listed && current.is_some() && spec(previous) != spec(current) {
            self.policies.put(&id, None);
        }
        let has_changed = self.policies.update(object, current.as_deref(), &self.namespaces);
        if self.ledger.0.contains_key(&id)
            && before.as_ref().map(Arc::as_ptr) != self.policies.get(&id).map(Arc::as_ptr)
        {
            self.grace.begin(&id);
        }
        has_changed
    }

    /// Drops from the ledger what no policy names and no object has. It returns true if the ledger has changed.
    fn prune(&mut self) -> bool {
        let (inputs, (policy_set, version)) = (&self.app.inputs, self.app.inputs.current());
        let is_clean = |id: &PolicyId| {
            let has_none =
                |all: &[&Findings]| all.iter().all(|findings| findings.count(id, Category::NoLongerNamed) == 0);
            !self.grace.covers(id) && inputs.has_synced() && inputs.with_findings(version, has_none) == Some(true)
        };
        self.pruner.prune(&mut self.ledger, &policy_set.policies, &inputs.caches, is_clean)
    }

    /// Publishes the next policy set. A policy comes into force only once the stored ledger covers it, because
    /// otherwise it could set what nobody may withdraw. What is in force in `previous` has passed that test.
    fn publish_after(&mut self, previous: &PolicySet) {
        let withdrawn = self.grace.update(&self.policies, &mut self.ledger);
        let (mut policies, mut waiting) = (self.policies.clone(), Vec::new());
        for policy in self.policies.iter().filter(|policy| policy.meta.is_active()) {
            let (id, old) = (&policy.meta.id, previous.policies.get(&policy.meta.id));
            let names = || LedgerEntry::of(&policy.meta);
            if old.is_some_and(|old| Arc::ptr_eq(old, policy)) || self.app.stored_ledger.borrow().covers(id, &names()) {
                continue;
            }
            let stand_in = if self.ledger.try_add(id, names()) {
                waiting.push(&policy.meta);
                // The write takes a moment, in which the webhook goes on with the version before the edit.
                old.filter(|_| self.grace.covers(id))
                    .cloned()
                    .or_else(|| self.with_state(policy, State::AwaitsLedger, old))
            } else {
                self.with_state(policy, State::Invalid(Invalid::new("spec", LEDGER_IS_FULL)), old)
            };
            policies.put(id, stand_in);
        }
        let revision = self.policy_sets.borrow().revision + 1;
        let mut policy_set = PolicySet::new(revision, policies, self.ledger.clone(), &withdrawn);
        waiting.iter().for_each(|policy| policy_set.ledger.add_policy(policy));
        let is_in_grace = |id| self.grace.covers(id) && policy_set.policies.meta(id).is_some_and(|it| it.is_active());
        let in_grace = Vec::from_iter(self.policies.metas().map(|it| &it.id).filter(|id| is_in_grace(*id)));
        policy_set.retentions.retain(|id, _| !in_grace.contains(&id));
        (policy_set.awaits_ledger, policy_set.crd_uids) = (!waiting.is_empty(), self.grace.crd_uids.clone());
        policy_set.cluster_uid = Some(self.cluster_uid.clone());
        policy_set.installed_at = Some(self.installed_at);
        policy_set.signing_key = Some(self.tokens.borrow().signing_key.clone());
        policy_set.watches.needs.extend(&self.needs);
        self.ledger = policy_set.ledger.clone();
        // A write that was admitted under the last set may still land, so the wait before pruning starts over.
        self.pruner = Pruner::default();
        self.app.inputs.caches.require(&policy_set.watches.needs);
        self.policy_sets.send_replace(Arc::new(policy_set));
    }

    /// Returns the policy in another state. That is `old` if it can be, so that nothing is reconciled again.
    fn with_state(&self, Policy { meta, .. }: &Policy, state: State, old: Option<&Arc<Policy>>) -> Option<Arc<Policy>> {
        let is_same = |old: &&Arc<Policy>| {
            (&old.meta.uid, old.meta.generation, &old.meta.state) == (&meta.uid, meta.generation, &state)
        };
        if let Some(old) = old.filter(is_same) {
            return Some(old.clone());
        }
        let kind = self.policies.kind_of(&meta.id)?;
        let object = self.app.inputs.caches.get(&ObjectId::new(kind.resource.clone(), "", meta.id.name()))?;
        let mut policy = kind.compile(&object, &self.namespaces);
        policy.meta.state = state;
        Some(Arc::new(policy))
    }
}
