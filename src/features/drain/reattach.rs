//! Undoes every surge in a cluster, for when no Trimtab will be there to do so.

use std::sync::Arc;

use anyhow::{Context, bail};
use kube::Client;

use super::{
    decide::{Action, undo},
    records::is_marked,
};
use crate::k8s::{Error, Listing, Object, ObjectId, Objects, ResourceName, Snapshot, writer};

/// A Pod can change between its list and its patch, so it is tried up to this many times.
const ROUNDS: usize = 10;

/// Calls `report` with each Pod that is reattached. A Pod that cannot be patched does not hold up the others.
pub async fn reattach_all(
    client: &Client,
    namespace: Option<&str>,
    mut report: impl FnMut(&ObjectId),
) -> anyhow::Result<()> {
    let mut failures = Vec::new();
    for round in 0..=ROUNDS {
        let objects = list(client, namespace).await?;
        let pods = objects.all(&ResourceName::PODS.into());
        if pods.is_empty() {
            return Ok(());
        } else if round == ROUNDS {
            break;
        }
        failures.clear();
        for pod in pods {
            let Some(step) = undo(&pod, &objects, String::new()) else {
                failures.push(format!("{}: its ReplicaSet is not known; delete the Pod", pod.id));
                continue;
            };
            match writer::patch(client, &pod, step.patch, &writer::own_params()).await {
                Ok(_) if step.action != Action::Forget => report(&pod.id),
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => failures.push(format!("{}: {error}", pod.id)),
            }
        }
    }
    if failures.is_empty() {
        bail!("Pods keep being detached; suspend the DrainPolicies first");
    }
    bail!("cannot reattach every Pod:\n{}", failures.join("\n"))
}

/// Lists the Pods that are detached or have one of a surge's annotations, and the ReplicaSets if there is such a Pod.
async fn list(client: &Client, namespace: Option<&str>) -> anyhow::Result<Snapshot> {
    let mut objects = Snapshot::default();
    for resource in [ResourceName::PODS, ResourceName::REPLICA_SETS] {
        let keep = |object: Object| {
            if resource != ResourceName::PODS || is_marked(&object) {
                objects.insert(Arc::new(object));
            }
        };
        let listing = Listing { namespace, ..Listing::of(resource, &[]) };
        listing.each(client, keep).await.with_context(|| format!("cannot list {resource}"))?;
        if objects.iter().next().is_none() {
            break;
        }
    }
    Ok(objects)
}
