//! Tests `--placement-alone`, with which Trimtab also does the work of Open Cluster Management's other hub controllers.

use super::*;

/// These steps share one test, because a control plane that has had the placement CRDs is not reused.
#[test]
fn it_does_a_hubs_duties() {
    let mut hub = Hub::new(Cluster::stopped(), true);
    hub.install_crds();
    tenants::admit(&hub);
    hub.start();

    tenants::binding_and_joining_need_permission(&hub);
    sets_and_bindings_have_conditions(&hub);
    a_taint_keeps_the_time_of_its_first_write(&hub);
    while_it_is_down_the_checks_hold_and_refuse_nothing_else(&mut hub);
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
    hub.await_pages("p", "c2 mine");
    let tainted = hub.apply("ManagedCluster/c2", away("a"));
    assert!(tainted["spec"]["taints"][0]["timeAdded"].is_string());
    hub.await_pages("p", "mine");
    assert_eq!(hub.apply("ManagedCluster/c2", away("a"))["spec"], tainted["spec"]);
    hub.place("p", "tolerations: [{key: away, operator: Exists, tolerationSeconds: 3600}]");
    hub.await_pages("p", "c2 mine");
}

fn while_it_is_down_the_checks_hold_and_refuse_nothing_else(hub: &mut Hub) {
    hub.await_reason("Placement/p", "PlacementSatisfied", "AllDecisionsScheduled");
    hub.cluster.stop();
    tenants::await_checks(hub);
    hub.apply("ManagedClusterSetBinding/none", binding_of("none"));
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
