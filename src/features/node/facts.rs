//! The NodeFacts resource. Doc comments here are what `kubectl explain` shows.

use kube::CustomResource;
use minijinja::value::Serde;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::policy::Related;

pub const NODE_FACTS: &str = "nodefacts.trimtab.dev";

/// What the node's agent has found out.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1",
    kind = "NodeFacts",
    plural = "nodefacts",
    singular = "nodefacts",
    doc = "What is known of the Node of the same name, for the templates of NodePolicies."
)]
pub struct NodeFactsSpec {
    /// Facts by source, such as `lldp.hostname` or `files.zone`.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub facts: Map<String, Value>,
}

/// Returns a schema that keeps unknown fields. With the derived one, the API server would prune each source's facts.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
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
