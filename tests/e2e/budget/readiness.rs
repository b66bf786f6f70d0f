//! Tests the budgets of workloads that are not ready.

use jiff::{SignedDuration, Timestamp};

use super::*;

const SINCE: &str = "trimtab.dev/non-ready-since";

#[test]
fn a_workload_gets_no_budget_until_it_has_been_fully_ready() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, "{}");
    let unready = json!({"spec": {"template": annotated(json!({"kubelet.test/ready": "false"}))}});
    cluster.apply(WEB, with(web(2), unready));
    let pods = until(|| cluster.pods("app=web"), |pods| pods.len() == 2);

    cluster.set_ready(&pods[0], true);
    eventually(|| cluster.get(WEB)["status"]["readyReplicas"].take(), 1);
    cluster.settle();
    cluster.await_budgets(&[]);

    cluster.set_ready(&pods[1], true);
    cluster.await_budgets(&["web-trimtab"]);
}

#[test]
fn after_its_ttl_a_degraded_workload_no_longer_blocks_and_when_ready_it_is_protected_again() {
    let (cluster, _) = Cluster::protecting_web("{nonReadyTTL: 1h}");
    let pods = cluster.pods("app=web");
    cluster.set_ready(&pods[0], false);
    until(|| cluster.get(OURS), |it| annotation(it, SINCE).is_string() && it["status"]["disruptionsAllowed"] == 0);
    assert!(!cluster.evict(&pods[1]));
    cluster.set_ready(&pods[0], true);
    eventually(|| annotation(&cluster.get(OURS), SINCE), NULL);

    cluster.patch(WEB, annotated(json!({"trimtab.dev/non-ready-ttl": "2s"})));
    let degraded_at = Timestamp::now();
    cluster.set_ready(&pods[0], false);

    // Nothing else changes in the cluster, so only Trimtab's own timer can remove the budget.
    cluster.await_budgets(&[]);
    assert!(Timestamp::now() >= degraded_at + SignedDuration::from_secs(2));
    assert!(cluster.evict(&pods[1]));
    cluster.set_ready(&pods[0], true);
    cluster.await_budgets(&["web-trimtab"]);
}

#[test]
fn the_ttl_runs_on_across_a_restart() {
    let (mut cluster, _) = Cluster::protecting_web("{nonReadyTTL: 1h}");
    cluster.set_ready(&cluster.pods("app=web")[0], false);
    until(|| annotation(&cluster.get(OURS), SINCE), Value::is_string);
    cluster.stop();

    let almost_an_hour_ago = Timestamp::now() - SignedDuration::from_secs(3597);
    cluster.patch(OURS, annotated(json!({SINCE: almost_an_hour_ago})));
    cluster.start();
    cluster.await_budgets(&[]);

    cluster.stop();
    cluster.start();
    cluster.settle();
    cluster.await_budgets(&[]);
}

#[test]
fn a_bad_ttl_falls_back_to_the_policys_with_one_event() {
    let (mut cluster, _) = Cluster::protecting_web("{nonReadyTTL: 1s}");
    let web = cluster.patch(WEB, annotated(json!({"trimtab.dev/non-ready-ttl": "a while"})));

    cluster.set_ready(&cluster.pods("app=web")[0], false);

    cluster.await_budgets(&[]);
    // The second Event is about the budget's removal.
    assert_mentions(until(|| cluster.events(&web), |it| it.len() == 2).concat(), &["a while", "not a duration"]);
    cluster.stop();
    cluster.start();
    cluster.settle();
    let events =
        cluster.requests().into_iter().filter(|it| it.resource == "events" && it.namespace == cluster.namespace);
    assert_eq!(Vec::from_iter(events.map(|it| it.verb)), ["get", "create", "create", "get"]);
}

#[test]
fn always_allow_lets_unready_pods_go_while_the_healthy_stay() {
    let (cluster, _) = Cluster::protecting_web("{unhealthyPodEvictionPolicy: AlwaysAllow}");
    let pods = cluster.pods("app=web");
    cluster.await_health();

    pods[..2].iter().for_each(|pod| cluster.set_ready(pod, false));
    eventually(|| cluster.get(OURS)["status"]["currentHealthy"].take(), 1);

    assert_eq!([cluster.evict(&pods[2]), cluster.evict(&pods[0])], [false, true]);
}

#[test]
fn a_budget_that_its_ttl_deletes_leaves_an_event_and_the_true_reason_in_the_report() {
    let (cluster, _) = Cluster::protecting_web("{nonReadyTTL: 1s}");
    cluster.set_ready(&cluster.pods("app=web")[0], false);
    cluster.await_budgets(&[]);

    let events = until(|| cluster.events(&cluster.get(WEB)), |events| !events.is_empty());
    assert_mentions(&events[0], &["Warning BudgetDeleted", "TTL"]);
    assert_mentions(&cluster.fresh_report()["budgets"], &["TTL"]);
}

#[test]
fn readiness_that_flaps_is_no_fight_and_costs_no_budget() {
    let (cluster, budget) = Cluster::protecting_web("{nonReadyTTL: 1h}");
    let pod = &cluster.pods("app=web")[0];
    for is_ready in [false, true].repeat(8) {
        cluster.set_ready(pod, is_ready);
        eventually(|| annotation(&cluster.get(OURS), SINCE).is_null(), is_ready);
    }
    cluster.settle();
    assert_eq!(uid(&cluster.get(OURS)), uid(&budget));
    assert!(!cluster.get(POLICY)["status"].to_string().contains("reverting"));
}
