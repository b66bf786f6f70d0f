//! Tests PodPolicy.

mod examples;
mod promise;
mod status;

use crate::fixture::*;

const POLICY: &str = "PodPolicy/p";
const DEFAULTS: &str = "trimtab.dev/pod-defaults";

/// Returns the Pod as the API server would store it, or why it would not.
fn dry_run(api: &Api, body: Value) -> Result<Value, String> {
    api.call("POST", "Pod?dryRun=All", "json", &manifest("Pod/trial", body)).map_err(|status| status.message)
}

/// Whether `whole` has every field of `part`, and in each list an item that has all of each of its items.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part.iter().all(|(name, part)| contains(&whole[name], part)),
        (Value::Array(whole), Value::Array(part)) => part.iter().all(|part| whole.iter().any(|it| contains(it, part))),
        _ => whole == part,
    }
}
