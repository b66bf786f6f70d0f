//! The things of other people that stand beside Trimtab for the whole soak test.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{fixture::*, plane::User};

/// A webhook answers any write to this Deployment by changing its Pod template. No user writes to it.
pub const LEGACY: &str = "legacy";
/// No user writes to this Deployment or to its budget.
pub const STEADY: &str = "steady";
/// A validator refuses a label on a Service if its value starts with this.
pub const FORBIDDEN: &str = "tin-";
/// The policies that set labels with this prefix are never edited or deleted.
pub const LASTING: &str = "lasting";

pub struct Neighbours {
    pub validator: String,
    /// The Service's EndpointSlices at the start.
    pub slices: Vec<Value>,
    /// The updates in which Trimtab has tried to remove a lasting label from a Deployment.
    pub withdrawals: Arc<Mutex<Vec<String>>>,
    _webhooks: [Neighbour; 2],
}

impl Neighbours {
    pub fn install(cluster: &Cluster) -> Self {
        let role = json!({"role": "front"});
        cluster.serve(&role, &role);
        // An EndpointSlice copies its Service's labels, and a change of those would count as a new generation.
        cluster.patch("Service/front", annotated(json!({"trimtab.dev/ignore": "true"})));
        // After the API server restarts, the quota's controller can lag for minutes, while every create is charged.
        cluster.create("ResourceQuota/q", json!({"spec": {"hard": {"count/poddisruptionbudgets.policy": "500"}}}));
        until(|| cluster.get("ResourceQuota/q")["status"]["used"].take(), Value::is_object);
        for name in [LEGACY, STEADY] {
            cluster.deploy(&format!("Deployment/{name}"), workload(2, json!({"app": name})));
        }
        let is_forbidden = format!("object.metadata.labels[key].startsWith('{FORBIDDEN}')");
        let is_forbidden = format!("has(object.metadata.labels) && object.metadata.labels.exists(key, {is_forbidden})");
        let validator = cluster.forbid("labels", "services", &is_forbidden);

        let (injector, withdrawals) = (Neighbour::injector(LEGACY), Arc::<Mutex<Vec<String>>>::default());
        let seen = withdrawals.clone();
        let witness = Neighbour::serve(move |request| {
            seen.lock().extend(withdrawn_labels(request));
            json!({})
        });
        cluster.register(&injector, "Mutating", "deployments.apps", &["UPDATE"]);
        cluster.register(&witness, "Validating", "deployments.apps", &["UPDATE"]);
        Self { validator, slices: cluster.endpoint_slices(), withdrawals, _webhooks: [injector, witness] }
    }
}

fn withdrawn_labels(request: &Value) -> Vec<String> {
    let is_a_repair = request["userInfo"]["username"] == User::Trimtab.name() && request["dryRun"] != true;
    let before = request["oldObject"]["metadata"]["labels"].as_object().filter(|_| is_a_repair);
    let lasting = before.into_iter().flat_map(|labels| labels.keys()).filter(|key| key.starts_with(LASTING));
    let removed = lasting.filter(|key| label(&request["object"], key).is_null());
    removed.map(|key| format!("Trimtab withdrew {key} from {}", request["name"])).collect()
}
