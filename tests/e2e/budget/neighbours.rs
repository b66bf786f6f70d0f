//! Tests budgets among operators, deployment tools and quotas, and after the ledger is lost.

use super::*;

#[test]
fn a_budget_that_any_object_owns_gets_no_defaults() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{unhealthyPodEvictionPolicy: AlwaysAllow}");
    let operator = cluster.create("ConfigMap/kafka", json!({}));
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "kafka", "uid": uid(&operator), "controller": false});
    let budget = selecting(json!({"app": "kafka"}), json!({"maxUnavailable": 1}));

    cluster
        .create("PodDisruptionBudget/kafka", with(budget.clone(), json!({"metadata": {"ownerReferences": [owner]}})));
    assert_eq!(cluster.create(THEIRS, budget)["spec"]["unhealthyPodEvictionPolicy"], "AlwaysAllow");
    cluster.settle();
    assert_eq!(cluster.get("PodDisruptionBudget/kafka")["spec"]["unhealthyPodEvictionPolicy"], NULL);
}

#[test]
fn labels_that_a_tool_prunes_by_are_not_copied() {
    let (cluster, _) = Cluster::protecting_web("{copyLabels: ['!example.com/*']}");
    cluster.patch(WEB, labelled(json!({"team": "a", "objectset.rio.cattle.io/hash": "b", "example.com/set": "c"})));

    let budget = cluster.await_label(OURS, "team", "a");
    assert_eq!([label(&budget, "objectset.rio.cattle.io/hash"), label(&budget, "example.com/set")], [NULL, NULL]);
}

#[test]
fn plan_and_the_report_warn_of_a_quota_that_our_budgets_fill() {
    let cluster = Cluster::running();
    cluster.create("ResourceQuota/one", json!({"spec": {"hard": {"count/poddisruptionbudgets.policy": "1"}}}));
    until(|| cluster.get("ResourceQuota/one")["status"]["used"].take(), Value::is_object);
    cluster.deploy(WEB, web(3));
    let spec = json!({"match": {"namespaceSelector": {"matchLabels": {"test": cluster.namespace}}}});
    assert_mentions(
        cluster.plan("--verbose", &[manifest(POLICY, json!({"spec": spec}))]),
        &["ResourceQuota", "limit on budgets is 1"],
    );

    cluster.policy(POLICY, "{}");
    cluster.await_budgets(&["web-trimtab"]);
    assert_mentions(&cluster.fresh_report()["budgets"]["fullQuotas"], &[&format!("{}/one", cluster.namespace)]);
}

#[test]
fn our_budget_yields_to_a_users_even_when_its_policy_and_the_ledger_are_gone() {
    let (mut cluster, budget) = Cluster::protecting_web("{}");
    cluster.stop();
    cluster.delete(POLICY);
    cluster.within(OWN_NAMESPACE).delete("ConfigMap/trimtab-ledger");
    cluster.start();
    cluster.settle();
    assert_eq!(uid(&cluster.get(OURS)), uid(&budget));

    cluster.create(THEIRS, selecting(json!({"app": "web"}), json!({"maxUnavailable": 2})));
    cluster.await_budgets(&["theirs"]);
}

#[test]
fn a_budget_that_is_kept_selects_the_pods_of_later_rollouts() {
    let (cluster, _) = Cluster::protecting_web("{selectPodsBy: ParentResourceHash, deletionPolicy: Keep}");
    let selector = || cluster.get(OURS)["spec"]["selector"]["matchLabels"].take();
    until(selector, |labels| labels["app"].is_null());

    cluster.delete(POLICY);
    eventually(selector, json!({"app": "web"}));
    let old = cluster.pods("app=web");
    cluster.kubectl("rollout restart deployment/web", &NULL);
    until(|| cluster.pods("app=web"), |pods| pods.len() == 3 && pods.iter().all(|pod| !old.contains(pod)));
    assert_eq!(cluster.evictable("app=web"), 1);
}
