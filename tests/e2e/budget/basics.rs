//! Tests the budget that Trimtab generates for a workload.

use std::{collections::BTreeSet, time::Duration};

use super::*;
use crate::plane::Process;

#[test]
fn a_ready_workload_gets_a_budget_that_lets_one_pod_go_at_a_time() {
    let (cluster, budget) = Cluster::protecting_web("{}");

    assert_eq!(label(&budget, "app.kubernetes.io/managed-by"), "trimtab");
    assert_eq!(budget["metadata"]["ownerReferences"][0]["uid"], uid(&cluster.get(WEB)));
    assert_eq!(cluster.evictable("app=web"), 1);
    cluster.await_status(POLICY, "matched", 1);
}

#[test]
fn a_drain_of_the_node_that_has_every_pod_ends_and_is_held_to_the_budget() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{}");
    cluster.cordon_all(true);
    cluster.kubectl("uncordon node-1", &NULL);
    cluster.deploy(WEB, web(2));
    cluster.await_budgets(&["web-trimtab"]);
    cluster.await_health();

    let mut drain = cluster.plane.kubectl();
    drain.args(["drain", "node-1", "--pod-selector=app=web"]);
    let mut drain = Process::spawn(&mut drain, cluster.plane.dir().join("drain.log")).unwrap();
    until(|| drain.log(), |log| log.contains("would violate the pod's disruption budget"));
    eventually(|| cluster.list("Pod?fieldSelector=status.phase=Running").len(), 1);

    cluster.kubectl("uncordon node-2", &NULL);
    assert!(drain.wait(Duration::from_secs(60)).unwrap().success());
    cluster.cordon_all(false);
}

#[test]
fn a_deleted_or_edited_budget_comes_back_and_keeps_other_peoples_annotations() {
    let (cluster, budget) = Cluster::protecting_web("{}");

    cluster.delete(OURS);
    until(|| cluster.get(OURS), |now| now.is_object() && uid(now) != uid(&budget));

    let annotations = json!({"example.com/note": "mine", "trimtab.dev/budget": null});
    let spec = json!({"maxUnavailable": null, "minAvailable": "100%"});
    cluster.patch(OURS, json!({"metadata": {"annotations": annotations}, "spec": spec}));
    let restored = until(|| cluster.get(OURS), |now| now["spec"] == budget["spec"]);
    assert_eq!(annotation(&restored, "example.com/note"), "mine");
    assert_eq!(cluster.evictable("app=web"), 1);
}

#[test]
fn scaling_through_the_subresource_counts() {
    let (cluster, _) = Cluster::protecting_web("{}");

    cluster.kubectl("scale deployment/web --replicas=1", &NULL);
    cluster.await_budgets(&[]);
    until(|| cluster.pods("app=web"), |pods| pods.len() == 1);
    assert_eq!(cluster.evictable("app=web"), 1);

    cluster.kubectl("scale deployment/web --replicas=2", &NULL);
    cluster.await_budgets(&["web-trimtab"]);
}

#[test]
fn labels_follow_the_workload_except_those_that_deployment_tools_track() {
    let (cluster, _) = Cluster::protecting_web("{}");
    let tracking = json!({
        "app.kubernetes.io/instance": "shop",
        "app.kubernetes.io/managed-by": "Helm",
        "argocd.argoproj.io/instance": "shop",
        "helm.sh/chart": "shop-1",
        "kustomize.toolkit.fluxcd.io/name": "shop",
    });
    cluster.patch(OURS, labelled(json!({"theirs": "yes"})));

    cluster.patch(WEB, labelled(with(tracking, json!({"team": "blue"}))));
    let labels = cluster.await_label(OURS, "team", "blue")["metadata"]["labels"].take();
    assert_eq!(labels, json!({"app.kubernetes.io/managed-by": "trimtab", "team": "blue", "theirs": "yes"}));

    cluster.patch(WEB, labelled(json!({"team": null})));
    cluster.await_label(OURS, "team", NULL);
}

#[test]
fn same_named_workloads_of_two_kinds_both_get_a_budget_and_a_taken_name_is_left_to_its_owner() {
    let cluster = Cluster::running();
    // This budget has the name and the label of a generated one, but a user owns it and it selects no Pod.
    let squatter = with(
        selecting(json!({"app": "other"}), json!({"minAvailable": 1})),
        labelled(json!({"app.kubernetes.io/managed-by": "trimtab"})),
    );
    let squatter = cluster.create(OURS, squatter);
    cluster.policy(POLICY, "{}");

    cluster.deploy(WEB, web(2));
    cluster.deploy("StatefulSet/web", web(2));

    cluster.await_budgets(&["web-deployment-trimtab", "web-statefulset-trimtab", "web-trimtab"]);
    assert_eq!(cluster.evictable("app=web"), 2);
    cluster.delete(POLICY);
    cluster.await_budgets(&["web-trimtab"]);
    assert_eq!((uid(&cluster.get(OURS)), &cluster.get(OURS)["spec"]), (uid(&squatter), &squatter["spec"]));
}

#[test]
fn an_override_counts_unless_it_is_zero_or_forbidden() {
    let (cluster, _) = Cluster::protecting_web("{}");
    let allowance = || cluster.get(OURS)["spec"]["maxUnavailable"].take();
    let set = |value: &str| cluster.patch(WEB, annotated(json!({"trimtab.dev/max-unavailable": value})));

    set("50%");
    eventually(allowance, "50%");
    assert_eq!(cluster.evictable("app=web"), 2);

    let web = set("0");
    eventually(allowance, 1);
    assert_mentions(
        &until(|| cluster.events(&web), |events| events.len() == 1)[0],
        &["Warning OverrideRefused", "zero would block"],
    );

    set("2");
    eventually(allowance, 2);
    cluster.policy(POLICY, "{allowOverrides: false}");
    eventually(allowance, 1);
}

#[test]
fn parent_resource_hash_labels_old_and_new_pods_and_the_budget_moves_to_it_in_place() {
    const HASH: &str = "71556441059f2d033fb06b1e73df03598c7ecaa6";
    let cluster = Cluster::running();
    let budget = "PodDisruptionBudget/skipper-ingress-trimtab";
    cluster.policy(POLICY, "{}");
    cluster.deploy("Deployment/skipper-ingress", web(2));
    let before = until(|| cluster.get(budget), Value::is_object);

    cluster.policy(POLICY, "{selectPodsBy: ParentResourceHash}");
    eventually(
        || cluster.get(budget)["spec"]["selector"].take(),
        json!({"matchLabels": {"parent-resource-hash": HASH}}),
    );
    assert_eq!(cluster.evictable(&format!("parent-resource-hash={HASH}")), 1);

    // Trimtab patched only the two original Pods. The evicted Pod's replacement got its label at admission.
    assert_eq!(cluster.pods(&format!("parent-resource-hash={HASH}")).len(), 2);
    let repaired = cluster
        .requests()
        .into_iter()
        .filter(|it| it.resource == "pods" && it.namespace == cluster.namespace && it.is_write());
    assert_eq!(repaired.map(|it| it.name).collect::<BTreeSet<_>>().len(), 2);

    cluster.policy(POLICY, "{}");
    until(|| cluster.pods("parent-resource-hash"), Vec::is_empty);
    assert_eq!((uid(&cluster.get(budget)), &cluster.get(budget)["spec"]), (uid(&before), &before["spec"]));
}

#[test]
fn pods_that_come_while_a_hash_policy_is_not_in_force_are_still_protected() {
    for pause in ["suspend", "dryRun"] {
        let (cluster, _) = Cluster::protecting_web("{selectPodsBy: ParentResourceHash}");
        until(|| cluster.get(OURS), |it| it["spec"]["selector"]["matchLabels"]["parent-resource-hash"].is_string());
        cluster.policy(POLICY, &format!("{{selectPodsBy: ParentResourceHash, {pause}: true}}"));

        cluster.delete("Pod");
        eventually(|| cluster.get(OURS)["spec"]["selector"]["matchLabels"].take(), json!({"app": "web"}));
        eventually(|| cluster.pods("app=web,!parent-resource-hash").len(), 3);
        assert_eq!(cluster.evictable("app=web"), 1);
    }
}
