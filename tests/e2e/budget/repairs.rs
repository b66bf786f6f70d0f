//! Tests the defaults on users' budgets that do not come from their own writes.

use std::fs;

use super::*;

#[test]
fn existing_budgets_get_the_defaults_on_request_and_their_owner_can_still_apply_others() {
    let cluster = Cluster::running();
    cluster.deploy(WEB, web(3));
    cluster.apply(THEIRS, selecting(json!({"app": "web"}), json!({})));
    let spec = |more: &str| format!("{{unhealthyPodEvictionPolicy: AlwaysAllow, {more}}}");
    let defaults =
        || ["maxUnavailable", "unhealthyPodEvictionPolicy"].map(|field| cluster.get(THEIRS)["spec"][field].take());
    cluster.policy(POLICY, &spec(""));
    cluster.policy(POLICY, &spec("repairUserBudgets: true, dryRun: true"));
    let pending = cluster.await_status(POLICY, "pending", 1)["examples"]["pending"].take();
    assert_mentions(pending, &["theirs", "set spec.unhealthyPodEvictionPolicy and spec.maxUnavailable"]);
    cluster.settle();
    assert_eq!(defaults(), [NULL, NULL]);

    cluster.policy(POLICY, &spec("repairUserBudgets: true"));
    eventually(defaults, [json!(1), json!("AlwaysAllow")]);
    assert_eq!(cluster.evictable("app=web"), 1);
    cluster.settle();
    cluster.apply(
        THEIRS,
        selecting(json!({"app": "web"}), json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "IfHealthyBudget"})),
    );
    cluster.settle();
    assert_eq!(defaults(), [NULL, json!("IfHealthyBudget")]);
}

#[test]
fn a_budget_that_helm_installs_before_its_workload_draws_no_warning() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{}");
    let budget =
        |name: &str| manifest(&format!("PodDisruptionBudget/{name}"), selecting(json!({"app": "web"}), json!({})));
    until(
        || cluster.kubectl("create --dry-run=server -f -", &budget("probe")),
        |it| it.contains("selects no workload"),
    );

    let chart = cluster.plane.dir().join(&cluster.namespace);
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    fs::write(chart.join("templates/budget.yaml"), budget("theirs").to_string()).unwrap();
    fs::write(chart.join("templates/web.yaml"), manifest(WEB, web(2)).to_string()).unwrap();
    let output =
        cluster.plane.helm().args(["install", "web", "--namespace", &cluster.namespace]).arg(chart).output().unwrap();
    let printed = format!("{output:?}");
    assert!(output.status.success() && !printed.contains("selects no workload"), "{printed}");
    assert_mentions(printed, &["set spec.maxUnavailable"]);
}
