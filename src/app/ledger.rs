//! Stores the ledger of the current policy set in its ConfigMap.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::state::AppState;
use crate::{
    controller::{Reconciled, Singleton},
    k8s::{Error, writer},
    ledger::storage::{self, NAME},
    metrics::Source,
    policy_set::PolicySet,
};

pub struct LedgerConfigMap<'a>(pub &'a AppState);

impl Singleton for LedgerConfigMap<'_> {
    type Object = ConfigMap;
    const SOURCE: Source = Source::Ledger;

    fn name(&self) -> (&'static str, &'static str) {
        ("ConfigMap", NAME)
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.0.client.clone(), &self.0.namespace)
    }

    async fn reconcile(&mut self, live: Option<&ConfigMap>, policy_set: &PolicySet) -> Result<Reconciled, Error> {
        let Some(config_map) = storage::updated(live, &policy_set.ledger) else { return Ok(Reconciled::InSync) };
        writer::store(&self.api(), &config_map).await?;
        Ok(Reconciled::Written)
    }
}
