//! Counts the requests that fail while the node of a single replica is drained, without a DrainPolicy and with one.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::RealNodes;
use crate::{fixture::*, plane::guests::NAMES};

/// The pause between two requests.
const PACE: Duration = Duration::from_millis(50);
/// Like most servers, this one takes a moment to start, and stops listening as soon as it is told to.
const SERVER: &str = "trap 'exit 0' TERM; sleep 3; httpd -f -p 8080 -h /www & wait";

#[test]
#[ignore = "run it with `make test-nodes`"]
fn a_single_replica_serves_throughout_a_drain() {
    let nodes = RealNodes::start();
    nodes.create_namespace(OWN_NAMESPACE, json!({}));
    nodes.deploy(&json!({"drains": {"enabled": true}}));
    nodes.apply("ConfigMap/page", json!({"data": {"index.html": "up"}}));
    let service =
        nodes.apply("Service/web", yaml("spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}"));
    let address = service["spec"]["clusterIP"].as_str().unwrap();

    assert!(failures(&nodes, address, "no policy", NULL) > 0);
    nodes.policy("DrainPolicy/default", "{}");
    failures(&nodes, address, "a DrainPolicy", NULL);
    assert_eq!(
        failures(&nodes, address, "a DrainPolicy and a preStop pause", json!({"preStop": {"sleep": {"seconds": 10}}})),
        0
    );

    // The real Job must be able to run, or the uninstall would fail.
    let uninstall = ["uninstall", "trimtab", "--namespace", OWN_NAMESPACE, "--timeout=3m"];
    chart::succeeds(nodes.plane.helm().args(uninstall));
    nodes.show("an uninstall runs `trimtab reattach` in a Job");
}

/// Drains the node of both the server and Trimtab's leader, and returns how many requests have failed meanwhile.
fn failures(nodes: &RealNodes, address: &str, what: &str, lifecycle: Value) -> usize {
    let node = spread_trimtab(nodes);
    deploy_on(nodes, node, lifecycle);
    until_on_guests(|| nodes.guests.get(address), Result::is_ok).unwrap();

    let is_over = AtomicBool::new(false);
    let answers = thread::scope(|scope| {
        let (guests, is_over) = (&nodes.guests, &is_over);
        let client = scope.spawn(move || {
            let request = || (!is_over.load(Relaxed)).then(|| (thread::sleep(PACE), guests.get(address).is_ok()).1);
            Vec::from_iter(std::iter::from_fn(request))
        });
        let drained = nodes.try_kubectl(&format!("drain {node} --timeout=4m"), &NULL);
        let is_back = || nodes.get("Deployment/web")["status"]["readyReplicas"] == 1 && guests.get(address).is_ok();
        let is_back = (0..120).any(|_| is_back() || (thread::sleep(Duration::from_secs(1)), false).1);
        is_over.store(true, Relaxed);
        assert!(drained.status.success() && is_back, "{drained:?}");
        client.join().unwrap()
    });
    nodes.kubectl(&format!("uncordon {node}"), &NULL);
    nodes.delete("Deployment/web");
    until_on_guests(|| nodes.list("Pod"), Vec::is_empty);
    let failed = answers.iter().filter(|is_ok| !**is_ok).count();
    nodes.show(&format!("a drain with {what}: {failed} of {} requests failed", answers.len()));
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

fn deploy_on(nodes: &RealNodes, node: &str, lifecycle: Value) {
    let container = json!({
        "name": "web", "image": "localhost/busybox:1", "command": ["/usr/local/bin/busybox", "sh", "-c", SERVER],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        "volumeMounts": [{"name": "page", "mountPath": "/www"}], "lifecycle": lifecycle,
    });
    let preferred = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let spec = json!({
        "containers": [container], "terminationGracePeriodSeconds": 30,
        "volumes": [{"name": "page", "configMap": {"name": "page"}}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preferred}]}},
    });
    nodes.apply(
        "Deployment/web",
        with(workload(1, json!({"app": "web"})), json!({"spec": {"template": {"spec": spec}}})),
    );
    until_on_guests(|| nodes.get("Deployment/web"), |it| it["status"]["readyReplicas"] == 1);
    assert_eq!(nodes.list("Pod")[0]["spec"]["nodeName"], node);
}
