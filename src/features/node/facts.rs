//! The NodeFacts resource. Doc comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use minijinja::value::Serde;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    k8s::{Object, Owner},
    policy::{Related, Target},
};

pub const NODE_FACTS: &str = "nodefacts.trimtab.dev";
/// After the CRD has been replaced, the agents get this long to publish their facts again.
const TIME_TO_REPUBLISH: SignedDuration = SignedDuration::from_mins(10);

/// What the node's agent and other systems have found out.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "NodeFacts",
    plural = "nodefacts",
    singular = "nodefacts",
    status = "NodeFactsStatus",
    printcolumn(name = "Problem", type_ = "string", json_path = ".status.sources.*.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    doc = "What is known of the Node of the same name, for the templates of NodePolicies."
)]
pub struct NodeFactsSpec {
    /// Facts by source, such as `lldp.hostname` or `files.zone`.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub facts: Map<String, Value>,
}

/// How the sources of the facts are doing, as their writers report it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeFactsStatus {
    /// The health of each source, by a name such as `lldp` or `files.zone`.
    #[serde(default)]
    pub sources: BTreeMap<String, SourceStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    /// Whether the last attempt to read the source succeeded.
    pub healthy: bool,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The status is no subresource, so that one write carries both a source's facts and its health.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = NodeFacts::crd();
    crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
    crd
}

pub fn failing_sources(status: Value) -> Vec<(String, SourceStatus)> {
    let status: NodeFactsStatus = serde_json::from_value(status).unwrap_or_default();
    status.sources.into_iter().filter(|(_, source)| !source.healthy).collect()
}

/// Returns the reference to the Node that the facts are about. Facts that were written ahead of a Node have none yet.
pub fn owning_node(node_facts: &Object) -> Option<&Owner> {
    node_facts.owners.iter().find(|owner| owner.is("", "Node") && *owner.name == *node_facts.id.name)
}

/// Such facts are about to be garbage-collected. A Node that is being created has no uid yet, so it owns none.
pub fn is_of_earlier_node(node_facts: &Object, node: &Object) -> bool {
    owning_node(node_facts).is_some_and(|owner| owner.uid != node.uid)
}

/// Returns a schema that keeps unknown fields. With the derived one, the API server would prune each source's facts.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Returns the time until which a Node's missing facts count as unknown, because they may have gone with an earlier CRD.
pub fn awaited_until(
    node: &Target,
    crd_created: Option<Timestamp>,
    installed_at: Option<Timestamp>,
) -> Option<Timestamp> {
    let crd_created = crd_created?;
    let was_replaced = installed_at? < crd_created && node.object.created? <= crd_created;
    crd_created.checked_add(TIME_TO_REPUBLISH).ok().filter(|until| was_replaced && node.now < *until)
}

/// Makes the templates' variable `facts` from a Node's NodeFacts. It returns `None` if the facts are not known.
pub fn facts_variable(node_facts: &Related) -> Option<(&'static str, minijinja::Value)> {
    let facts = match node_facts {
        Related::Known(known) if known.kept.get("spec").is_some() => {
            known.fields::<Value>().ok()?.pointer_mut("/spec/facts").map(Value::take)
        }
        Related::Absent => None,
        _ => return None,
    };
    Some(("facts", Serde(facts.unwrap_or(json!({}))).into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{NOW, object};

    #[test]
    fn facts_are_awaited_for_ten_minutes_if_their_crd_is_younger_than_both_trimtab_and_the_node() {
        let ago = |minutes| NOW - SignedDuration::from_mins(minutes);
        let awaited = |node_age, crd_age, trimtab_age| {
            let node = object(&json!({"kind": "Node", "metadata": {"name": "a", "creationTimestamp": ago(node_age)}}));
            awaited_until(&Target::within(&node, Related::Absent, NOW), Some(ago(crd_age)), Some(ago(trimtab_age)))
        };
        assert_eq!(awaited(60, 3, 60), Some(ago(-7)));
        assert_eq!([awaited(60, 10, 60), awaited(2, 3, 60), awaited(60, 3, 2)], [None; 3]);
    }
}
