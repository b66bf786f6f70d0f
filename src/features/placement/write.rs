//! The scheduler's writes as data, and the code that sends one.
//!
//! A write to an existing object fails if that object has changed since the write was computed.

use std::{mem::discriminant, sync::Arc};

use json_patch::PatchOperation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Client;
use serde_json::{Value, json};
use tracing::info;

use super::{
    api::{ClusterDecision, PlacementDecisionStatus},
    decide::{Leaving, Name, Step, Warning},
};
use crate::k8s::{Digest, Error, EventType, Kind, NewEvent, Object, ObjectId, events, patch, writer};

/// What the Events about a Placement's pages say about its scores.
#[derive(Clone, Debug, Default)]
pub struct ScoreNotes {
    /// Each feasible cluster's total score, as the note of a ScoreUpdate Event.
    pub totals: Option<Arc<str>>,
    /// A warning about expired add-on scores.
    pub warning: Option<String>,
}

#[derive(Debug)]
pub enum Write {
    Page {
        placement: Arc<Object>,
        step: Step,
        notes: ScoreNotes,
    },
    Status(Arc<Object>, Value),
    /// A patch to an object that Trimtab does not own.
    Repair(Arc<Object>, Vec<PatchOperation>),
    /// Warning Events to record on the object.
    Warnings(Arc<Object>, Vec<Warning>),
}

impl Write {
    /// Returns the id of the object to write, and its cached version unless it is to be created.
    pub fn target(&self) -> (ObjectId, Option<Arc<Object>>) {
        match self {
            Self::Page { step: Step::Create(id, _), .. } => (id.clone(), None),
            Self::Page { step: Step::SetClusters(it, ..) | Step::SetLabels(it, _) | Step::Delete(it), .. }
            | Self::Status(it, _)
            | Self::Repair(it, _)
            | Self::Warnings(it, _) => (it.id.clone(), Some(it.clone())),
        }
    }

    /// Identifies a write to a Placement's pages or status by what it writes.
    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::Page { step: Step::SetClusters(page, clusters, leaving), .. } => {
                Some(Digest::of(&format!("{} {clusters:?} {leaving:?}", page.id)))
            }
            Self::Page { step, .. } => Some(Digest::of(&format!("{} {:?}", self.target().0, discriminant(step)))),
            Self::Status(placement, _) => Some(Digest::of(&placement.id.to_string())),
            Self::Repair(..) | Self::Warnings(..) => None,
        }
    }

    pub async fn send(self, client: &Client) -> Result<(), Error> {
        match self {
            Self::Page { placement, step, notes } => apply_step(client, &placement, step, notes).await,
            Self::Status(object, status) => put_status(client, &object, status).await,
            Self::Repair(object, operations) => {
                ensure_changed(&object, writer::patch(client, &object, operations, &writer::repair_params()).await?)
            }
            Self::Warnings(object, warnings) => {
                for Warning { reason, note } in warnings {
                    let event = NewEvent { type_: EventType::Warning, reason: reason.into(), note };
                    events::publish_once(client, &object, &event).await;
                }
                Ok(())
            }
        }
    }
}

/// Makes one write to a page, and records the Events that OCM records for it.
async fn apply_step(client: &Client, placement: &Object, step: Step, notes: ScoreNotes) -> Result<(), Error> {
    let record_event = async |page: &Object, verb: &str, warning: Option<String>| {
        let (namespace, name) = (&placement.id.namespace, &placement.id.name);
        let done = verb.to_lowercase() + "d";
        let note = format!("Decision {} is {done} with placement {name} in namespace {namespace}", page.id.name);
        let (type_, note) = match warning {
            Some(warning) => (EventType::Warning, format!("{note}: {warning}")),
            None => (EventType::Normal, note),
        };
        let event = NewEvent { type_, reason: format!("Decision{verb}"), note };
        events::publish_action(client, placement, &event, &format!("Decision{verb}d"), page).await;
    };
    match step {
        Step::Create(id, labels) => {
            let kind = Arc::new(Kind::new(id.resource.clone(), "v1beta1", "PlacementDecision"));
            let owner = OwnerReference { block_owner_deletion: Some(true), ..placement.controller_reference() };
            let metadata = json!({"name": id.name, "labels": labels, "ownerReferences": [owner]});
            record_event(&writer::create_bare(client, &kind, &id, metadata).await?, "Create", None).await;
        }
        Step::SetClusters(page, clusters, leaving) => {
            put_status(client, &page, json!(decision_status(&clusters, &leaving))).await?;
            info!(object = page.id.to_string(), clusters = clusters.join(","), "changed");
            record_event(&page, "Update", notes.warning).await;
            if let Some(totals) = notes.totals {
                let event =
                    NewEvent { type_: EventType::Normal, reason: "ScoreUpdate".into(), note: totals.to_string() };
                events::publish_action(client, placement, &event, "ScoreUpdated", &page).await;
            }
        }
        Step::SetLabels(page, labels) => {
            let operations = patch::put_if_at(&page.resource_version, &["metadata", "labels"], json!(labels));
            ensure_changed(&page, writer::patch(client, &page, operations, &writer::own_params()).await?)?;
        }
        Step::Delete(page) => {
            writer::delete(client, &page).await?;
            info!(object = page.id.to_string(), "deleted");
            record_event(&page, "Delete", None).await;
        }
    }
    Ok(())
}

pub(super) fn decision_status(clusters: &[Name], leaving: &Leaving) -> PlacementDecisionStatus {
    let reason = |name: &Name| leaving.get(name).map(ToString::to_string).unwrap_or_default();
    let decision = |name: &Name| ClusterDecision { cluster_name: name.clone(), reason: reason(name), score: None };
    PlacementDecisionStatus { decisions: clusters.iter().map(decision).collect() }
}

async fn put_status(client: &Client, object: &Object, status: Value) -> Result<(), Error> {
    ensure_changed(object, writer::put_status(client, object, status).await?)
}

/// Fails if a write changed nothing. Such a write causes no watch event, and would be repeated without end.
fn ensure_changed(before: &Object, after: Object) -> Result<(), Error> {
    match before.resource_version == after.resource_version {
        true => Err(Error::Refused("the write changed nothing: an admission webhook or the CRD undoes it".into())),
        false => Ok(()),
    }
}
