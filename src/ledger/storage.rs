//! The ledger's ConfigMap: what is under each of its keys, and how it is read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::entries::Ledger;
use crate::{
    k8s::timed,
    policy::{PolicyId, api::DeletionPolicy},
};

pub const NAME: &str = "trimtab-ledger";
const ENTRIES: &str = "ledger.json";
/// What the format of the entries has no place for is under this key, which earlier releases leave as it is.
const DETAILS: &str = "details.json";
/// Entries that cannot be parsed are moved to this key, so that they are not lost.
const UNREADABLE: &str = "unreadable.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    /// These policies have `deletionPolicy: Restore`. Their entries say `Withdraw`.
    restore: BTreeSet<PolicyId>,
}

/// Reads the stored ledger. One that is missing or cannot be parsed counts as empty.
pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Ledger> {
    let stored = timed(Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(NAME)).await;
    let stored = stored.with_context(|| format!("cannot read the ledger, ConfigMap {namespace}/{NAME}"))?;
    Ok(parse(&stored.unwrap_or_default()).unwrap_or_else(|cause| {
        warn!(
            cause,
            "cannot read the ledger, so keys that no policy names any more will stay; it moves to {UNREADABLE}"
        );
        Ledger::default()
    }))
}

pub fn parse(config_map: &ConfigMap) -> Result<Ledger, String> {
    let text = |key| config_map.data.as_ref()?.get(key);
    let mut ledger = text(ENTRIES).map_or(Ok(Ledger::default()), |text| Ledger::parse(text))?;
    let details: Details = text(DETAILS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    for (id, entry) in &mut ledger.0 {
        if entry.deletion_policy.withdraws() && details.restore.contains(id) {
            entry.deletion_policy = DeletionPolicy::Restore;
        }
    }
    Ok(ledger)
}

/// Returns the ConfigMap with this ledger in it, or `None` if it has that already.
pub fn updated(live: Option<&ConfigMap>, ledger: &Ledger) -> Option<ConfigMap> {
    let mut config_map = live.cloned().unwrap_or_default();
    let (mut ledger, mut details) = (ledger.clone(), Details::default());
    for (id, entry) in ledger.0.iter_mut().filter(|(_, entry)| entry.deletion_policy == DeletionPolicy::Restore) {
        details.restore.insert(id.clone());
        entry.deletion_policy = DeletionPolicy::Withdraw;
    }
    let data: &mut BTreeMap<_, _> = config_map.data.get_or_insert_default();
    match data.insert(ENTRIES.into(), ledger.to_text()) {
        None if ledger.0.is_empty() => return None,
        Some(old) if Ledger::parse(&old).is_err() => drop(data.insert(UNREADABLE.into(), old)),
        _ => {}
    }
    data.insert(DETAILS.into(), serde_json::to_string(&details).unwrap_or_default());
    config_map.metadata.name = Some(NAME.into());
    Some(config_map).filter(|new| Some(new) != live)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(deletion_policy: &str) -> Ledger {
        let entry = format!(r#"{{"resources":["pods"],"deletionPolicy":"{deletion_policy}"}}"#);
        Ledger::parse(&format!(r#"{{"v":1,"policies":{{"MetadataPolicy/p":{entry}}}}}"#)).unwrap()
    }

    #[test]
    fn restore_is_stored_as_withdraw_and_holds_only_while_the_entry_says_that() {
        let mut stored = updated(None, &ledger("Restore")).unwrap();
        assert_eq!(stored.data.as_ref().unwrap()[ENTRIES], ledger("Withdraw").to_text());
        assert_eq!(parse(&stored), Ok(ledger("Restore")));
        assert_eq!(updated(Some(&stored), &ledger("Restore")), None);
        assert_eq!(parse(&updated(Some(&stored), &ledger("Withdraw")).unwrap()), Ok(ledger("Withdraw")));

        stored.data.as_mut().unwrap().insert(ENTRIES.into(), ledger("Keep").to_text());
        assert_eq!(parse(&stored), Ok(ledger("Keep")));
    }
}
