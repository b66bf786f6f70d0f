//! Tests that Trimtab recovers when the API server restarts, stops answering or throttles it.

use super::{POLICY, Production};
use crate::fixture::*;

/// Edits the policy, and asserts that every replica loads it and that both admission and repair apply it.
fn assert_converges(production: &Production) {
    production.policy(POLICY, "{match: {resources: [services]}, labels: {team: blue, after: 'yes'}}");
    eventually(|| production.list("Service?labelSelector=!after").len(), 0);
    eventually(|| production.pods.metric("trimtab_policies{state=\"ready\"}"), 2.0);
    assert_eq!(label(&production.create("Service/last", json!({"spec": {"clusterIP": "None"}})), "after"), "yes");
}

#[test]
fn it_rides_out_hung_connections_and_a_restart_that_expires_its_watches() {
    let mut production = Production::running();
    production.cluster.discard_afterwards();
    production.create("Service/doomed", json!({"spec": {"clusterIP": "None"}}));
    let stream = Stream::start(&production);
    let lists = |production: &Production| {
        production.requests().iter().filter(|it| it.verb == "list" && it.resource == "services").count()
    };
    let before = lists(&production);

    // No watch sees this deletion, and the restarted API server cannot replay it, so only a relist can find it.
    for pod in &production.pods.running {
        pod.network.hang();
        pod.network.route_to(Vec::new());
    }
    production.delete("Service/doomed");
    production.cluster.plane.restart_api_server().unwrap();
    for pod in &production.pods.running {
        pod.network.route_to(vec![production.plane.api_address()]);
    }

    until(|| lists(&production), |lists| *lists >= before + 2);
    assert!(stream.finish().unanswered > 0);
    production.await_status(POLICY, "matched", 0);
    assert_converges(&production);
}

#[test]
fn an_eviction_waits_although_hung_connections_hide_the_cordon() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    cluster.permit_drains();
    cluster.submit("DrainPolicy/d", "{}");
    cluster.apply("Deployment/web", workload(1, json!({"app": "web"})));
    let pod = until(|| cluster.list("Pod"), |pods| pods.iter().any(is_ready)).remove(0);
    let production = Production::on(cluster, json!({"drains": {"enabled": true}}));
    let evict = |pod: &str| production.try_evict(&format!("Pod/{pod}"));
    eventually(|| production.pods.metric("trimtab_caches_synced"), 2.0);
    _ = until(|| (evict("none"), production.pods.metric("trimtab_evictions_total")), |(_, reviews)| *reviews > 0.0);

    for replica in &production.pods.running {
        replica.network.hang();
        replica.network.route_to(Vec::new());
    }
    production.kubectl(&format!("cordon {}", pod["spec"]["nodeName"].as_str().unwrap()), &NULL);

    assert_eq!(evict(name(&pod)).unwrap_err().0, 429);
}

#[test]
fn it_rides_out_too_many_requests() {
    let production = Production::running();
    let stream = Stream::start(&production);
    let no_share =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    production.apply("PriorityLevelConfiguration/starved", json!({"spec": {"type": "Limited", "limited": no_share}}));
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": "trimtab", "namespace": OWN_NAMESPACE}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "starved"}, "matchingPrecedence": 2, "rules": [rule]});
    production.apply("FlowSchema/starved", json!({"spec": spec}));

    let turned_away = || production.requests().iter().filter(|it| it.code == 429).count();
    let (mut round, before) = (0, turned_away());
    let provoke = || {
        round += 1;
        production
            .submit(POLICY, &format!("{{match: {{resources: [services]}}, labels: {{team: blue, round: '{round}'}}}}"));
        stream.await_more();
        turned_away() - before
    };
    until(provoke, |refused| *refused >= 10);
    production.delete("FlowSchema/starved");

    assert_converges(&production);
    stream.finish_unbroken();
}
