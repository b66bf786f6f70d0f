//! Checks the size limit of the whole report.

use serde_json::{Value, json};

use super::bounded::{List, Text, stored_bytes};
use crate::features;

/// Returns the largest value that the schema and the limits allow. Its text takes as many bytes as possible when
/// stored.
fn largest(schema: &Value) -> Value {
    let properties = &schema["properties"];
    match schema["type"].as_str().unwrap() {
        "object" if properties["items"].is_object() => {
            // Short items fill a list to its last byte.
            json!(List::from_iter((0..1000).map(|_| Text::of("<".repeat(28)))))
        }
        "object" => {
            properties.as_object().unwrap().iter().map(|(name, field)| (name.clone(), largest(field))).collect()
        }
        "array" => json!([{"message": Text::of("<".repeat(1000)), "rest": "x".repeat(300)}]),
        "string" if schema["format"].is_null() => json!(Text::of("<".repeat(1000))),
        _ => json!(u64::MAX),
    }
}

#[test]
fn no_status_can_reach_256_kib() {
    let status = largest(
        &json!(features::all(None).report(Default::default()).crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
            ["properties"]["status"],
    );
    let room_for_metadata = 4 * 1024;
    assert!((150 * 1024..256 * 1024 - room_for_metadata).contains(&stored_bytes(&status)), "{}", stored_bytes(&status));
}
