//! Finds out which writes RBAC denies Trimtab, and notices when they become allowed.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use kube::Client;

use super::caches::Caches;
use crate::k8s::{
    ObjectId, ResourceName,
    client::access::{attributes, is_allowed},
};

/// The time between reviews while a write is denied. It is short, because whoever adds the missing rule is waiting for
/// the policy to become ready.
const RECHECK: Duration = Duration::from_secs(5);

/// Sends SelfSubjectAccessReviews on request, and repeats them for as long as some write is denied.
pub(super) async fn review(caches: Arc<Caches>, client: Client, resource: ResourceName) -> Infallible {
    let requests = caches.edit(&resource, |store| store.access_review_requests.clone());
    let every_object = ObjectId::new(resource.clone(), "", "");
    loop {
        requests.notified().await;
        loop {
            let mut denied = BTreeSet::new();
            for verb in caches.need(&resource).unwrap_or_default().writes {
                // A review that fails proves nothing, so the last answer stands. If a write is then denied, its
                // reconciler requests another review.
                let answer = is_allowed(&client, attributes(verb.as_str(), &every_object)).await;
                if answer.map_or_else(|_| caches.is_denied(&resource, verb), |is_allowed| !is_allowed) {
                    denied.insert(verb);
                }
            }
            let all_allowed = denied.is_empty();
            caches.update(&resource, |store| {
                store.awaits_access_review = false;
                std::mem::replace(&mut store.denied, denied) != store.denied
            });
            // The status writer waits for this answer, but controllers do not. So an answer that changes nothing wakes
            // those who watch the epoch, and sends no event.
            caches.epoch.send_modify(|_| {});
            if all_allowed {
                break;
            }
            let _ = tokio::time::timeout(RECHECK, requests.notified()).await;
        }
    }
}
