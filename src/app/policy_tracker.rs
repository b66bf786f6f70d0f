//! Follows the cached policies and the ledger, and publishes a new [`PolicySet`] whenever they change.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use tokio::sync::{mpsc, oneshot, watch};

use super::{manager::Task, state::AppState};
use crate::{
    k8s::{CacheEvent, Caches, Health, Needs, Subscription, rbac_rule},
    ledger::{DeletedPolicies, Ledger, Pruner},
    policy::{Category, Findings, Policies, PolicyId},
    policy_set::PolicySet,
    webhook::Tokens,
};

const PRUNE_EVERY: Duration = Duration::from_secs(1);

/// Waits until every kind of policy is cached. If one cannot be, the error says what to do about it.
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
                    let rule = rbac_rule(resource, &BTreeSet::new());
                    bail!("may not read {resource}; add to Trimtab's ClusterRole: {rule}")
                }
                Health::Failing(cause) => bail!("cannot list {resource}: {cause}"),
            }
        }
    }
    Ok(())
}

/// Passes the stored ledger to the tracker when this replica is about to lead.
pub struct LedgerHandover {
    pub stored: Ledger,
    /// The tracker answers here once it has published a policy set with that ledger.
    pub done: oneshot::Sender<()>,
}

pub struct PolicyTracker {
    pub app: Arc<AppState>,
    pub policies: Policies,
    /// These resources are cached whatever the policies say.
    pub needs: Needs,
    pub ledger: Ledger,
    pub cluster_uid: Arc<str>,
    pub tokens: watch::Receiver<Tokens>,
    pub deleted: DeletedPolicies,
    pub pruner: Pruner,
    pub policy_sets: watch::Sender<Arc<PolicySet>>,
    /// This subscription must be older than the first list of policies.
    pub events: Subscription,
}

impl PolicyTracker {
    /// Publishes the first policy set at once, and returns the task that publishes the later ones.
    pub fn start(mut self, handovers: mpsc::Receiver<LedgerHandover>) -> Task {
        // All policies go into the first set, because one that is yet to be read must not look deleted.
        while let Some(event) = self.events.try_next() {
            self.on_event(&event);
        }
        self.publish();
        Box::pin(self.run(handovers))
    }

    async fn run(mut self, mut handovers: mpsc::Receiver<LedgerHandover>) -> anyhow::Result<Infallible> {
        let mut prune = tokio::time::interval(PRUNE_EVERY);
        loop {
            let event_count = self.deleted.are_all_decided().then_some(self.events.seen);
            self.app.sync_statuses.policy_events.send_replace(event_count);
            let has_changed = tokio::select! {
                Some(event) = self.events.next() => self.on_event(&event),
                Some(LedgerHandover { stored, done }) = handovers.recv() => {
                    self.take_over(stored);
                    let _ = done.send(());
                    false
                }
                Some(checked) = self.deleted.checks.join_next() => {
                    self.deleted.conclude(checked.context("a check died")?, &mut self.ledger)
                }
                Ok(()) = self.tokens.changed() => true,
                _ = prune.tick() => self.prune(),
            };
            if has_changed {
                self.publish();
            }
        }
    }

    /// Merges this replica's ledger into the stored one. For a deleted policy only the stored entry counts, because
    /// this replica may have missed the policy's last edit.
    fn take_over(&mut self, stored: Ledger) {
        let own = std::mem::replace(&mut self.ledger, stored);
        for (id, entry) in own.0.into_iter().filter(|(id, _)| self.policies.get(id).is_some()) {
            self.ledger.0.entry(id).or_default().merge(entry);
        }
        self.deleted.forget_all();
        self.publish();
    }

    /// Returns true if a policy's spec is new, changed or gone. Each version is taken in turn, so that a change
    /// to `Keep` counts even if the deletion follows at once.
    fn on_event(&mut self, event: &CacheEvent) -> bool {
        let CacheEvent::Object { id, current, .. } = event else { return false };
        self.policies.update(id, current.as_deref(), &self.app.namespace)
    }

    /// Drops from the ledger what no policy names and no object has. It returns true if the ledger has changed.
    fn prune(&mut self) -> bool {
        let inputs = &self.app.inputs;
        let is_clean = |id: &PolicyId| {
            let has_none = |all: &[&Findings]| all.iter().all(|findings| findings.count(id, Category::Leftover) == 0);
            inputs.with_findings(inputs.current().1, has_none) == Some(true) && inputs.has_synced()
        };
        self.pruner.prune(&mut self.ledger, &self.policies, &self.deleted, &inputs.caches, is_clean)
    }

    fn publish(&mut self) {
        let revision = self.policy_sets.borrow().revision + 1;
        self.deleted.update(&self.policies, &mut self.ledger, revision);
        let withdrawn = self.deleted.to_withdraw();
        let mut policy_set = PolicySet::new(revision, self.policies.clone(), self.ledger.clone(), &withdrawn);
        policy_set.cluster_uid = Some(self.cluster_uid.clone());
        policy_set.secret = Some(self.tokens.borrow().signing_key.clone());
        policy_set.watches.needs.extend(&self.needs);
        self.ledger = policy_set.ledger.clone();
        // A write that was admitted under the last set may still land, so the wait before pruning starts over.
        self.pruner = Pruner::default();
        self.app.inputs.caches.require(&policy_set.watches.needs);
        self.policy_sets.send_replace(Arc::new(policy_set));
    }
}
