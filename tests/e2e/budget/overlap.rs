//! Tests that Trimtab's budget gives way when a second budget selects the same Pod, which would block its eviction.

use super::*;

fn theirs(selector: Value) -> Value {
    json!({"spec": {"selector": selector, "maxUnavailable": 2}})
}

#[test]
fn our_budget_yields_to_every_kind_of_selector_that_covers_the_pods_and_returns() {
    let (cluster, _) = Cluster::protecting_web("{}");

    for selector in [
        json!({"matchLabels": {"app": "web"}}),
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "api"]}]}),
        json!({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}),
        json!({}),
    ] {
        cluster.create(THEIRS, theirs(selector));
        cluster.await_budgets(&["theirs"]);
        assert_eq!(cluster.evictable("app=web"), 2);

        cluster.delete(THEIRS);
        cluster.await_budgets(&["web-trimtab"]);
    }
}

#[test]
fn a_budget_that_selects_none_of_the_pods_does_not_displace_ours() {
    let (cluster, budget) = Cluster::protecting_web("{}");
    let elsewhere = cluster.create_namespace(&format!("{}-other", cluster.namespace), json!({}));

    cluster.create("PodDisruptionBudget/null", theirs(NULL));
    cluster.create(THEIRS, theirs(json!({"matchLabels": {"app": "web", "tier": "cache"}})));
    elsewhere.create(THEIRS, theirs(json!({})));
    cluster.settle();

    assert_eq!(uid(&cluster.get(OURS)), uid(&budget));
    assert_eq!(cluster.evictable("app=web"), 1);
}

#[test]
fn our_budget_yields_only_while_a_pod_has_a_label_that_another_budget_selects() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{}");
    cluster.create(THEIRS, theirs(json!({"matchLabels": {"role": "primary"}})));
    cluster.deploy("StatefulSet/db", workload(2, json!({"app": "db"})));
    cluster.await_budgets(&["db-trimtab", "theirs"]);

    cluster.patch("Pod/db-0", labelled(json!({"role": "primary"})));
    cluster.await_budgets(&["theirs"]);

    // The disruption controller updates only one of a Pod's two budgets, so the user's may be stale until it is edited.
    cluster.patch(THEIRS, annotated(json!({"nudge": "1"})));
    // The evicted Pod's replacement does not have the `role` label.
    until(|| cluster.evict("Pod/db-0"), |is_evicted| *is_evicted);
    cluster.await_budgets(&["db-trimtab", "theirs"]);
}

#[test]
fn a_jobs_pod_with_the_same_labels_does_not_block_evictions() {
    let (cluster, _) = Cluster::protecting_web("{}");
    let finished =
        json!({"metadata": {"annotations": {"kubelet.test/phase": "Succeeded"}}, "spec": {"restartPolicy": "Never"}});

    cluster.create("Job/migrate", json!({"spec": {"template": with(pod(json!({"app": "web"})), finished)}}));
    eventually(|| cluster.get("Job/migrate")["status"]["succeeded"].take(), 1);

    assert_eq!(cluster.evictable("pod-template-hash"), 1);
}

#[test]
fn a_sibling_with_one_more_label_keeps_its_own_budget() {
    let (cluster, budget) = Cluster::protecting_web("{}");

    cluster.deploy("Deployment/canary", workload(2, json!({"app": "web", "track": "canary"})));

    cluster.await_budgets(&["canary-trimtab", "web-trimtab"]);
    assert_eq!((cluster.evictable("track=canary"), cluster.evictable("!track")), (1, 1));
    assert_eq!(uid(&cluster.get(OURS)), uid(&budget));

    // A budget for the sibling alone does not cover `web`.
    cluster.create(THEIRS, theirs(json!({"matchLabels": {"track": "canary"}})));
    cluster.await_budgets(&["theirs", "web-trimtab"]);
    assert_eq!(cluster.evictable("app=web"), 3);
}

#[test]
fn our_budget_yields_even_under_a_suspended_invalid_or_deleted_policy() {
    let (cluster, _) = Cluster::protecting_web("{deletionPolicy: Keep}");
    let invalid = "{deletionPolicy: Keep, match: {selector: {matchLabels: {a: 'b c'}}}}";

    for spec in [Some("{deletionPolicy: Keep, suspend: true}"), Some(invalid), None] {
        match spec {
            Some(spec) => drop(cluster.policy(POLICY, spec)),
            None => cluster.delete(POLICY),
        }
        cluster.settle();
        cluster.await_budgets(&["web-trimtab"]);

        cluster.create(THEIRS, theirs(json!({})));
        cluster.await_budgets(&["theirs"]);

        cluster.delete(THEIRS);
        cluster.policy(POLICY, "{deletionPolicy: Keep}");
        cluster.await_budgets(&["web-trimtab"]);
    }
}
