//! The TrimtabReport resource. Doc comments here and in `sections` are what `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "each printed column has its own type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, Client, CustomResource,
    api::{ApiResource, DynamicObject},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bounded::Text;

/// The name of the only TrimtabReport.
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

/// Returns an untyped API for reports, so that a status which cannot be parsed can still be replaced.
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
    pub operator: OperatorInfo,
    // Each section adds its own schema to the CRD.
    #[serde(flatten)]
    #[schemars(skip)]
    pub sections: serde_json::Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperatorInfo {
    /// Its release.
    pub version: Text,
    /// Its operating system and processor.
    pub platform: Text,
    /// The holder of the Lease. It is empty in a local report.
    pub leader: Text,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// A node's name, or another object's namespace/name.
    pub name: Text,
    /// Why it is listed.
    pub reason: Text,
}
