//! Tests `groupBy`.

use super::*;

#[test]
fn the_statefulsets_of_a_quorum_share_one_budget_as_members_come_and_go() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{}");
    let deploy =
        |zone: &str| cluster.deploy(&format!("StatefulSet/db-{zone}"), workload(2, json!({"app": "db", "zone": zone})));
    for zone in ["a", "b", "c"] {
        deploy(zone);
        until(|| cluster.get(&format!("PodDisruptionBudget/db-{zone}-trimtab")), Value::is_object);
    }
    assert_eq!(cluster.evictable("app=db"), 3);

    let first = cluster.get("PodDisruptionBudget/db-a-trimtab");
    cluster.policy(POLICY, "groupBy: [app]");
    cluster.await_budgets(&["db-a-trimtab"]);
    assert_eq!(uid(&cluster.get("PodDisruptionBudget/db-a-trimtab")), uid(&first));
    assert_eq!(cluster.evictable("app=db"), 1);
    assert_eq!(cluster.fresh_report()["budgets"]["workloads"]["byTrimtab"], 3);

    cluster.policy(POLICY, "{groupBy: [app], suspend: true}");
    cluster.settle();
    assert_eq!(cluster.evictable("app=db"), 1);

    cluster.policy(POLICY, "groupBy: [app]");
    cluster.delete("StatefulSet/db-a");
    cluster.await_budgets(&["db-b-trimtab"]);
    eventually(|| cluster.get("PodDisruptionBudget/db-b-trimtab")["status"]["expectedPods"].take(), 4);
    assert_eq!(cluster.evictable("app=db"), 1);

    cluster.policy(POLICY, "{}");
    cluster.await_budgets(&["db-b-trimtab", "db-c-trimtab"]);
    assert_eq!(cluster.evictable("app=db"), 2);
}
