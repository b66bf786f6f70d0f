//! Tests `--placement-alone`, with which Trimtab also does the work of Open Cluster Management's other hub controllers.

use super::*;

const GATE: &str = "ValidatingWebhookConfiguration/trimtab-placement";

/// These steps share one test, because a control plane that has had the placement CRDs is not reused.
#[test]
fn it_does_a_hubs_duties() {
    let mut hub = Hub::new(Cluster::stopped(), true);
    hub.install_crds();
    admit_tenant(&hub);
    hub.start();
    let registered = until(|| hub.get(GATE), Value::is_object);
    until(
        || try_as_tenant(&hub, "create --dry-run=server", "ManagedCluster/probe", in_set("a")),
        |it| it.contains("needs create"),
    );

    the_chart_declares_what_trimtab_keeps(&hub, registered);
    binding_and_joining_need_permission(&hub);
    sets_and_bindings_have_conditions(&hub);
    a_taint_keeps_the_time_of_its_first_write(&hub);
    while_it_is_down_only_the_checked_writes_are_refused(&mut hub);
}

/// Creates a tenant who may write bindings and clusters, but may bind and join only the set `own`.
fn admit_tenant(hub: &Hub) {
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

fn the_chart_declares_what_trimtab_keeps(hub: &Hub, mut registered: Value) {
    let declared = hub.chart.iter().find(|object| object["kind"] == "ValidatingWebhookConfiguration").unwrap();
    let mut declared = hub
        .call(
            "POST",
            "ValidatingWebhookConfiguration?dryRun=All",
            "json",
            &with(declared.clone(), json!({"metadata": {"name": "other"}})),
        )
        .unwrap();
    assert_eq!(declared["webhooks"][0]["clientConfig"]["service"]["path"], "/validate");
    for configuration in [&mut declared, &mut registered] {
        configuration["webhooks"].as_array_mut().unwrap().iter_mut().for_each(|entry| entry["clientConfig"] = NULL);
    }
    assert_eq!(declared["webhooks"], registered["webhooks"]);

    let open = json!([{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]);
    hub.call("PATCH", GATE, "json-patch+json", &open).unwrap();
    eventually(|| hub.get(GATE)["webhooks"][0]["failurePolicy"].take(), "Fail");
}

fn binding_and_joining_need_permission(hub: &Hub) {
    hub.apply("ManagedCluster/theirs", in_set("other"));
    let (bind, join) =
        ("managedclustersets/bind for the set \"other\"", "managedclustersets/join for the set \"other\"");
    let misnamed = "must have the name of its spec.clusterSet";
    for (object, body, complaint) in [
        ("ManagedClusterSetBinding/other", binding_of("other"), bind),
        ("ManagedClusterSetBinding/other", binding_of("own"), misnamed),
        ("ManagedClusterSetBinding/other", json!({}), misnamed),
        ("ManagedClusterSetBinding/own", binding_of("own"), ""),
        ("ManagedClusterSetBinding/own", binding_of("other"), misnamed),
        ("ManagedCluster/c1", in_set("other"), join),
        ("ManagedCluster/c1", json!({}), ""),
        ("ManagedCluster/c1", in_set("own"), ""),
        ("ManagedCluster/c1", in_set("other"), join),
        ("ManagedCluster/theirs", in_set("own"), join),
        ("ManagedCluster/theirs", in_set(""), join),
        ("ManagedCluster/theirs", with(in_set("other"), labelled(json!({"a": "b"}))), ""),
    ] {
        // The checks apply even to the field manager that the mutating webhook skips.
        let said = try_as_tenant(hub, "apply --server-side --force-conflicts --field-manager=trimtab", object, body);
        assert!(said.contains(complaint) && said.is_empty() == complaint.is_empty(), "{object}: {said}");
    }
    assert!(hub.replica().metric("trimtab_admissions_total{outcome=\"denied\"}") >= 8.0);
}

fn sets_and_bindings_have_conditions(hub: &Hub) {
    hub.await_reason("ManagedClusterSetBinding/own", "Bound", "ClusterSetNotFound");
    hub.apply("ManagedClusterSet/own", json!({}));
    hub.apply("ManagedClusterSet/none", json!({}));
    hub.await_reason("ManagedClusterSetBinding/own", "Bound", "ClusterSetBound");
    hub.await_reason("ManagedClusterSet/none", "ClusterSetEmpty", "NoClusterMatched");
    hub.apply("ManagedCluster/c2", in_set("own"));
    eventually(
        || condition(&hub.get("ManagedClusterSet/own"), "ClusterSetEmpty")["message"].take(),
        "2 ManagedClusters selected",
    );
}

fn away(value: &str) -> Value {
    with(in_set("own"), tainted(json!([{"key": "away", "value": value, "effect": "NoSelect"}])))
}

fn a_taint_keeps_the_time_of_its_first_write(hub: &Hub) {
    hub.place("p", "tolerations: [{key: away, operator: Exists, tolerationSeconds: 2}]");
    hub.await_pages("p", "c1 c2");
    let tainted = hub.apply("ManagedCluster/c2", away("a"));
    assert!(tainted["spec"]["taints"][0]["timeAdded"].is_string());
    hub.await_pages("p", "c1");
    assert_eq!(hub.apply("ManagedCluster/c2", away("a"))["spec"], tainted["spec"]);
    hub.place("p", "tolerations: [{key: away, operator: Exists, tolerationSeconds: 3600}]");
    hub.await_pages("p", "c1 c2");
}

fn while_it_is_down_only_the_checked_writes_are_refused(hub: &mut Hub) {
    hub.await_reason("Placement/p", "PlacementSatisfied", "AllDecisionsScheduled");
    hub.cluster.stop();
    for (object, body) in [("ManagedClusterSetBinding/none", binding_of("none")), ("ManagedCluster/c3", in_set("own"))]
    {
        assert_mentions(&hub.try_apply(object, body).unwrap_err().message, &["failed calling webhook"]);
    }
    hub.patch("ManagedClusterSetBinding/own", labelled(json!({"a": "b"})));
    assert_eq!(hub.apply("ManagedCluster/c2", away("b"))["spec"]["taints"][0]["timeAdded"], NULL);
    let page = hub.get("PlacementDecision/p-decision-1");

    hub.start();
    let is_released = |cluster: &Value| {
        cluster["metadata"]["managedFields"].as_array().unwrap().iter().all(|it| it["manager"] != "trimtab")
    };
    until(|| hub.get("ManagedCluster/c2"), |it| it["spec"]["taints"][0]["timeAdded"].is_string() && is_released(it));
    hub.settle();
    assert_eq!(hub.get("PlacementDecision/p-decision-1"), page);
}
