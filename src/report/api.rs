//! The TrimtabReport resource. Doc comments here and in `sections` are what `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "each printed column has its own type")]

use jiff::Timestamp;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{
    Api, Client, CustomResource, CustomResourceExt,
    api::{ApiResource, DynamicObject},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    bounded::Text,
    schedule::Wishes,
    sections::{budgets, cluster, flux, nodes, placements, policies, webhook},
};
use crate::cluster::Statement;

/// Of the only report.
pub const NAME: &str = "cluster";

#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "TrimtabReport",
    status = "Status",
    doc = "What Trimtab has done to the cluster, and whether its nodes can be drained. Trimtab keeps the one named cluster.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.cluster.nodes"),
    printcolumn(name = "Blocked", type_ = "integer", json_path = ".status.budgets.nodes.blocked.total"),
    printcolumn(name = "Unprotected", type_ = "integer", json_path = ".status.budgets.workloads.unprotected.total"),
    printcolumn(name = "Refreshed", type_ = "date", json_path = ".status.refreshedAt")
)]
pub struct NoSpec {}

pub fn crd() -> CustomResourceDefinition {
    let mut crd = TrimtabReport::crd();
    for schema in crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        schema.required = None;
        schema.properties.get_or_insert_default().remove("spec");
    }
    crd
}

/// Untyped, so that a status which cannot be read can still be replaced.
pub fn reports(client: Client) -> Api<DynamicObject> {
    Api::all_with(client, &ApiResource::erase::<TrimtabReport>(&()))
}

/// The report.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Ready says whether every section could be made, not whether the news is good.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// When the report was begun.
    pub refreshed_at: Time,
    /// When the next report is due, unless it is paused.
    pub next_refresh_at: Time,
    /// The value of the annotation trimtab.dev/requested-at that this report answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<Text>,
    /// The Trimtab that made the report.
    pub operator: Operator,
    /// Kubernetes.
    pub cluster: Section<cluster::Cluster>,
    /// The mutating webhook.
    pub webhook: Section<webhook::Webhook>,
    /// Policies of every kind.
    pub policies: Section<policies::Policies>,
    /// Drain readiness.
    pub budgets: Section<budgets::Budgets>,
    /// Nodes, and what Trimtab knows of them.
    pub nodes: Section<nodes::Nodes>,
    /// Multi-cluster Placements.
    pub placements: Section<placements::Placements>,
    /// Flux, if the cluster has it.
    pub flux: Section<flux::Flux>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Operator {
    /// Its release.
    pub version: Text,
    /// Its operating system and processor.
    pub platform: Text,
    /// The holder of the Lease.
    pub leader: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Section<T> {
    /// Why this section is missing or incomplete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Text>,
    #[serde(flatten)]
    pub found: Option<T>,
}

impl<T> Section<T> {
    /// `gap` is what could not be read, though the rest was.
    pub fn partial(found: T, gap: Option<&anyhow::Error>) -> Self {
        Self { error: gap.map(|error| Text::of(format_args!("{error:#}"))), found: Some(found) }
    }

    pub fn failed(error: &anyhow::Error) -> Self {
        Self { error: Some(Text::of(format_args!("{error:#}"))), found: None }
    }
}

impl<T> From<anyhow::Result<T>> for Section<T> {
    fn from(result: anyhow::Result<T>) -> Self {
        result.map_or_else(|error| Self::failed(&error), |found| Self::partial(found, None))
    }
}

impl Status {
    /// By section.
    pub fn errors(&self) -> [(&'static str, Option<&Text>); 7] {
        [
            ("cluster", self.cluster.error.as_ref()),
            ("webhook", self.webhook.error.as_ref()),
            ("policies", self.policies.error.as_ref()),
            ("budgets", self.budgets.error.as_ref()),
            ("nodes", self.nodes.error.as_ref()),
            ("placements", self.placements.error.as_ref()),
            ("flux", self.flux.error.as_ref()),
        ]
    }

    /// Sets the Ready condition and the echo, as the successor of the `previous` report.
    pub fn conclude(&mut self, previous: &DynamicObject, wishes: &Wishes, now: Timestamp) {
        let failed = Vec::from_iter(self.errors().into_iter().filter_map(|(name, error)| Some((name, error?))));
        let ready = match (&failed[..], &wishes.interval) {
            ([(_, first), ..], _) => {
                let names = Vec::from_iter(failed.iter().map(|(name, _)| *name)).join(", ");
                Statement::new(false, "SectionFailed", format!("Incomplete: {names}. {first}"))
            }
            ([], Some(Err(advice))) => Statement::new(false, "InvalidAnnotation", advice),
            ([], _) => Statement::new(true, "Refreshed", "Every section is complete"),
        };
        self.conditions = Vec::deserialize(&previous.data["status"]["conditions"]).unwrap_or_default();
        self.conditions.retain(|condition| condition.type_ == "Ready");
        ready.record("Ready", &mut self.conditions, now);
        self.last_handled_reconcile_at = wishes.request.as_ref().map(Text::of);
    }
}
