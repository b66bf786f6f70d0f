//! Tests the changes that are never made, whatever a policy says.

use serde_json::{Value, json};

use super::fixture::{Cluster, annotated, config_map, namespace, pod, replica_set};
use crate::{
    k8s::{Digest, Key, LAST_APPLIED},
    keys::phase::{Hold, Phase},
    policy::Category,
    testing::{controlled_by, with},
};

fn enforcing(labels: Value) -> Cluster {
    Cluster::of(json!({"mode": "Enforce", "labels": labels}))
}

#[test]
fn a_label_that_a_pods_controller_selects_by_is_neither_overwritten_nor_added() {
    let selector =
        json!({"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}]});
    let cluster = enforcing(json!({"app": "x", "canary": "x", "team": "x"})).knowing(&replica_set(selector));
    let outcome = cluster.admit(&pod(json!({"app": "web", "team": "a"})));
    assert_eq!(outcome.manifest["metadata"]["labels"], json!({"app": "web", "team": "x"}));
    assert_eq!(
        outcome.decision.warnings[0],
        "trimtab: MetadataPolicy/p cannot set label app: the Pod's controller selects by it"
    );
}

#[test]
fn an_adopted_label_that_a_pods_controller_selects_by_is_not_removed() {
    let set = replica_set(json!({"matchLabels": {"app": "web"}}));
    let cluster = Cluster::of(json!({"adopt": true, "labels": {"app": "web"}})).knowing(&set);
    let adopted = cluster.repair(&pod(json!({"app": "web"})));
    assert_eq!(cluster.then(&[]).repair(&adopted.manifest).label("app"), Some("web"));
}

#[test]
fn where_the_controller_is_unknown_no_label_that_the_pod_came_with_is_overwritten() {
    let outcome = enforcing(json!({"team": "x", "tier": "x"})).admit(&pod(json!({"team": "a"})));
    assert_eq!(outcome.manifest["metadata"]["labels"], json!({"team": "a", "tier": "x"}));
}

#[test]
fn an_unknown_namespace_neither_sets_nor_removes_a_key() {
    let by_selector = json!({"labels": {"team": "a"}, "match": {"namespaceSelector": {"matchLabels": {"team": "a"}}}});
    let by_template = json!({"labels": {"team": "{{ namespace.metadata.labels.team | default('') }}"}});
    for spec in [by_selector, by_template] {
        let knowing = |labels| Cluster::of(spec.clone()).knowing(&namespace(labels));
        let ours = knowing(json!({"team": "a"})).admit(&config_map(Value::Null));
        assert_eq!(ours.label("team"), Some("a"));
        assert_eq!(knowing(Value::Null).repair(&ours.manifest).label("team"), None);
        assert!(Cluster::of(spec.clone()).repair(&ours.manifest).is_quiet());
        assert!(Cluster::of(spec).repair(&config_map(Value::Null)).is_quiet());
    }
}

#[test]
fn an_annotation_that_does_not_fit_costs_only_itself() {
    let cluster = Cluster::of(json!({"labels": {"team": "a"}, "annotations": {"big": "x".repeat(9000), "small": "x"}}));
    let outcome = cluster.admit(&annotated(config_map(Value::Null), json!({LAST_APPLIED: "x".repeat(250_000)})));
    assert_eq!((outcome.label("team"), outcome.annotation("small")), (Some("a"), Some("x")));
    assert_eq!(outcome.annotation("big"), None);
    assert!(outcome.decision.warnings[0].contains("cannot set annotation big"));
}

#[test]
fn a_label_is_not_set_where_its_record_would_not_fit() {
    let full = annotated(config_map(Value::Null), json!({"a": "x".repeat(256 * 1024 - 10)}));
    let outcome = enforcing(json!({"team": "a"})).admit(&full);
    assert!(outcome.is_quiet());
    assert!(outcome.messages(Category::Unresolved).contains("256 KiB"));
}

#[test]
fn a_kubelets_request_gets_only_the_labels_that_a_kubelet_may_set() {
    let allowed = json!({"example.com/a": "x", "node.kubernetes.io/a": "x", "topology.kubernetes.io/zone": "x"});
    let forbidden = json!({"node-role.kubernetes.io/a": "x", "topology.kubernetes.io/rack": "x", "k8s.io/a": "x"});
    let all = with(allowed.clone(), forbidden);
    let (cluster, node) = (enforcing(all.clone()), json!({"kind": "Node", "metadata": {"name": "n"}}));
    let registered = cluster.decide(&node, Phase::Admission { stored: None, by_kubelet: true }).manifest;
    assert_eq!(registered["metadata"]["labels"], allowed);
    assert_eq!(cluster.repair(&registered).manifest["metadata"]["labels"], all);
}

#[test]
fn what_kubernetes_might_refuse_is_kept_out_of_admission() {
    let cost = Cluster::of(json!({"annotations": {"controller.kubernetes.io/pod-deletion-cost": "high"}}));
    assert!(cost.admit(&pod(Value::Null)).is_quiet());
    assert!(!cost.repair(&pod(Value::Null)).is_quiet());
    for (level, is_set) in [("baseline", true), ("strict", false)] {
        let outcome = enforcing(json!({"pod-security.kubernetes.io/enforce": level})).admit(&namespace(Value::Null));
        assert_eq!(outcome.is_quiet(), !is_set);
    }
}

#[test]
fn a_value_that_was_refused_is_not_tried_again_but_another_is() {
    let holds = [(Key::label("team"), Hold::Refused { value: Some(Digest::of("a")), cause: "no".into() })].into();
    let repair =
        |value| enforcing(json!({"team": value})).decide(&config_map(Value::Null), Phase::Repair { holds: &holds });
    assert!(repair("a").is_quiet());
    assert_eq!(repair("b").label("team"), Some("b"));
}

#[test]
fn deleted_objects_controlled_replica_sets_and_system_namespaces_are_left_alone() {
    let set = replica_set(json!({}));
    let cluster = enforcing(json!({"team": "a"}));
    assert!(!cluster.repair(&set).is_quiet());
    for metadata in [
        json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        json!({"ownerReferences": controlled_by(&set)}),
        json!({"namespace": "kube-system"}),
        json!({"namespace": "trimtab-system"}),
    ] {
        assert!(cluster.repair(&with(set.clone(), json!({"metadata": metadata}))).is_quiet(), "{metadata}");
    }
}
