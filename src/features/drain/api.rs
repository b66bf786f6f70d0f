//! The DrainPolicy resource. Doc comments here are what `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "each printed column has its own type")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::api::{Exclude, Match, PolicyStatus};

/// The Deployments to surge, and for how long.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "DrainPolicy",
    category = "trimtab",
    status = "PolicyStatus",
    doc = "While a Node is drained, starts the replacement of a Deployment's Pod before the Pod is evicted.",
    printcolumn(name = "When", type_ = "string", json_path = ".spec.when"),
    printcolumn(name = "Timeout", type_ = "string", json_path = ".spec.timeout")
)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainPolicySpec {
    /// Which Deployments the policy applies to. It cannot include the system namespaces.
    pub r#match: Match,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Exclude>,
    /// Needed surges a Deployment that has one replica, no budget, or a budget that never allows an
    /// eviction. Always surges the others too.
    pub when: When,
    /// How long an eviction waits for the replacement to become available, from 1s to 1h.
    #[schemars(length(max = 64))]
    pub timeout: String,
    /// A Pod that is still there this long after the timeout goes back to its ReplicaSet. From 10s to 24h.
    #[schemars(length(max = 64))]
    pub reattach_after: String,
    /// If two policies want the same Deployment, the one with the higher priority wins. With equal
    /// priorities, the name that sorts first wins.
    pub priority: i32,
    /// The policy delays no eviction, and other policies act as if it did not exist. Its status
    /// counts the Deployments that it would surge.
    pub dry_run: bool,
    /// The policy delays no eviction, and its detached Pods go back to their ReplicaSets.
    pub suspend: bool,
}

impl Default for DrainPolicySpec {
    fn default() -> Self {
        Self {
            r#match: Match::default(),
            exclude: None,
            when: When::Needed,
            timeout: "90s".into(),
            reattach_after: "5m".into(),
            priority: 0,
            dry_run: false,
            suspend: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum When {
    Needed,
    Always,
}
