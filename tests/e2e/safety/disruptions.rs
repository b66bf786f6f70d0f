//! Tests that no change takes a Pod out of a Service or restarts a workload, unless its policy allows that.

use crate::fixture::*;

const POLICY: &str = "MetadataPolicy/p";

fn pods_with(api: &Api, selector: &str) -> usize {
    api.list(&format!("Pod?labelSelector={selector}")).len()
}

#[test]
fn a_label_that_a_service_selects_by_is_not_changed_until_the_policy_allows_it() {
    let cluster = Cluster::running();
    let labels = json!({"tier": "front"});
    cluster.serve(&labels, &labels);
    cluster.create("Pod/unserved", pod(json!({"tier": "back"})));
    cluster.create("NetworkPolicy/wall", json!({"spec": {"podSelector": {"matchLabels": {"tier": "back"}}}}));
    for tier in ["back", "gold"] {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"tier": tier}}});
        cluster.create(&format!("PodDisruptionBudget/{tier}"), json!({"spec": spec}));
    }
    let scope = json!({"resources": ["pods"], "namespaceSelector": {"matchLabels": {"test": cluster.namespace}}});
    let spec = json!({"match": scope, "mode": "Enforce", "labels": {"tier": "gold", "team": "blue"}});
    let allowed = with(spec.clone(), json!({"allowDisruption": true}));

    let plan = |spec: &Value| cluster.plan("--verbose", &[manifest(POLICY, json!({"spec": spec}))]);
    assert_mentions(plan(&spec), &["would take the Pod out of Service front", "the Pod leaves NetworkPolicy wall"]);
    let budgets = ["leaves budget back", "enters budget gold"];
    assert_mentions(plan(&allowed), &[&["the Pod leaves Service front"], &budgets[..]].concat());

    cluster.policy(POLICY, &spec.to_string());
    assert_mentions(cluster.await_hold(POLICY, "Service", 3), &["Service front", "allowDisruption"]);
    assert_eq!(label(&cluster.patch("Pod/p-1", annotated(json!({"edit": "1"}))), "tier"), "front");
    assert_eq!(label(&cluster.create("Pod/new", pod(labels)), "tier"), "front");
    cluster.settle();
    assert_eq!([pods_with(&cluster, "team=blue"), pods_with(&cluster, "tier=gold"), cluster.endpoints()], [5, 1, 3]);

    cluster.policy(POLICY, &allowed.to_string());
    eventually(|| cluster.endpoints(), 0);
}

#[test]
fn a_label_of_ours_that_a_service_has_come_to_select_by_outlives_its_policy_until_the_service_lets_go() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{match: {resources: [pods]}, labels: {team: blue, tier: gold}, deletionPolicy: Withdraw}");
    cluster.serve(&json!({"team": "blue"}), &json!({"app": "web"}));

    cluster.delete(POLICY);
    eventually(|| pods_with(&cluster, "tier"), 0);
    cluster.settle();
    assert_eq!(cluster.endpoints(), 3);
    assert_eq!(cluster.replica().metric("trimtab_held_objects{"), 3.0);

    cluster.patch("Service/front", json!({"spec": {"selector": {"team": null, "app": "web"}}}));
    eventually(|| pods_with(&cluster, "team"), 0);
    eventually(|| cluster.ledger()[POLICY].take(), NULL);
    assert_eq!(cluster.endpoints(), 3);
}

#[test]
fn a_repair_that_another_webhook_would_answer_with_a_rollout_is_held() {
    let cluster = Cluster::running();
    let web = cluster.deploy("Deployment/web", workload(1, json!({"app": "web"})));
    let injector = Neighbour::injector("web");
    cluster.register(&injector, "Mutating", "deployments.apps", &["CREATE", "UPDATE"]);
    cluster.deploy("Deployment/other", workload(1, json!({"app": "other"})));
    let scope =
        json!({"resources": ["deployments.apps"], "namespaceSelector": {"matchLabels": {"test": cluster.namespace}}});
    let spec = json!({"match": scope, "labels": {"team": "blue"}});
    assert_mentions(cluster.plan("--verify", &[manifest(POLICY, json!({"spec": spec}))]), &["can restart Pods"]);

    cluster.policy(POLICY, &spec.to_string());
    assert_mentions(cluster.await_hold(POLICY, "PodTemplate", 1), &["web", "can restart Pods"]);
    cluster.await_label("Deployment/other", "team", "blue");
    assert_eq!(cluster.get("Deployment/web")["spec"], web["spec"]);
    assert_eq!(cluster.list("ReplicaSet").len(), 2);

    cluster.policy(POLICY, &with(spec, json!({"allowDisruption": true})).to_string());
    assert_ne!(cluster.await_label("Deployment/web", "team", "blue")["spec"], web["spec"]);
}
