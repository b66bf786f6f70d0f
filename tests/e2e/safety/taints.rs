//! Tests that a NodePolicy's taints neither lock Trimtab out nor evict Pods from many Nodes at once.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::fixture::*;

const POLICY: &str = "NodePolicy/p";

/// Returns a spec that puts this taint on the test's Nodes that have the label `pool: a`.
fn tainting(cluster: &Cluster, key: &str, effect: &str) -> Value {
    let selector = json!({"matchLabels": {"test": cluster.namespace, "pool": "a"}});
    json!({"match": {"selector": selector}, "taints": [{"key": key, "effect": effect}]})
}

/// Registers a healthy Node, and returns it as admission has left it.
fn join(cluster: &Cluster, name: &str, pool: &str) -> Value {
    let (object, healthy) = (format!("Node/{name}"), cluster.get("Node/node-1")["status"].take());
    let node = with(labelled(json!({"test": cluster.namespace, "pool": pool})), json!({"status": healthy}));
    let admitted = cluster.create(&object, node);
    until(|| cluster.get(&object), |node| !has_taint(node, "node.kubernetes.io/not-ready"));
    admitted
}

fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}

fn count_tainted(cluster: &Cluster, key: &str) -> usize {
    cluster.list("Node").iter().filter(|node| has_taint(node, key)).count()
}

#[test]
fn a_taint_that_trimtab_does_not_tolerate_spares_its_last_node() {
    let cluster = Cluster::running();
    let names = Vec::from_iter((0..6).map(|n| format!("own-{n}")));
    names.iter().for_each(|name| drop(join(&cluster, name, "a")));
    // The gate keeps Trimtab's Pods Pending, so they say nothing about where it can run.
    let pod_spec = json!({"nodeSelector": {"test": cluster.namespace}, "schedulingGates": [{"name": "closed"}]});
    let own = cluster.within(OWN_NAMESPACE);
    let deploy = |pod_spec: &Value| {
        let template = json!({"spec": {"template": {"spec": pod_spec}}});
        own.apply("Deployment/trimtab", with(workload(2, json!({"app": "trimtab"})), template))
    };
    deploy(&pod_spec);

    let spec = tainting(&cluster, "first", "NoSchedule");
    let plan = cluster.plan("--verbose", &[manifest(POLICY, json!({"spec": spec}))]);
    cluster.policy(POLICY, &spec.to_string());
    cluster.settle();
    assert_eq!(count_tainted(&cluster, "first"), 5);
    let toleration = "{key: first, operator: Exists, effect: NoSchedule}";
    assert_mentions(plan, &[toleration]);
    assert_mentions(cluster.await_hold(POLICY, "Toleration", 1), &[toleration]);
    assert!(has_taint(&join(&cluster, "own-new", "a"), "first"));
    cluster.delete("Node/own-new");

    deploy(&with(pod_spec, json!({"tolerations": [yaml(toleration)]})));
    eventually(|| count_tainted(&cluster, "first"), 6);

    // All Nodes begin to match at the same moment, so each review sees the others still open.
    names.iter().for_each(|name| drop(cluster.patch(&format!("Node/{name}"), labelled(json!({"pool": "b"})))));
    cluster.policy(POLICY, &tainting(&cluster, "second", "NoSchedule").to_string());
    cluster.settle();
    let api: &Api = &cluster;
    thread::scope(|scope| {
        for name in &names {
            scope.spawn(move || api.patch(&format!("Node/{name}"), labelled(json!({"pool": "a"}))));
        }
    });
    cluster.settle();
    assert_eq!(count_tainted(&cluster, "second"), 5);
    cluster.await_hold(POLICY, "Toleration", 1);
}

#[test]
fn a_taint_that_evicts_pods_goes_on_one_node_at_a_time_also_across_a_failover() {
    const PAUSE: Duration = Duration::from_secs(4);
    let mut cluster = Cluster::running();
    for name in ["busy-1", "busy-2", "busy-3", "empty"] {
        join(&cluster, name, "b");
    }
    for name in ["busy-1", "busy-2", "busy-3"] {
        cluster.create(&format!("Pod/{name}"), with(pod(json!({})), json!({"spec": {"nodeName": name}})));
    }
    let spec = with(tainting(&cluster, "out", "NoExecute"), json!({"evictionPause": "4s"}));
    cluster.policy(POLICY, &spec.to_string());
    cluster.settle();

    let began = Instant::now();
    let admitted = ["busy-1", "busy-2", "busy-3", "empty"]
        .map(|name| has_taint(&cluster.patch(&format!("Node/{name}"), labelled(json!({"pool": "a"}))), "out"));
    assert_eq!(admitted, [false, false, false, true]);
    let holds = until(|| cluster.get(POLICY)["status"]["holds"].take(), Value::is_array);
    assert_mentions(holds, &["TaintPace", "one Node at a time, with a pause of 4s"]);
    until(|| count_tainted(&cluster, "out"), |nodes| *nodes >= 3);
    assert!(began.elapsed() >= PAUSE);

    // The new leader cannot know when the last taint was written, so it begins with a pause.
    cluster.stop();
    let (began, before) = (Instant::now(), count_tainted(&cluster, "out"));
    cluster.start();
    eventually(|| count_tainted(&cluster, "out"), 4);
    assert!(before == 3 && began.elapsed() >= PAUSE);
    until(|| cluster.list("Pod"), Vec::is_empty);
}
