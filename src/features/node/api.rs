//! The NodePolicy resource. Doc comments here are what `kubectl explain` shows.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    k8s::Strings,
    policy::api::{Controls, DeletionPolicy, Exclude, Match, Mode, PolicyStatus},
};

/// What to keep on Nodes, and which Nodes to keep it on.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "NodePolicy",
    category = "trimtab",
    status = "PolicyStatus",
    doc = "Labels, annotations, taints and staggered delays that Trimtab keeps on Nodes.",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode")
)]
#[serde(rename_all = "camelCase")]
pub struct NodePolicySpec {
    /// Which Nodes the policy applies to. By default it applies to all.
    #[serde(default)]
    pub r#match: Match,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Exclude>,
    /// Enforce overwrites someone else's value of a key; Default leaves it alone.
    #[serde(default = "enforce")]
    pub mode: Mode,
    /// Labels to set. A value is a literal, or a Jinja template that sees `object`, which is the
    /// Node, and `facts`.
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub labels: Strings,
    /// Annotations to set, with values as for labels.
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub annotations: Strings,
    /// Taints to set. One key may come twice, with two effects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub taints: Vec<Taint>,
    /// A NoExecute taint that would evict Pods goes on one Node at a time, with this pause in
    /// between. It is a duration from 1s to 24h. By default it is 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub eviction_pause: Option<String>,
    /// Gives each matched Node a different delay, in an annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stagger: Option<Stagger>,
    /// When the policy is deleted, Keep leaves its keys and taints, and Withdraw removes them.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    #[serde(flatten)]
    pub controls: Controls,
}

fn enforce() -> Mode {
    Mode::Enforce
}

/// One taint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// The taint's key, a literal.
    pub key: String,
    /// A literal or a template. It may be empty.
    #[serde(default)]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute, or a template that gives one. If it is empty, the
    /// Node gets no taint.
    pub effect: String,
    /// If true, the taint is for the start of a Node alone: once it is off the Node, it never returns.
    #[serde(default, rename = "bootstrapOnly", skip_serializing_if = "std::ops::Not::not")]
    pub bootstrap_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration('0s') <= duration(self.minDelay) && duration(self.minDelay) <= duration(self.maxDelay)",
    "message": "minDelay and maxDelay must be durations such as 0s or 5m, with 0s <= minDelay <= maxDelay",
}]))]
pub struct Stagger {
    /// The annotation that holds the delay.
    pub annotation: String,
    /// The shortest delay.
    #[schemars(length(max = 64))]
    pub min_delay: String,
    /// What all delays stay below.
    #[schemars(length(max = 64))]
    pub max_delay: String,
    /// With Stable, a Node keeps its delay as others join and leave. Even spaces them exactly, and
    /// rewrites nearly all of them each time.
    pub spacing: Spacing,
}

impl Default for Stagger {
    fn default() -> Self {
        Self {
            annotation: "node-agent.gardener.cloud/reconciliation-delay".into(),
            min_delay: "0s".into(),
            max_delay: "5m".into(),
            spacing: Spacing::Stable,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Spacing {
    Stable,
    Even,
}
