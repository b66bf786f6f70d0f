//! The objects as they were before the first handover, and the place in the audit log at that time.

use std::collections::BTreeMap;

use super::{Installation, SECRET, Version, probes::PROBE};
use crate::{fixture::*, plane::AuditEvent};

/// Kubernetes' own controllers keep writing the status of these kinds, so it is not compared.
const BUILT_IN_KINDS: &[&str] = &["ConfigMap", "Deployment", "Node", "Pod", "PodDisruptionBudget", "StatefulSet"];
const CUSTOM_KINDS: &[&str] =
    &["ManagedCluster", "ManagedClusterSet", "ManagedClusterSetBinding", "NodeFacts", "Placement", "PlacementDecision"];

pub struct Baseline {
    objects: BTreeMap<String, Value>,
    ledger: Value,
    certificate: Value,
    audit_offset: usize,
    /// Objects whose names or namespaces begin with one of these are expected to change.
    exempt: Vec<&'static str>,
}

impl Baseline {
    pub fn take(cluster: &Cluster) -> Self {
        Self {
            audit_offset: cluster.plane.audit().unwrap().len(),
            objects: objects(cluster),
            ledger: cluster.ledger(),
            certificate: cluster.within(OWN_NAMESPACE).get(SECRET),
            exempt: vec![PROBE],
        }
    }

    /// From now on, objects and policies whose names begin with this may change.
    pub fn exempt(&mut self, prefix: &'static str) {
        self.exempt.push(prefix);
    }

    /// It reads the audit log from the baseline on, so a write that comes late is caught by the next call.
    pub fn assert_untouched(&self, cluster: &Cluster) {
        let mut writes = cluster.plane.audit().unwrap().split_off(self.audit_offset);
        writes.retain(|it| it.is_write() && is_by_trimtab(it) && !is_allowed(it));
        writes.retain(|it| !self.is_exempt(&it.namespace) && !self.is_exempt(&it.name));
        let writes = Vec::from_iter(writes.iter().map(|it| format!("{} {} {}", it.verb, it.uri, it.name)));
        assert!(writes.is_empty(), "Trimtab wrote to objects that it should have left alone: {writes:#?}");

        self.assert_same(&self.objects, &objects(cluster));
        let entries = |ledger: Value| serde_json::from_value(ledger).unwrap();
        self.assert_same(&entries(self.ledger.clone()), &entries(cluster.ledger()));
        assert!(cluster.within(OWN_NAMESPACE).get(SECRET) == self.certificate, "the certificate's Secret has changed");
    }

    /// The audit log does not show what a webhook changes, so each object is updated in a dry run.
    pub fn assert_admission_changes_nothing(&self, trimtab: &Installation, version: Version) {
        let reviews = || trimtab.metric(version, "trimtab_admissions_total");
        let before = reviews();
        for (object, stored) in self.objects.iter().filter(|(object, _)| !self.is_exempt(object)) {
            let admitted = trimtab.call("PATCH", &format!("{object}?dryRun=All"), "merge-patch+json", &json!({}));
            assert_eq!(&comparable(object, admitted.unwrap()), stored, "{version:?} changes {object} at admission");
        }
        assert!(reviews() > before, "{version:?} reviewed none of the updates");
    }

    fn assert_same(&self, before: &BTreeMap<String, Value>, now: &BTreeMap<String, Value>) {
        for object in before.keys().chain(now.keys()).filter(|object| !self.is_exempt(object)) {
            assert_eq!(before.get(object), now.get(object), "{object} has changed");
        }
    }

    /// It takes `name` or `Kind/name`.
    fn is_exempt(&self, object: &str) -> bool {
        let name = object.rsplit('/').next().unwrap();
        self.exempt.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// This includes the agents.
fn is_by_trimtab(request: &AuditEvent) -> bool {
    request.user.starts_with(&format!("system:serviceaccount:{OWN_NAMESPACE}:"))
}

/// A handover may write Trimtab's own objects, but not the certificate's Secret, and its policies' statuses.
fn is_allowed(write: &AuditEvent) -> bool {
    match &*write.resource {
        "leases" | "trimtabreports" | "mutatingwebhookconfigurations" | "validatingwebhookconfigurations" => true,
        "validatingadmissionpolicies" | "validatingadmissionpolicybindings" => write.name == "trimtab-placement",
        "secrets" => write.verb == "create" && write.name == "trimtab-key",
        "configmaps" => write.namespace == OWN_NAMESPACE && write.name == "trimtab-ledger",
        // Each version records the decided generation in its own way. Nothing else in the status may change.
        "placements" => write.subresource == "status",
        // Each version has its own warnings about a Placement, and names such an Event after its text.
        // The Events of Nodes are in `default`, and the probe's Node gets one for each new zone.
        "events" => write.name.starts_with("trimtab-") || write.namespace == "default",
        // The Node becomes the owner of its facts, and the agent adds its sources' health. The facts must stay.
        "nodefacts" => true,
        // These are questions about permissions, and the API server stores nothing for them.
        "selfsubjectaccessreviews" | "subjectaccessreviews" => true,
        _ => write.subresource == "status" && write.uri.starts_with("/apis/trimtab.dev/"),
    }
}

fn objects(cluster: &Cluster) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for kind in [BUILT_IN_KINDS, CUSTOM_KINDS].concat() {
        for body in cluster.list(kind) {
            let object = format!("{kind}/{}", name(&body));
            objects.insert(object.clone(), comparable(&object, body));
        }
    }
    objects
}

fn comparable(object: &str, body: Value) -> Value {
    if object.starts_with("NodeFacts/") {
        return json!({"uid": body["metadata"]["uid"], "spec": body["spec"]});
    }
    // The items of a list may lack their kind, which this fills in.
    let mut body = manifest(object, body);
    if BUILT_IN_KINDS.iter().any(|kind| body["kind"] == *kind) {
        body = with(body, json!({"status": null, "metadata": {"resourceVersion": null}}));
        if let Some(managers) = body["metadata"]["managedFields"].as_array_mut() {
            managers.retain(|entry| entry["subresource"] != "status");
        }
    }
    if body["kind"] == "Placement" {
        body = with(body, json!({"metadata": {"resourceVersion": null, "managedFields": null}}));
        let conditions = body["status"]["conditions"].as_array_mut().into_iter().flatten();
        conditions.for_each(|condition| condition["observedGeneration"] = Value::Null);
    }
    body
}
