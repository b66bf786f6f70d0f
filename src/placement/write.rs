//! The scheduler's writes as data, and sending one. Each is guarded by the version it was made on.

use std::sync::Arc;

use json_patch::PatchOperation;
use kube::Client;
use serde::Serialize;
use serde_json::{Value, json};
use tracing::info;

use super::{
    api::{self, ClusterDecision, PlacementDecisionStatus},
    decide::{Name, Step},
};
use crate::{
    cluster::{
        Error, Kind, Object, ObjectId, Writer,
        events::{self, Notice, Severity},
    },
    policy::patch,
};

/// What the Events about a decision's pages say of its scores.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    pub totals: Option<Arc<str>>,
    pub warning: Option<String>,
}

#[derive(Debug)]
pub enum Write {
    Page {
        placement: Arc<Object>,
        step: Step,
        remarks: Remarks,
    },
    Status(Arc<Object>, Value),
    /// To an object that is someone else's.
    Repair(Arc<Object>, Vec<PatchOperation>),
    /// Warning Events, each as its reason and its note.
    Tell(Arc<Object>, Vec<(&'static str, String)>),
}

impl Write {
    pub(super) fn status(object: &Arc<Object>, status: &impl Serialize) -> Self {
        Self::Status(object.clone(), json!(status))
    }

    /// The object that it is about, and that object's version unless it is to be created.
    pub fn target(&self) -> (ObjectId, Option<Arc<Object>>) {
        match self {
            Self::Page { step: Step::Create(id, _), .. } => (id.clone(), None),
            Self::Page { step: Step::Fill(object, _) | Step::Label(object, _) | Step::Delete(object), .. }
            | Self::Status(object, _)
            | Self::Repair(object, _)
            | Self::Tell(object, _) => (object.id.clone(), Some(object.clone())),
        }
    }

    pub async fn send(self, client: &Client) -> Result<(), Error> {
        match self {
            Self::Page { placement, step, remarks } => take(client, &placement, step, remarks).await,
            Self::Status(object, status) => put_status(client, &object, status).await,
            Self::Repair(object, operations) => {
                changed(&object, Writer::for_repairs(client.clone()).patch(&object, operations).await?)
            }
            Self::Tell(object, notices) => {
                for (reason, note) in notices {
                    let notice = Notice { severity: Severity::Warning, reason: reason.into(), note };
                    events::publish_once(client, &object, &notice).await;
                }
                Ok(())
            }
        }
    }
}

async fn take(client: &Client, placement: &Object, step: Step, remarks: Remarks) -> Result<(), Error> {
    let writer = Writer::for_own_objects(client.clone());
    let tell = async |page: &Object, what: &str, warning: Option<String>| {
        let (namespace, name) = (&placement.id.namespace, &placement.id.name);
        let done = what.to_lowercase() + "d";
        let note = format!("Decision {} is {done} with placement {name} in namespace {namespace}", page.id.name);
        let notice = Notice {
            severity: if warning.is_some() { Severity::Warning } else { Severity::Normal },
            reason: format!("Decision{what}"),
            note: [note].into_iter().chain(warning).collect::<Vec<_>>().join(": "),
        };
        events::publish_action(client, placement, &notice, &format!("Decision{what}d"), page).await;
    };
    match step {
        Step::Create(id, labels) => {
            let kind = Arc::new(Kind::new(id.resource.clone(), "v1beta1", "PlacementDecision"));
            let owner = json!({
                "apiVersion": placement.kind.api.api_version,
                "kind": placement.kind.api.kind,
                "name": placement.id.name,
                "uid": placement.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            });
            let metadata = json!({"name": id.name, "labels": labels, "ownerReferences": [owner]});
            tell(&writer.create_bare(&kind, &id, metadata).await?, "Create", None).await;
        }
        Step::Fill(page, clusters) => {
            put_status(client, &page, json!(listing(&clusters))).await?;
            info!(object = page.id.to_string(), clusters = clusters.join(","), "changed");
            tell(&page, "Update", remarks.warning).await;
            if let Some(totals) = remarks.totals {
                let notice =
                    Notice { severity: Severity::Normal, reason: "ScoreUpdate".into(), note: totals.to_string() };
                events::publish_action(client, placement, &notice, "ScoreUpdated", &page).await;
            }
        }
        Step::Label(page, labels) => {
            let operations = patch::put_if_at(&page.resource_version, &["metadata", "labels"], json!(labels));
            changed(&page, writer.patch(&page, operations).await?)?;
        }
        Step::Delete(page) => {
            writer.delete(&page).await?;
            info!(object = page.id.to_string(), "deleted");
            tell(&page, "Delete", None).await;
        }
    }
    Ok(())
}

pub(super) fn listing(clusters: &[Name]) -> api::PlacementDecisionStatus {
    let decision = |name: &Name| ClusterDecision { cluster_name: name.clone(), reason: String::new(), score: None };
    PlacementDecisionStatus { decisions: clusters.iter().map(decision).collect() }
}

async fn put_status(client: &Client, object: &Object, status: Value) -> Result<(), Error> {
    let operations = patch::put_if_at(&object.resource_version, &["status"], status);
    changed(object, Writer::for_own_objects(client.clone()).patch_status(object, operations).await?)
}

/// A write that changed nothing has no echo, and would be made again without end.
fn changed(before: &Object, after: Object) -> Result<(), Error> {
    match before.resource_version == after.resource_version {
        true => Err(Error::Refused("the write changed nothing: an admission webhook or the CRD undoes it".into())),
        false => Ok(()),
    }
}
