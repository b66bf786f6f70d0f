//! Tests BudgetPolicies that are edited, compete for a workload or are deleted.

use super::*;

#[test]
fn changing_or_replacing_a_policy_never_leaves_the_workload_unprotected() {
    let (cluster, budget) = Cluster::protecting_web("{}");
    let allowance = || cluster.get(OURS)["spec"]["maxUnavailable"].take();

    cluster.policy(POLICY, "{maxUnavailable: 2, nameSuffix: other}");
    eventually(allowance, 2);

    cluster.delete(POLICY);
    cluster.policy("BudgetPolicy/heir", "{maxUnavailable: 34%}");
    eventually(allowance, "34%");
    eventually(|| cluster.ledger()[POLICY].take(), NULL);

    assert_eq!((uid(&cluster.get(OURS)), cluster.budget_writes("delete")), (uid(&budget), 0));
}

#[test]
fn a_policy_that_generates_none_exempts_the_workloads_that_it_wins() {
    let (cluster, _) = Cluster::protecting_web("{}");
    cluster.deploy("Deployment/api", workload(2, json!({"app": "api"})));
    cluster.patch(WEB, labelled(json!({"batch": "yes"})));

    cluster.policy(
        "BudgetPolicy/exempt",
        "{priority: 1, generate: false, match: {selector: {matchLabels: {batch: 'yes'}}}}",
    );

    cluster.await_budgets(&["api-trimtab"]);
    assert_eq!(cluster.evictable("app=web"), 3);
    assert_mentions(cluster.await_status(POLICY, "overridden", 1), &["goes to BudgetPolicy/exempt"]);
}

#[test]
fn a_dry_run_counts_the_budgets_that_it_would_make() {
    let cluster = Cluster::running();
    cluster.deploy(WEB, web(2));

    cluster.policy(POLICY, "{dryRun: true}");

    assert_mentions(cluster.await_status(POLICY, "pending", 1), &["create budget web-trimtab"]);
    cluster.settle();
    cluster.await_budgets(&[]);
}

#[test]
fn the_ignore_annotation_and_a_namespace_that_stops_matching_each_withdraw_the_budget() {
    let (cluster, _) = Cluster::protecting_web(
        "{match: {namespaceSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}}}",
    );

    cluster.patch(WEB, annotated(json!({"trimtab.dev/ignore": "true"})));
    cluster.await_budgets(&[]);
    cluster.patch(WEB, annotated(json!({"trimtab.dev/ignore": null})));
    cluster.await_budgets(&["web-trimtab"]);

    cluster.patch(&format!("Namespace/{}", cluster.namespace), labelled(json!({"exempt": "yes"})));
    cluster.await_budgets(&[]);
}

#[test]
fn a_policy_deleted_while_trimtab_is_down_is_still_withdrawn() {
    let (mut cluster, _) = Cluster::protecting_web("{}");
    cluster.stop();

    cluster.delete(POLICY);
    cluster.start();

    cluster.await_budgets(&[]);
    eventually(|| cluster.ledger(), json!({}));
}
