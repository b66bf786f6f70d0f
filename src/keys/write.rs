//! Sends one repair of an object's keys, and finds out what stands in its way.

use std::{collections::BTreeMap, sync::Arc};

use kube::Client;

use super::{
    history::Obstacle,
    phase::{Hold, Holds},
};
use crate::{
    controller::{Expectation, WriteResult},
    k8s::{Digest, Edits, Error, EventType, Evidence, Key, NewEvent, Object, dry_run, events, patch, writer},
    policy::{Finding, PolicyId, api::RECORD, log_changes},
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
    /// These go into an Event on the object once the patch has been made.
    pub replacements: Vec<String>,
    pub relabellings: Vec<String>,
    /// The API server must confirm this first. It is empty unless the patch could do harm.
    pub evidence: Evidence,
    /// Whether the patch is made even if someone's webhook answers it by restarting Pods.
    pub may_restart_pods: bool,
    /// A digest of what the decision read besides the object.
    pub inputs: Digest,
    /// Whether the patch has edits that met an obstacle before.
    pub is_a_retry: bool,
}

pub struct KeyOutcome {
    pub write: Write,
    /// This is `None` if the patch has been made.
    pub obstacle: Option<Obstacle>,
}

impl Write {
    /// Sends the patch, and then a second one that removes the first one's entry from `managedFields`.
    pub async fn perform(self, client: Client) -> WriteResult<KeyOutcome> {
        let unchanged = || Some(Expectation::Replaced(self.object.id.clone(), Some(self.object.clone())));
        let latest = match self.patch(&client).await {
            Ok(Some(patched)) => patched,
            Ok(None) => {
                let outcome = Some(KeyOutcome { write: self, obstacle: Some(Obstacle::RestartsPods) });
                return WriteResult { result: Ok(()), expectation: None, outcome };
            }
            Err(error) => {
                let expectation = unchanged();
                let obstacle = if let Error::Refused(_) = error { self.find_refused(&client).await } else { None };
                let outcome = obstacle.map(|obstacle| KeyOutcome { write: self, obstacle: Some(obstacle) });
                return WriteResult { result: Err(error), expectation, outcome };
            }
        };
        log_changes("changed", &latest.id, &self.reasons);
        let released = match patch::drop_repair_entry(&latest) {
            Some(release) => writer::patch(&client, &latest, release, &writer::repair_params()).await.map(Arc::new),
            None => Ok(latest.clone()),
        };
        let events = [("Replaced", &self.replacements), ("LabelChanged", &self.relabellings)];
        for (reason, notes) in events.into_iter().filter(|(_, notes)| !notes.is_empty()) {
            let (reason, note) = (reason.into(), notes.join("; "));
            events::publish(&client, &self.object, &NewEvent { type_: EventType::Normal, reason, note }).await;
        }
        let expectation = match released.as_ref().ok().or((!self.edits.is_empty()).then_some(&latest)) {
            Some(it) => Some(Expectation::Version(it.id.resource.clone(), it.resource_version.to_string())),
            None => unchanged(),
        };
        WriteResult {
            result: released.map(drop),
            expectation,
            outcome: Some(KeyOutcome { write: self, obstacle: None }),
        }
    }

    /// Returns the patched object, or `None` if the patch was not made because it would restart Pods.
    async fn patch(&self, client: &Client) -> Result<Option<Arc<Object>>, Error> {
        let (object, operations) = (&self.object, patch::guarded(&self.object, &self.edits));
        if !self.may_restart_pods
            && dry_run::runs_pods(object)
            && dry_run::restarts_pods(client, object, operations.clone()).await?
        {
            Ok(None)
        } else if self.edits.is_empty() {
            Ok(Some(object.clone()))
        } else {
            Ok(Some(Arc::new(writer::patch(client, object, operations, &writer::repair_params()).await?)))
        }
    }

    /// Adds the edits one by one in dry runs, so that one refused value does not block the other keys. Returns `None`
    /// if they give no clear answer.
    async fn find_refused(&self, client: &Client) -> Option<Obstacle> {
        let refusal =
            async |edits: &Edits| match dry_run::patch(client, &self.object, patch::guarded(&self.object, edits)).await
            {
                Ok(()) => Some(None),
                Err(Error::Refused(cause)) => Some(Some(cause)),
                Err(_) => None,
            };
        let (mut accepted, mut holds) = (Edits::new(), Holds::new());
        if let Some(cause) = refusal(&accepted).await? {
            return Some(Obstacle::RefusedWrite { cause, key: None });
        }
        let (keys, own): (Vec<_>, Vec<_>) = self.edits.iter().partition(|(key, _)| self.authors.contains_key(key));
        for (key, value) in own.into_iter().chain(keys) {
            accepted.insert(key.clone(), value.clone());
            let Some(cause) = refusal(&accepted).await? else { continue };
            if !self.authors.contains_key(key) {
                let key = (*key.name == *RECORD && value.is_some()).then(|| key.clone());
                return Some(Obstacle::RefusedWrite { cause, key });
            }
            accepted.remove(key);
            holds.insert(key.clone(), Hold::Refused { value: value.as_deref().map(Digest::of), cause });
        }
        (!holds.is_empty()).then_some(Obstacle::RefusedKeys(holds))
    }
}
