//! Finds out which writes RBAC denies Trimtab, and notices when they become allowed.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, Client, api::PostParams};

use super::{caches::Caches, needs::Verb};
use crate::k8s::{Error, ResourceName, timed};

/// The time between reviews while a write is denied. It is short, because whoever adds the missing rule is waiting for
/// the policy to become ready.
const RECHECK: Duration = Duration::from_secs(5);

/// Sends SelfSubjectAccessReviews on request, and repeats them for as long as some write is denied.
pub(super) async fn review(caches: Arc<Caches>, client: Client, resource: ResourceName) -> Infallible {
    let requests = caches.edit(&resource, |store| store.access_review_requests.clone());
    loop {
        requests.notified().await;
        loop {
            let mut denied = BTreeSet::new();
            for verb in caches.need(&resource).unwrap_or_default().writes {
                // A review that fails proves nothing, so the verb counts as allowed. If a write is then denied, its
                // reconciler requests another review.
                if let Ok(false) = is_allowed(&client, &resource, verb).await {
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

async fn is_allowed(client: &Client, resource: &ResourceName, verb: Verb) -> Result<bool, Error> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(ResourceAttributes {
        group: Some(resource.group().into()),
        resource: Some(resource.plural().into()),
        verb: Some(verb.as_str().into()),
        ..Default::default()
    });
    let answer = timed(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
