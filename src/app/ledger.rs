//! Stores the ledger of the current policy set in its ConfigMap.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::state::AppState;
use crate::{
    controller::{Reconciled, Singleton},
    k8s::{Error, writer},
    ledger::{
        Ledger,
        storage::{KEY, NAME, UNREADABLE},
    },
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
        let mut config_map = live.cloned().unwrap_or_default();
        let (data, text) = (config_map.data.get_or_insert_default(), policy_set.ledger.to_text());
        match data.insert(KEY.into(), text.clone()) {
            Some(old) if old == text => return Ok(Reconciled::InSync),
            None if policy_set.ledger.0.is_empty() => return Ok(Reconciled::InSync),
            Some(old) if Ledger::parse(&old).is_err() => drop(data.insert(UNREADABLE.into(), old)),
            _ => {}
        }
        config_map.metadata.name = Some(NAME.into());
        writer::store(&self.api(), &config_map).await?;
        Ok(Reconciled::Written)
    }
}
