//! The ledger's ConfigMap: what is under each of its keys, and how it is read.

use std::collections::BTreeSet;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{entries::Ledger, live::CrdUids};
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
/// The API server refuses a ConfigMap whose values take more than this.
const CONFIG_MAP_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredLedger {
    pub ledger: Ledger,
    pub crd_uids: CrdUids,
    /// The API server sets this when the ConfigMap is created.
    pub created: Option<Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    /// These policies have `deletionPolicy: Restore`. Their entries say `Withdraw`.
    restore: BTreeSet<PolicyId>,
    crd_uids: CrdUids,
    /// The ConfigMap's own uid. One that is restored from a backup gets another.
    uid: Option<String>,
}

impl StoredLedger {
    /// Reads the stored ledger. One that is missing or cannot be parsed counts as empty.
    pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let stored = timed(Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(NAME)).await;
        let stored = stored.with_context(|| format!("cannot read the ledger, ConfigMap {namespace}/{NAME}"))?;
        Ok(Self::parse(&stored.unwrap_or_default()).unwrap_or_else(|cause| {
            warn!(
                cause,
                "cannot read the ledger, so keys that no policy names any more will stay; it moves to {UNREADABLE}"
            );
            Self::default()
        }))
    }

    /// In a ledger that was restored from a backup every entry says `Keep`, because a policy that is missing may be
    /// yet to be restored. A policy that exists puts its own `deletionPolicy` back.
    pub fn parse(config_map: &ConfigMap) -> Result<Self, String> {
        let text = |key| config_map.data.as_ref()?.get(key);
        let mut ledger = text(ENTRIES).map_or(Ok(Ledger::default()), |text| Ledger::parse(text))?;
        let details: Details = text(DETAILS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let is_a_copy = details.uid.is_some() && details.uid != config_map.metadata.uid;
        for (id, entry) in &mut ledger.0 {
            if is_a_copy {
                entry.deletion_policy = DeletionPolicy::Keep;
            } else if entry.deletion_policy.withdraws() && details.restore.contains(id) {
                entry.deletion_policy = DeletionPolicy::Restore;
            }
        }
        let created = config_map.metadata.creation_timestamp.as_ref().map(|it| it.0);
        Ok(Self { ledger, crd_uids: details.crd_uids, created })
    }

    /// Returns the ConfigMap with this ledger in it, or `None` if it has that already.
    pub fn into_config_map(self, live: Option<&ConfigMap>) -> Option<ConfigMap> {
        let (Self { mut ledger, crd_uids, .. }, mut config_map) = (self, live.cloned().unwrap_or_default());
        let mut details = Details { restore: BTreeSet::new(), crd_uids, uid: config_map.metadata.uid.clone() };
        for (id, entry) in ledger.0.iter_mut().filter(|(_, entry)| entry.deletion_policy == DeletionPolicy::Restore) {
            details.restore.insert(id.clone());
            entry.deletion_policy = DeletionPolicy::Withdraw;
        }
        let data = config_map.data.get_or_insert_default();
        match data.insert(ENTRIES.into(), ledger.to_text()) {
            None if ledger.0.is_empty() => return None,
            Some(old) if Ledger::parse(&old).is_err() => drop(data.insert(UNREADABLE.into(), old)),
            _ => {}
        }
        data.insert(DETAILS.into(), serde_json::to_string(&details).unwrap_or_default());
        if data.values().map(String::len).sum::<usize>() > CONFIG_MAP_BYTES {
            data.remove(UNREADABLE);
        }
        config_map.metadata.name = Some(NAME.into());
        Some(config_map).filter(|new| Some(new) != live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(deletion_policy: &str) -> StoredLedger {
        let entry = format!(r#"{{"resources":["pods"],"deletionPolicy":"{deletion_policy}"}}"#);
        let ledger = Ledger::parse(&format!(r#"{{"v":1,"policies":{{"MetadataPolicy/p":{entry}}}}}"#)).unwrap();
        StoredLedger { ledger, crd_uids: [("metadatapolicies.trimtab.dev".into(), "crd".into())].into(), created: None }
    }

    fn with_entries(mut config_map: ConfigMap, text: String) -> ConfigMap {
        config_map.data.get_or_insert_default().insert(ENTRIES.into(), text);
        config_map
    }

    #[test]
    fn restore_is_stored_as_withdraw_and_holds_only_while_the_entry_says_that() {
        let written = stored("Restore").into_config_map(None).unwrap();
        assert_eq!(written.data.as_ref().unwrap()[ENTRIES], stored("Withdraw").ledger.to_text());
        assert_eq!(StoredLedger::parse(&written), Ok(stored("Restore")));
        assert_eq!(stored("Restore").into_config_map(Some(&written)), None);

        let edited = stored("Withdraw").into_config_map(Some(&written)).unwrap();
        assert_eq!(StoredLedger::parse(&edited), Ok(stored("Withdraw")));
        assert_eq!(StoredLedger::parse(&with_entries(written, stored("Keep").ledger.to_text())), Ok(stored("Keep")));
    }

    #[test]
    fn a_copy_of_the_config_map_withdraws_nothing() {
        let mut live = ConfigMap::default();
        live.metadata.uid = Some("first".into());
        let mut written = stored("Restore").into_config_map(Some(&live)).unwrap();
        assert_eq!(StoredLedger::parse(&written), Ok(stored("Restore")));
        written.metadata.uid = Some("second".into());
        assert_eq!(StoredLedger::parse(&written), Ok(stored("Keep")));
    }

    #[test]
    fn unreadable_entries_are_kept_only_if_they_fit() {
        for (bytes, is_kept) in [(CONFIG_MAP_BYTES / 2, true), (CONFIG_MAP_BYTES - 10, false)] {
            let live = with_entries(ConfigMap::default(), "x".repeat(bytes));
            let written = stored("Keep").into_config_map(Some(&live)).unwrap();
            assert_eq!(written.data.unwrap().contains_key(UNREADABLE), is_kept);
        }
    }
}
