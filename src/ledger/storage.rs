//! Where the ledger is stored, for `run` and `plan` to read.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tracing::warn;

use super::entries::Ledger;
use crate::k8s::timed;

pub const NAME: &str = "trimtab-ledger";
pub const KEY: &str = "ledger.json";
/// Where a ledger that cannot be read is moved, rather than overwritten.
pub const UNREADABLE: &str = "unreadable.json";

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
