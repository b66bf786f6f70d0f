//! Turns the cached policies and the ledger into rulebooks.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::bail;
use tokio::sync::{mpsc, oneshot, watch};

use super::{departures::Departures, inputs::Inputs, pruning::Pruner};
use crate::{
    cluster::{Caches, Change, Health, Installation, rbac_rule},
    placement::Setting,
    policy::{Seal, ledger::Ledger},
    rulebook::{POLICY_RESOURCES, Policies, Rulebook},
};

const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub async fn await_policies(caches: &Caches) -> anyhow::Result<()> {
    let mut epoch = caches.epoch();
    for resource in POLICY_RESOURCES.clone() {
        loop {
            match caches.health(&resource) {
                Health::Synced => break,
                Health::Syncing => epoch.changed().await?,
                Health::Absent | Health::Unsupported => {
                    bail!("the cluster has no CRD {resource}; run: trimtab crds | kubectl apply --server-side -f -")
                }
                Health::Forbidden => {
                    bail!(
                        "may not read {resource}; add to Trimtab's ClusterRole: {}",
                        rbac_rule(&resource, &BTreeSet::new())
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

/// What the rulebooks are made from, besides the policies.
pub struct Basis {
    pub namespace: String,
    pub placement: Option<Setting>,
    pub ledger: Ledger,
    pub seal: Seal,
}

pub struct Publisher {
    namespace: String,
    seal: Seal,
    caches: Arc<Caches>,
    rulebooks: watch::Sender<Arc<Rulebook>>,
    changes: mpsc::UnboundedReceiver<Change>,
    policies: Policies,
    ledger: Ledger,
    departures: Departures,
    pruner: Pruner,
}

impl Publisher {
    /// Publishes the first rulebook.
    pub fn new(
        Basis { namespace, placement, ledger, seal }: Basis,
        installation: Installation,
        inputs: Inputs,
        rulebooks: watch::Sender<Arc<Rulebook>>,
        changes: mpsc::UnboundedReceiver<Change>,
    ) -> Self {
        let mut publisher = Self {
            namespace,
            seal,
            caches: inputs.caches.clone(),
            rulebooks,
            changes,
            policies: Policies { placement, ..Policies::default() },
            ledger,
            departures: Departures::new(installation, &inputs.caches),
            pruner: Pruner::new(inputs),
        };
        // All at once: a policy that is yet to be read must not look deleted.
        while let Ok(change) = publisher.changes.try_recv() {
            publisher.absorb(&change);
        }
        publisher.publish();
        publisher
    }

    pub async fn run(mut self, mut handovers: mpsc::Receiver<LedgerHandover>) -> anyhow::Result<Infallible> {
        let mut prune = tokio::time::interval(PRUNE_EVERY);
        loop {
            let has_changed = tokio::select! {
                Some(change) = self.changes.recv() => self.absorb(&change),
                Some(LedgerHandover { stored, done }) = handovers.recv() => {
                    self.take_over(stored);
                    let _ = done.send(());
                    false
                }
                checked = self.departures.next_check() => self.departures.conclude(checked?, &mut self.ledger),
                _ = prune.tick() => self.pruner.prune(&mut self.ledger, &self.policies, &self.departures),
            };
            if has_changed {
                self.publish();
            }
        }
    }

    /// On deleted policies the stored ledger is right: this replica may have missed their last edit.
    fn take_over(&mut self, stored: Ledger) {
        let own = std::mem::replace(&mut self.ledger, stored);
        for (id, entry) in own.0.into_iter().filter(|(id, _)| self.policies.head(id).is_some()) {
            self.ledger.0.entry(id).or_default().absorb(entry);
        }
        self.departures.forget_all();
        self.publish();
    }

    /// Says whether a policy's spec is new, changed or gone. Each version is taken in turn, so that
    /// `Keep` counts even if the deletion follows at once.
    fn absorb(&mut self, change: &Change) -> bool {
        let Change::Object { id, current, .. } = change else { return false };
        self.policies.absorb(id, current.as_deref(), &self.namespace)
    }

    fn publish(&mut self) {
        let revision = self.rulebooks.borrow().revision + 1;
        self.departures.update(&self.policies, &mut self.ledger, revision);
        let rulebook =
            Rulebook::new(revision, self.policies.clone(), self.ledger.clone(), &self.departures.withdrawn())
                .sealed(Some(self.seal.clone()));
        self.ledger = rulebook.ledger.clone();
        self.pruner.start_over();
        self.caches.require(&rulebook.coverage.needs);
        self.rulebooks.send_replace(Arc::new(rulebook));
    }
}
