//! Tests of the report's counts of protected workloads and drainable nodes.

use serde_json::{Value, json};

use super::{
    api::{Budgets, Cost},
    coverage::Coverage,
};
use crate::{
    k8s::{MIRROR, Object, ResourceName},
    report::{Cause, List, Selection, Text},
    testing::with,
    workloads::{Surges, WorkloadKind},
};

fn object(resource: &str, name: &str, base: Value, patch: Value) -> Object {
    let mut manifest = json!({"metadata": {"namespace": "shop", "name": name, "uid": name, "generation": 1}});
    json_patch::merge(&mut manifest, &base);
    json_patch::merge(&mut manifest, &patch);
    Object::from_manifest(resource, &manifest)
}

/// Returns a budget that selects `app: web` and has three healthy Pods.
fn budget(name: &str, allowed: i64, patch: Value) -> Object {
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": allowed,
        "currentHealthy": 3, "desiredHealthy": 3 - allowed, "expectedPods": 3,
    });
    let base = json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}, "status": status});
    object(ResourceName::BUDGETS, name, base, patch)
}

/// Returns a ready Pod of a Job, whose eviction costs nothing that the report lists.
fn pod(node: &str, patch: Value) -> Object {
    let base = json!({
        "metadata": {"labels": {"app": "web"}, "ownerReferences": owned_by("Job", "job")["metadata"]["ownerReferences"]},
        "spec": {"nodeName": node},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    object(ResourceName::PODS, "pod", base, patch)
}

fn owned_by(kind: &str, uid: &str) -> Value {
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner = json!({"apiVersion": version, "kind": kind, "name": uid, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn coverage_of(budgets: impl IntoIterator<Item = Object>, pods: &[Object]) -> Coverage {
    let mut coverage = Coverage::default();
    budgets.into_iter().for_each(|budget| coverage.add_budget(budget));
    pods.iter().for_each(|pod| coverage.evictions.add_pod(pod));
    coverage
}

fn summarize(budgets: impl IntoIterator<Item = Object>, pods: &[Object]) -> Budgets {
    coverage_of(budgets, pods).finish(Some(vec!["a".into(), "b".into()]), &Surges::new(), &Selection::default())
}

fn lines(list: &List<Cause>) -> Vec<String> {
    list.items.iter().map(|cause| format!("{}: {}", cause.name, cause.reason)).collect()
}

#[test]
fn a_budget_with_no_room_blocks_the_nodes_of_its_pods() {
    let found = summarize([budget("web", 0, json!({}))], &[pod("a", json!({})), pod("gone", json!({}))]);
    assert_eq!(lines(&found.nodes.blocked), ["a: shop/web never allows a disruption (needs 3 of 3 healthy)"]);
    assert_eq!((found.nodes.drainable, found.blocking.total), (1, 1));
}

#[test]
fn a_node_with_more_pods_than_may_go_at_once_waits() {
    let found = summarize([budget("web", 1, json!({}))], &["a", "a", "b"].map(|node| pod(node, json!({}))));
    assert_eq!(lines(&found.nodes.waiting), ["a: shop/web lets 1 of its 2 pods here go at a time"]);
    assert_eq!((found.nodes.drainable, found.nodes.blocked.total, found.blocking.total), (1, 0, 0));
}

#[test]
fn two_budgets_block_a_pod_that_each_would_let_go() {
    let all = json!({"spec": {"selector": {"matchLabels": null}}});
    let found = summarize([budget("all", 2, all), budget("web", 2, json!({}))], &[pod("a", json!({}))]);
    assert_eq!(lines(&found.nodes.blocked), ["a: shop/all and shop/web share a pod"]);
    assert_eq!(
        lines(&found.overlapping),
        ["shop/all: shares a pod with shop/web", "shop/web: shares a pod with shop/all"]
    );
}

#[test]
fn a_status_from_before_the_last_edit_blocks() {
    let found = summarize([budget("web", 1, json!({"metadata": {"generation": 2}}))], &[pod("a", json!({}))]);
    assert_eq!(lines(&found.blocking), ["shop/web: has not been seen by the disruption controller"]);
}

#[test]
fn pods_that_a_drain_need_not_ask_about_block_nothing() {
    for patch in [
        json!({"status": {"phase": "Pending"}}),
        json!({"status": {"phase": "Succeeded"}}),
        json!({"status": {"phase": "Failed"}}),
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        json!({"metadata": {"annotations": {MIRROR: "x"}}}),
        owned_by("DaemonSet", "d"),
    ] {
        let found = summarize([budget("web", 0, json!({}))], &[pod("a", patch.clone())]);
        assert_eq!((found.nodes.drainable, found.blocking.total, found.selecting_nothing.total), (2, 0, 0), "{patch}");
    }
}

#[test]
fn an_unready_pod_goes_if_the_budget_is_met_or_always_allows_it() {
    let broken = json!({"status": {"currentHealthy": 1, "desiredHealthy": 2}});
    let lenient = json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, "status": broken["status"]});
    let empty = json!({"status": {"currentHealthy": 0, "desiredHealthy": 0}});
    for (patch, blocked) in [(json!({}), 0), (broken, 1), (lenient, 0), (empty, 1)] {
        let found = summarize([budget("web", 0, patch.clone())], &[pod("a", json!({"status": {"conditions": []}}))]);
        assert_eq!(found.nodes.blocked.total, blocked, "{patch}");
    }
}

#[test]
fn a_budget_selects_nothing_without_a_selector_or_in_another_namespace() {
    let budgets = [
        budget("none", 0, json!({"spec": {"selector": null}})),
        budget("web", 0, json!({"metadata": {"namespace": "other"}})),
    ];
    let found = summarize(budgets, &[pod("a", json!({}))]);
    assert_eq!(found.selecting_nothing.items, ["other/web", "shop/none"].map(Text::of));
    assert_eq!(found.nodes.drainable, 2);
}

#[test]
fn workloads_are_counted_by_whose_budget_is_over_them() {
    let record = json!({"v": 1, "name": "ours", "resource": "deployments.apps", "workload": "mine", "policy": "p"});
    let ours =
        json!({"metadata": {"annotations": {"trimtab.dev/budget": record.to_string()}}, "spec": {"selector": null}});
    let mut coverage =
        coverage_of([budget("ours", 1, ours), budget("web", 1, json!({}))], &[pod("a", owned_by("ReplicaSet", "set"))]);
    coverage.evictions.add_replica_set(&object(
        ResourceName::REPLICA_SETS,
        "set",
        json!({}),
        owned_by("Deployment", "by-pods"),
    ));
    let workloads = [
        ("mine", 2, "x"),
        ("by-template", 2, "web"),
        ("by-pods", 2, "x"),
        ("a-single", 1, "x"),
        ("bare", 2, "x"),
        ("off", 0, "x"),
    ];
    for (name, replicas, app) in workloads {
        let spec = json!({"spec": {"replicas": replicas, "template": {"metadata": {"labels": {"app": app}}}}});
        let workload = object(ResourceName::DEPLOYMENTS, name, spec, json!({}));
        coverage.add_workload(workload, WorkloadKind::Deployment, |it| format!("not {}", it.id.name));
    }
    let found = coverage.finish(None, &Surges::new(), &Selection::default()).workloads;
    assert_eq!((found.by_trimtab, found.by_others), (1, 2));
    assert_eq!(
        Vec::from_iter(found.unprotected.items.iter().map(|it| it.reason.to_string())),
        ["not bare", "not a-single"]
    );
}

fn costs(list: &List<Cost>) -> Vec<String> {
    list.items.iter().map(|cost| format!("{}: {} {}", cost.node, cost.name, cost.reason).trim().into()).collect()
}

#[test]
fn a_drain_that_finishes_can_still_take_workloads_down_and_lose_pods_and_data() {
    let scratch = json!({"spec": {"volumes": [{"emptyDir": {}}]}});
    let pods = [
        pod("a", owned_by("Cluster", "db")),
        pod("a", owned_by("Cluster", "db")),
        pod("a", json!({"metadata": {"ownerReferences": null, "name": "bare"}})),
        pod("a", owned_by("StatefulSet", "spread")),
        pod("b", with(owned_by("StatefulSet", "spread"), scratch)),
    ];
    let found = summarize([], &pods);
    assert_eq!(
        costs(&found.costs.outages),
        ["a: Cluster shop/db all of its 2 ready pods are here, and it has no budget"]
    );
    assert_eq!([costs(&found.costs.bare_pods), costs(&found.costs.empty_dirs)], [["a: shop/bare"], ["b: shop/pod"]]);
    assert_eq!(
        lines(&found.nodes.disruptive),
        ["a: Cluster shop/db would have no ready pod, nothing would recreate Pod shop/bare"]
    );
    assert_eq!(found.nodes.drainable, 1);

    let together = Selection { is_together: true, ..Selection::default() };
    let found = coverage_of([], &pods).finish(None, &Surges::new(), &together);
    assert_eq!((found.costs.outages.total, found.nodes.disruptive.total), (2, 2));
}

#[test]
fn only_a_budget_that_keeps_a_pod_back_prevents_an_outage() {
    let pods = ["a"; 3].map(|node| pod(node, owned_by("StatefulSet", "web")));
    let outages = [0, 2, 3].map(|allowed| summarize([budget("web", allowed, json!({}))], &pods).costs.outages.total);
    assert_eq!(outages, [0, 0, 1]);
}

#[test]
fn a_surge_prevents_an_outage_and_unblocks_a_budget_that_is_met() {
    let judge = |budget: Option<Object>, surge| {
        let mut coverage = coverage_of(budget, &[pod("a", owned_by("ReplicaSet", "set"))]);
        coverage.evictions.add_replica_set(&object(
            ResourceName::REPLICA_SETS,
            "set",
            json!({}),
            owned_by("Deployment", "web"),
        ));
        coverage.finish(None, &[("web".into(), surge)].into(), &Selection::default())
    };
    for budget in [None, Some(budget("web", 0, json!({})))] {
        assert_eq!(lines(&judge(budget, Ok(())).nodes.waiting), ["a: Deployment shop/web would be surged"]);
    }
    let degraded = budget("web", 0, json!({"status": {"currentHealthy": 2}}));
    assert_eq!(judge(Some(degraded), Ok(())).nodes.blocked.total, 1);
    assert_eq!(
        costs(&judge(None, Err("it cannot".into())).costs.outages),
        ["a: Deployment shop/web its only ready pod is here; no surge: it cannot"]
    );
}

#[test]
fn bare_pods_use_a_budget_up_for_good() {
    let pods = ["a"; 2].map(|node| pod(node, json!({"metadata": {"ownerReferences": null}})));
    let found = summarize([budget("web", 1, json!({}))], &pods);
    assert_eq!(lines(&found.blocking), ["shop/web: lets 1 pod go, and nothing would replace the bare Pods"]);
}

#[test]
fn a_budget_that_cannot_be_evaluated_is_quoted() {
    let failed = json!({"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": "no scale"});
    let status = json!({"status": {"observedGeneration": null, "conditions": [failed]}});
    let found = summarize([budget("web", 0, status)], &[pod("a", json!({}))]);
    assert_eq!(lines(&found.blocking), ["shop/web: allows no disruption (SyncFailed: no scale)"]);
}

#[test]
fn a_budget_that_misses_a_pod_or_lets_all_go_protects_nothing() {
    let reasons = |limit: Value, second_app: &str| {
        let second = with(owned_by("StatefulSet", "web"), json!({"metadata": {"labels": {"app": second_app}}}));
        let pods = [pod("a", owned_by("StatefulSet", "web")), pod("b", second)];
        let mut coverage = coverage_of([budget("web", 1, json!({"spec": limit}))], &pods);
        let workload = object(ResourceName::STATEFUL_SETS, "web", json!({"spec": {"replicas": 2}}), json!({}));
        coverage.add_workload(workload, WorkloadKind::StatefulSet, |_| unreachable!());
        let found = coverage.finish(None, &Surges::new(), &Selection::default()).workloads;
        Vec::from_iter(found.unprotected.items.iter().map(|it| it.reason.to_string()))
    };
    assert_eq!(reasons(json!({"maxUnavailable": 1}), "web"), [""; 0]);
    assert_eq!(reasons(json!({"maxUnavailable": 1}), "other"), ["budget shop/web leaves out 1 of its pods"]);
    for limit in [json!({"maxUnavailable": "100%"}), json!({"maxUnavailable": 2}), json!({"minAvailable": 0})] {
        assert_eq!(reasons(limit, "web"), ["budget shop/web lets all of its pods go"]);
    }
}
