//! Stores the ledger of the current policy set in its ConfigMap, and tells the tracker what is stored.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::state::AppState;
use crate::{
    controller::{Reconciled, Singleton},
    k8s::{Error, watch_one, writer},
    ledger::{NAME, StoredLedger},
    metrics::Source,
    policy_set::PolicySet,
};

/// After this many writes in a row have failed, the statuses show it whatever the cause, since policies wait for it.
const FAILURES_TO_REPORT: u32 = 5;

/// Follows the stored ledger on every replica, so that none admits what the leader has yet to store.
pub async fn follow(app: Arc<AppState>) -> anyhow::Result<Infallible> {
    let mut versions = watch_one(LedgerConfigMap::new(&app).api(), NAME);
    while let Some(version) = versions.next().await {
        match version {
            Ok(config_map) => {
                app.stored_ledger
                    .send_replace(StoredLedger::parse(&config_map.unwrap_or_default()).unwrap_or_default().ledger);
            }
            Err(_) => app.inputs.metrics.count_error(Source::Ledger),
        }
    }
    anyhow::bail!("the watch of the ledger ended")
}

pub struct LedgerConfigMap<'a> {
    app: &'a AppState,
    failures: u32,
}

impl<'a> LedgerConfigMap<'a> {
    pub fn new(app: &'a AppState) -> Self {
        Self { app, failures: 0 }
    }

    async fn store(&mut self, config_map: &ConfigMap) -> Result<(), Error> {
        let written = writer::store(&self.api(), config_map).await;
        self.failures = if written.is_ok() { 0 } else { self.failures.saturating_add(1) };
        match written {
            Err(Error::Unavailable(cause)) if self.failures >= FAILURES_TO_REPORT => Err(Error::Refused(cause)),
            written => written.map(drop),
        }
    }
}

impl Singleton for LedgerConfigMap<'_> {
    type Object = ConfigMap;
    const SOURCE: Source = Source::Ledger;

    fn name(&self) -> (&'static str, &'static str) {
        ("ConfigMap", NAME)
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.app.client.clone(), &self.app.namespace)
    }

    async fn reconcile(&mut self, live: Option<&ConfigMap>, policy_set: &PolicySet) -> Result<Reconciled, Error> {
        let wanted =
            StoredLedger { ledger: policy_set.ledger.clone(), crd_uids: policy_set.crd_uids.clone(), created: None };
        let reconciled = match wanted.into_config_map(live) {
            Some(config_map) => self.store(&config_map).await.map(|()| Reconciled::Written)?,
            // The statuses wait for the next policy set, in which the policies that waited are in force.
            None if policy_set.awaits_ledger => Reconciled::Later(Duration::from_secs(1)),
            None => Reconciled::InSync,
        };
        self.app.stored_ledger.send_replace(policy_set.ledger.clone());
        Ok(reconciled)
    }
}
