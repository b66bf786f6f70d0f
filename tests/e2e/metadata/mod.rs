//! Tests MetadataPolicy.

mod bad_input;
mod lifecycle;
mod matching;
mod modes;
mod promises;
mod templates;

const POLICY: &str = "MetadataPolicy/p";
const NOTES: &str = "ConfigMap/notes";

/// Returns the spec of a policy that matches ConfigMaps without the label `unmatched`. `rest` holds its other fields.
fn for_config_maps(rest: &str) -> String {
    let selector = "{matchExpressions: [{key: unmatched, operator: DoesNotExist}]}";
    format!("{{match: {{resources: [configmaps], selector: {selector}}}, {rest}}}")
}
