//! Follows the cached policies and the ledger, and publishes a new [`PolicySet`] whenever they change.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::bail;
use tokio::sync::{mpsc, oneshot, watch};

use super::sync_statuses::SyncStatuses;
use crate::{
    controller::Inputs,
    k8s::{CacheEvent, Caches, Health, Installation, Needs, Subscription, rbac_rule},
    ledger::{DeletedPolicies, Ledger, Pruner},
    policy::{Category, Findings, Policies, PolicyId},
    policy_set::PolicySet,
};

const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub async fn await_policies(caches: &Caches, policies: &Policies) -> anyhow::Result<()> {
    let mut epoch = caches.epoch();
    for resource in policies.resources() {
        loop {
            match caches.health(resource) {
                Health::Synced => break,
                Health::Syncing => epoch.changed().await?,
                Health::Absent | Health::Unsupported => {
                    bail!("the cluster has no CRD {resource}; run: trimtab crds | kubectl apply --server-side -f -")
                }
                Health::Forbidden => {
                    bail!(
                        "may not read {resource}; add to Trimtab's ClusterRole: {}",
                        rbac_rule(resource, &BTreeSet::new())
                    )
                }
                Health::Failing(cause) => bail!("cannot list {resource}: {cause}"),
            }
        }
    }
    Ok(())
}

/// The stored ledger, for a replica that is about to lead.
pub struct LedgerHandover {
    pub stored: Ledger,
    /// Sent once a rulebook with it is out.
    pub done: oneshot::Sender<()>,
}

/// What each policy set is made from.
pub struct PolicySetParts {
    pub namespace: String,
    pub policies: Policies,
    /// These are cached whatever the policies say.
    pub needs: Needs,
    pub ledger: Ledger,
    pub cluster_uid: Arc<str>,
}

pub struct PolicyTracker {
    parts: PolicySetParts,
    inputs: Inputs,
    policy_sets: watch::Sender<Arc<PolicySet>>,
    events: Subscription,
    deleted: DeletedPolicies,
    pruner: Pruner,
}

impl PolicyTracker {
    /// Publishes the first policy set.
    pub fn new(
        parts: PolicySetParts,
        installation: Installation,
        inputs: Inputs,
        policy_sets: watch::Sender<Arc<PolicySet>>,
        events: Subscription,
    ) -> Self {
        let deleted = DeletedPolicies::new(installation, &inputs.caches);
        let mut tracker = Self { parts, inputs, policy_sets, events, deleted, pruner: Pruner::default() };
        // All policies go into the first set, because one that is yet to be read must not look deleted.
        while let Some(event) = tracker.events.try_next() {
            tracker.on_event(&event);
        }
        tracker.publish();
        tracker
    }

    pub async fn run(
        mut self,
        mut handovers: mpsc::Receiver<LedgerHandover>,
        sync_statuses: Arc<SyncStatuses>,
    ) -> anyhow::Result<Infallible> {
        let mut prune = tokio::time::interval(PRUNE_EVERY);
        loop {
            sync_statuses.policy_events.send_replace(self.deleted.are_all_decided().then_some(self.events.seen));
            let has_changed = tokio::select! {
                Some(event) = self.events.next() => self.on_event(&event),
                Some(LedgerHandover { stored, done }) = handovers.recv() => {
                    self.take_over(stored);
                    let _ = done.send(());
                    false
                }
                checked = self.deleted.next_check() => self.deleted.conclude(checked?, &mut self.parts.ledger),
                _ = prune.tick() => self.prune(),
            };
            if has_changed {
                self.publish();
            }
        }
    }

    /// For a deleted policy the stored ledger is right, because this replica may have missed its last edit.
    fn take_over(&mut self, stored: Ledger) {
        let PolicySetParts { policies, ledger, .. } = &mut self.parts;
        for (id, entry) in std::mem::replace(ledger, stored).0.into_iter().filter(|(id, _)| policies.get(id).is_some())
        {
            ledger.0.entry(id).or_default().merge(entry);
        }
        self.deleted.forget_all();
        self.publish();
    }

    /// Returns true if a policy's spec is new, changed or gone. Each version is taken in turn, so that a change
    /// to `Keep` counts even if the deletion follows at once.
    fn on_event(&mut self, event: &CacheEvent) -> bool {
        let CacheEvent::Object { id, current, .. } = event else { return false };
        self.parts.policies.update(id, current.as_deref(), &self.parts.namespace)
    }

    fn prune(&mut self) -> bool {
        let (PolicySetParts { policies, ledger, .. }, inputs) = (&mut self.parts, &self.inputs);
        let is_clean = |id: &PolicyId| {
            let has_none = |all: &[&Findings]| all.iter().all(|findings| findings.count(id, Category::Leftover) == 0);
            inputs.with_findings(inputs.current().1, has_none) == Some(true) && inputs.is_warm()
        };
        self.pruner.prune(ledger, policies, &self.deleted, &inputs.caches, is_clean)
    }

    fn publish(&mut self) {
        let PolicySetParts { policies, needs, ledger, cluster_uid, .. } = &mut self.parts;
        let revision = self.policy_sets.borrow().revision + 1;
        self.deleted.update(policies, ledger, revision);
        let mut policy_set = PolicySet::new(revision, policies.clone(), ledger.clone(), &self.deleted.to_withdraw());
        policy_set.cluster_uid = Some(cluster_uid.clone());
        policy_set.watches.needs.extend(needs);
        // A write that was admitted under the last set may still land, so the wait before pruning starts over.
        (*ledger, self.pruner) = (policy_set.ledger.clone(), Pruner::default());
        self.inputs.caches.require(&policy_set.watches.needs);
        self.policy_sets.send_replace(Arc::new(policy_set));
    }
}
