//! Sends the reconciler's writes to the API server.

use std::sync::Arc;

use json_patch::PatchOperation;
use kube::{Api, Client};
use tracing::info;

use super::decide::{NoBudget, Operation, Step};
use crate::{
    controller::{Expectation, WriteResult},
    k8s::{Caches, Digest, Error, EventType, NewEvent, Object, ObjectId, Objects, ResourceName, events, patch, writer},
    policy::PolicyId,
};

pub enum Write {
    /// Creates, patches or deletes a budget of this workload. For a user's budget, `workload` is the budget itself.
    Budget { workload: ObjectId, step: Step, inputs: Digest },
    /// Publishes an Event on this workload for each of its overrides that was refused.
    Events(Arc<Object>, Vec<String>),
}

impl Write {
    /// The outcome of a write that succeeds is the write itself, so that the reconciler can remember it.
    pub async fn send(self, client: Client, caches: &Caches) -> WriteResult<Self> {
        let (result, expectation) = match &self {
            Self::Budget { workload, step, .. } => {
                let written = write_budget(&client, workload, step).await;
                let has_expired = matches!(step.operation, Operation::Delete { why: NoBudget::UnreadyTooLong, .. });
                if let Some(workload) = caches.get(workload).filter(|_| has_expired && written.0.is_ok()) {
                    let note = format!("{}, so a drain can evict all of its Pods", NoBudget::UnreadyTooLong);
                    let event = NewEvent { type_: EventType::Warning, reason: "BudgetDeleted".into(), note };
                    events::publish(&client, &workload, &event).await;
                }
                written
            }
            Self::Events(workload, refusals) => {
                for note in refusals.iter().cloned() {
                    let event = NewEvent { type_: EventType::Warning, reason: "OverrideRefused".into(), note };
                    events::publish_once(&client, workload, &event).await;
                }
                (Ok(()), None)
            }
        };
        WriteResult { outcome: result.is_ok().then_some(self), result, expectation }
    }
}

async fn write_budget(client: &Client, workload: &ObjectId, step: &Step) -> (Result<(), Error>, Option<Expectation>) {
    let (version, id, old) = match &step.operation {
        Operation::Create(budget) => {
            let id = workload.beside(ResourceName::BUDGETS, budget.metadata.name.as_deref().unwrap_or_default());
            let created = writer::store(&Api::namespaced(client.clone(), &id.namespace), &**budget).await;
            (created.map(|created| created.metadata.resource_version), id, None)
        }
        Operation::Patch(budget, patch) => {
            let patched = writer::patch(client, budget, patch.clone(), &writer::own_params()).await;
            (patched.map(|patched| Some(patched.resource_version.into())), budget.id.clone(), Some(budget))
        }
        Operation::Repair(budget, patch) => {
            (repair(client, budget, patch).await.map(Some), budget.id.clone(), Some(budget))
        }
        Operation::Delete { budget, .. } => {
            (writer::delete(client, budget).await.map(|()| None), budget.id.clone(), Some(budget))
        }
    };
    if version.is_ok() {
        let policy = step.policy.as_ref().map(PolicyId::as_str);
        info!(object = workload.to_string(), policy, reason = step.reason, "changed");
    }
    match version {
        Ok(Some(version)) => (Ok(()), Some(Expectation::Version(ResourceName::BUDGETS.into(), version))),
        // A deletion or a failure gives no new version, so the cache is only expected to lose the old one.
        other => (other.map(drop), Some(Expectation::Replaced(id, old.cloned()))),
    }
}

/// Returns the new resourceVersion. An empty patch stands for a repair that was cut short between its two writes.
async fn repair(client: &Client, budget: &Object, operations: &[PatchOperation]) -> Result<String, Error> {
    let mut budget = budget.clone();
    if !operations.is_empty() {
        budget = writer::patch(client, &budget, operations.to_vec(), &writer::repair_params()).await?;
    }
    if let Some(operations) = patch::drop_repair_entry(&budget) {
        budget = writer::patch(client, &budget, operations, &writer::repair_params()).await?;
    }
    Ok(budget.resource_version.into())
}
