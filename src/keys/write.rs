//! Sends one repair of an object's keys, and finds out which values the API server refuses.

use std::{collections::BTreeMap, sync::Arc};

use kube::Client;

use super::guard::{Hold, Holds};
use crate::{
    controller::{Expectation, WriteResult},
    k8s::{Digest, Edits, Error, Evidence, Key, Object, patch, writer},
    policy::{Finding, PolicyId, log_changes},
};

/// One patch of an object's keys.
pub struct Write {
    pub object: Arc<Object>,
    /// If there are no edits, the write only removes an earlier repair's entry from `managedFields`.
    pub edits: Edits,
    /// The policy behind each edit.
    pub authors: BTreeMap<Key, PolicyId>,
    /// These pending findings are logged once the patch has been made.
    pub reasons: Vec<Finding>,
    /// The API server must confirm this first. It is empty unless the patch removes a key or changes a taint.
    pub evidence: Evidence,
}

pub enum KeyOutcome {
    Written(Write),
    /// The API server refused the patch of this object. The holds are for the keys that it also refuses alone.
    Refused(Arc<Object>, Holds),
}

impl Write {
    /// Sends the patch, and then a second one that removes the first one's entry from `managedFields`.
    pub async fn perform(self, client: Client) -> WriteResult<KeyOutcome> {
        let params = writer::repair_params();
        let mut latest = self.object.clone();
        let mut outcome = None;
        if !self.edits.is_empty() {
            match writer::patch(&client, &latest, patch::guarded(&latest, &self.edits), &params).await {
                Ok(patched) => latest = Arc::new(patched),
                Err(error) => {
                    if matches!(error, Error::Refused(_)) {
                        outcome = Some(KeyOutcome::Refused(latest.clone(), self.find_refused(&client).await));
                    }
                    let expectation = Some(Expectation::Replaced(latest.id.clone(), Some(latest)));
                    return WriteResult { result: Err(error), expectation, outcome };
                }
            }
            log_changes("changed", &latest.id, &self.reasons);
            outcome = Some(KeyOutcome::Written(self));
        }
        let released = match patch::drop_repair_entry(&latest) {
            Some(release) => writer::patch(&client, &latest, release, &params).await.map(|it| it.resource_version),
            None => Ok(latest.resource_version.clone()),
        };
        let expectation = match (&released, &outcome) {
            (Ok(version), _) => Expectation::Version(latest.id.resource.clone(), version.to_string()),
            (Err(_), Some(_)) => Expectation::Version(latest.id.resource.clone(), latest.resource_version.to_string()),
            (Err(_), None) => Expectation::Replaced(latest.id.clone(), Some(latest)),
        };
        WriteResult { result: released.map(drop), expectation: Some(expectation), outcome }
    }

    /// Tries each key alone in a dry run, so that one refused value does not block the other keys.
    async fn find_refused(&self, client: &Client) -> Holds {
        let dry_run = writer::repair_params().dry_run();
        let mut holds = Holds::new();
        for (key, value) in self.edits.iter().filter(|(key, _)| self.authors.contains_key(key)) {
            let alone = patch::guarded(&self.object, &Edits::from([(key.clone(), value.clone())]));
            if let Err(Error::Refused(cause)) = writer::patch(client, &self.object, alone, &dry_run).await {
                holds.insert(key.clone(), Hold::Refused { value: value.as_deref().map(Digest::of), cause });
            }
        }
        holds
    }
}
