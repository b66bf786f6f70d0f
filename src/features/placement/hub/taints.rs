//! Sets `timeAdded` on a ManagedCluster's taints, which is when `tolerationSeconds` starts to count.

use jiff::Timestamp;
use serde_json::Value;

use crate::k8s::Object;

pub const PATH: [&str; 2] = ["spec", "taints"];
const TIME: &str = "timeAdded";

/// Returns the cluster's taints with `timeAdded` filled in, or `None` if none needs a change. A taint that is
/// written again without its time, as by each `kubectl apply`, gets back the time that it has in `stored`.
pub fn with_time_added(cluster: &Object, stored: Option<&Object>, now: Timestamp) -> Option<Value> {
    let (written, before) = (taints(cluster), stored.map(taints).unwrap_or_default());
    let mut updated = written.clone();
    for taint in updated.iter_mut().filter(|taint| taint.is_object()) {
        let agrees = |old: &Value, field| old[field].as_str().unwrap_or("") == taint[field].as_str().unwrap_or("");
        let same = before.iter().find(|old| ["key", "value", "effect"].iter().all(|field| agrees(old, field)));
        // An edit of the value or the effect makes a new taint, though it carries the old one's time.
        let is_carried_over = same.is_none() && before.iter().any(|old| agrees(old, &"key") && agrees(old, &TIME));
        if taint[TIME].is_null() || is_carried_over {
            let kept = same.map(|old| old[TIME].clone()).filter(Value::is_string);
            taint[TIME] = kept.unwrap_or_else(|| format!("{now:.0}").into());
        }
    }
    (updated != written).then(|| updated.into())
}

/// Reads the taints as untyped JSON, so that fields from a later version of the API are kept.
fn taints(cluster: &Object) -> Vec<Value> {
    let manifest: Value = cluster.fields().unwrap_or_default();
    manifest[PATH[0]][PATH[1]].as_array().cloned().unwrap_or_default()
}
