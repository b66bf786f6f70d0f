//! Names the ledger's ConfigMap, and reads it for `run` and `plan`.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tracing::warn;

use super::entries::Ledger;
use crate::k8s::timed;

pub const NAME: &str = "trimtab-ledger";
pub const KEY: &str = "ledger.json";
/// A ledger that cannot be parsed is moved to this key of the ConfigMap, so that it is not lost.
pub const UNREADABLE: &str = "unreadable.json";

/// Reads the stored ledger. One that is missing or cannot be parsed counts as empty.
pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Ledger> {
    let stored = timed(Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(NAME)).await;
    let stored = stored.with_context(|| format!("cannot read the ledger, ConfigMap {namespace}/{NAME}"))?;
    let Some(text) = stored.and_then(|stored| stored.data?.remove(KEY)) else {
        return Ok(Ledger::default());
    };
    Ok(Ledger::parse(&text).unwrap_or_else(|cause| {
        warn!(
            cause,
            "cannot read the ledger, so keys that no policy names any more will stay; it moves to {UNREADABLE}"
        );
        Ledger::default()
    }))
}
