//! Keeps the ledger's ConfigMap current.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::{
    leader::Leader,
    singleton::{Mended, Singleton},
};
use crate::{
    cluster::{Error, Source},
    policy::ledger::Ledger,
    rulebook::{
        Rulebook,
        stored_ledger::{KEY, NAME, UNREADABLE},
    },
};

pub struct LedgerConfigMap<'a>(pub &'a Leader);

impl Singleton for LedgerConfigMap<'_> {
    type Object = ConfigMap;
    const KIND: &'static str = "ConfigMap";
    const NAME: &'static str = NAME;
    const SOURCE: Source = Source::Ledger;

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.0.client.clone(), &self.0.namespace)
    }

    async fn mend(&mut self, live: Option<&ConfigMap>, rulebook: &Rulebook) -> Result<Mended, Error> {
        let mut config_map = live.cloned().unwrap_or_default();
        let (data, text) = (config_map.data.get_or_insert_default(), rulebook.ledger.to_text());
        match data.insert(KEY.into(), text.clone()) {
            Some(old) if old == text => return Ok(Mended::AlreadyTrue),
            None if rulebook.ledger.0.is_empty() => return Ok(Mended::AlreadyTrue),
            Some(old) if Ledger::parse(&old).is_err() => drop(data.insert(UNREADABLE.into(), old)),
            _ => {}
        }
        config_map.metadata.name = Some(NAME.into());
        self.0.writer().store(&self.api(), &config_map).await?;
        Ok(Mended::Written)
    }
}
