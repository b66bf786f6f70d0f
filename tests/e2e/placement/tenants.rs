//! Steps that test the checks between a hub's tenants, which hold in both settings.

use super::*;

const CHECKS: [&str; 2] = ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];

/// Creates a tenant who may write bindings and clusters, but may bind and join only the set `own`.
pub fn admit(hub: &Hub) {
    let role = format!(
        "rules:
          - {{apiGroups: [{GROUP}], resources: [managedclusters, managedclustersetbindings], verbs: ['*']}}
          - {{apiGroups: [{GROUP}], resources: [managedclustersets/bind, managedclustersets/join], resourceNames: [own], verbs: [create]}}"
    );
    hub.apply("ClusterRole/tenant", yaml(&role));
    let binding = "{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenant}, subjects: [{kind: Group, name: tenants}]}";
    hub.apply("ClusterRoleBinding/tenant", yaml(binding));
}

/// Runs a kubectl action as the tenant, and returns what kubectl prints to stderr.
fn try_as_tenant(hub: &Hub, action: &str, object: &str, body: Value) -> String {
    let arguments = format!("{action} --as=tenant --as-group=tenants --validate=false -f -");
    String::from_utf8(hub.try_kubectl(&arguments, &manifest(object, body)).stderr).unwrap()
}

pub fn await_checks(hub: &Hub) {
    let probe = || try_as_tenant(hub, "create --dry-run=server", "ManagedCluster/probe", in_set("a"));
    until(probe, |said| said.contains("needs create"));
}

pub fn the_checks_are_the_charts_and_are_restored(hub: &Hub) {
    let damage = [json!({"failurePolicy": "Ignore"}), json!({"validationActions": ["Warn"]})];
    for (kind, damage) in CHECKS.into_iter().zip(damage) {
        let (object, declared) = (format!("{kind}/trimtab-placement"), hub.chart.iter().find(|it| it["kind"] == kind));
        let await_declared = || eventually(|| hub.get(&object)["spec"].take(), declared.unwrap()["spec"].clone());
        await_declared();
        hub.patch(&object, json!({"spec": damage}));
        await_declared();
        hub.delete(&object);
        await_declared();
    }
}

pub fn binding_and_joining_need_permission(hub: &Hub) {
    await_checks(hub);
    hub.apply("ManagedCluster/theirs", in_set("other"));
    let (bind, join) = ("managedclustersets/bind for the set other", "managedclustersets/join for the set other");
    let misnamed = "must have the name of its spec.clusterSet";
    for (object, body, complaint) in [
        ("ManagedClusterSetBinding/other", binding_of("other"), bind),
        ("ManagedClusterSetBinding/other", binding_of("own"), misnamed),
        ("ManagedClusterSetBinding/other", json!({}), misnamed),
        ("ManagedClusterSetBinding/own", binding_of("own"), ""),
        ("ManagedClusterSetBinding/own", binding_of("other"), misnamed),
        ("ManagedCluster/mine", in_set("other"), join),
        ("ManagedCluster/mine", json!({}), ""),
        ("ManagedCluster/mine", in_set("own"), ""),
        ("ManagedCluster/mine", in_set("other"), join),
        ("ManagedCluster/theirs", in_set("own"), join),
        ("ManagedCluster/theirs", in_set(""), join),
        ("ManagedCluster/theirs", with(in_set("other"), labelled(json!({"a": "b"}))), ""),
    ] {
        // The checks apply even to the field manager that the mutating webhook skips.
        let said = try_as_tenant(hub, "apply --server-side --force-conflicts --field-manager=trimtab", object, body);
        assert!(said.contains(complaint) && said.is_empty() == complaint.is_empty(), "{object}: {said}");
    }
}

pub fn a_webhook_that_nothing_serves_is_deleted(hub: &Hub) {
    let configuration = "ValidatingWebhookConfiguration/trimtab-placement";
    hub.create(configuration, json!({}));
    eventually(|| hub.get(configuration), NULL);
}
