//! Counts the requests that fail while the node of a single replica is drained, without a DrainPolicy and with one.

use super::{RealNodes, traffic::server};
use crate::{fixture::*, plane::guests::NAMES};

#[test]
#[ignore = "run it with `make test-nodes`"]
fn a_single_replica_serves_throughout_a_drain() {
    let nodes = RealNodes::start();
    nodes.create_namespace(OWN_NAMESPACE, json!({}));
    nodes.deploy(&json!({"drains": {"enabled": true}}));

    assert!(failures(&nodes, "no policy", NULL) > 0);
    nodes.policy("DrainPolicy/default", "{}");
    failures(&nodes, "a DrainPolicy", NULL);
    assert_eq!(
        failures(&nodes, "a DrainPolicy and a preStop pause", json!({"preStop": {"sleep": {"seconds": 10}}})),
        0
    );

    // The real Job must be able to run, or the uninstall would fail.
    let uninstall = ["uninstall", "trimtab", "--namespace", OWN_NAMESPACE, "--timeout=3m"];
    chart::succeeds(nodes.plane.helm().args(uninstall));
    nodes.show("an uninstall runs `trimtab reattach` in a Job");
}

/// Drains the node of both the server and Trimtab's leader, and returns how many requests have failed meanwhile.
fn failures(nodes: &RealNodes, what: &str, lifecycle: Value) -> usize {
    let node = spread_trimtab(nodes);
    let preferred = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let affinity =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preferred}]});
    let server = server(1, json!({"lifecycle": lifecycle}), json!({"affinity": {"nodeAffinity": affinity}}));
    let failed = nodes.failures(&format!("a drain with {what}"), server, || {
        assert_eq!(nodes.list("Pod")[0]["spec"]["nodeName"], node);
        nodes.kubectl(&format!("drain {node} --timeout=4m"), &NULL);
    });
    nodes.kubectl(&format!("uncordon {node}"), &NULL);
    failed
}

/// Puts one replica of Trimtab on each node, and returns the leader's node.
fn spread_trimtab(nodes: &RealNodes) -> &'static str {
    let mut replicas = nodes.await_replicas();
    while replicas[0]["spec"]["nodeName"] == replicas[1]["spec"]["nodeName"] {
        nodes.own().delete(&format!("Pod/{}", name(&replicas[0])));
        replicas = nodes.await_replicas();
    }
    let holder = || nodes.own().get("Lease/trimtab")["spec"]["holderIdentity"].to_string();
    let holder = until_on_guests(holder, |holder| replicas.iter().any(|pod| holder.contains(name(pod))));
    let leader = replicas.iter().find(|pod| holder.contains(name(pod))).unwrap();
    NAMES.into_iter().find(|node| leader["spec"]["nodeName"] == *node).unwrap()
}
