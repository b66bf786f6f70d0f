//! Finds out which writes RBAC denies Trimtab, and when it no longer does.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, Client, api::PostParams};

use super::{caches::Caches, needs::Verb};
use crate::k8s::{Error, ResourceName, timed};

/// Short, because someone who has just added the rule is watching the policy.
const RECHECK: Duration = Duration::from_secs(5);

/// Reviews access when asked to, and again for as long as something is denied.
pub(super) async fn review(caches: Arc<Caches>, client: Client, resource: ResourceName) -> Infallible {
    let asked = caches.edit(&resource, |store| store.access_review_requests.clone());
    loop {
        asked.notified().await;
        loop {
            let mut denied = BTreeSet::new();
            for verb in caches.need(&resource).unwrap_or_default().writes {
                // A review that fails proves nothing; a write that is denied asks for another.
                if let Ok(false) = is_allowed(&client, &resource, verb).await {
                    denied.insert(verb);
                }
            }
            let all_allowed = denied.is_empty();
            caches.update(&resource, |store| {
                store.awaits_access_review = false;
                std::mem::replace(&mut store.denied, denied) != store.denied
            });
            // Statuses wait for the answer. Controllers do not, so an answer that changes nothing wakes the
            // readers of the epoch without announcing an event.
            caches.epoch.send_modify(|_| {});
            if all_allowed {
                break;
            }
            let _ = tokio::time::timeout(RECHECK, asked.notified()).await;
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
