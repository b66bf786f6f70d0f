//! Measures how long it takes to drain many single replicas at once, with the real controller manager and scheduler.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams};

use crate::{fixture::*, measure::*, plane::User};

const WORKLOADS: usize = 100;
/// `kubectl drain` waits for 5 s, which would hide most of the time that Trimtab takes.
const RETRY: Duration = Duration::from_secs(1);

pub fn run() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    cluster.permit_drains();
    let trimtab = spawn(&cluster, cluster.webhook_port, &["--drains"]).await_ready();
    cluster.create("DrainPolicy/all", json!({"spec": {}}));
    cluster.kubectl("cordon node-2 node-3", &NULL);
    for app in (0..WORKLOADS).map(|number| format!("app-{number}")) {
        cluster.create(&format!("Deployment/{app}"), workload(1, json!({"app": app})));
    }
    let first = await_pods_other_than(&cluster, &[]);
    let pods =
        kube::Api::<Pod>::namespaced(RUNTIME.block_on(cluster.plane.client(User::Admin)).unwrap(), &cluster.namespace);

    // With nothing in the way, this is how long the cluster takes to start the slowest of as many Pods.
    let mut second = Vec::new();
    let start = milliseconds(|| {
        let now = DeleteParams::default().grace_period(0);
        RUNTIME.block_on(join_all(first.iter().map(async |name| pods.delete(name, &now).await.unwrap())));
        second = await_pods_other_than(&cluster, &first);
    });
    row(&format!("{WORKLOADS} deleted Pods have ready replacements"), format_args!("{:.1} s", start / 1000.0));

    cluster.kubectl("uncordon node-2 node-3", &NULL);
    cluster.kubectl("cordon node-1", &NULL);
    patiently(|| {
        cluster.get("DrainPolicy/all")["status"]["matched"] == WORKLOADS && trimtab.metric("trimtab_idle") == 1.0
    });
    let counts = PodCounts::start(&cluster);
    let evict = async |name: &String| {
        while let Err(error) = pods.evict(name, &EvictParams::default()).await {
            assert!(matches!(&error, kube::Error::Api(status) if status.code == 429), "{error}");
            tokio::time::sleep(RETRY).await;
        }
    };
    let drain = async { tokio::time::timeout(LIMIT, join_all(second.iter().map(evict))).await };
    let took = milliseconds(|| drop(RUNTIME.block_on(drain).unwrap()));
    let beyond = (took - start) / 1000.0 - RETRY.as_secs_f64();
    row(
        "as many are drained",
        format_args!("{:.1} s, which is {beyond:.1} s more than that and a retry", took / 1000.0),
    );
    let went_down = counts.extremes().values().filter(|[fewest_ready, _]| *fewest_ready == 0).count();
    row("  workloads that were without a ready Pod", went_down);
    row("  Trimtab", usage(&trimtab.process));
}

/// Waits until each workload has one Pod, which is ready and is not among `old`. Returns their names.
fn await_pods_other_than(cluster: &Cluster, old: &[String]) -> Vec<String> {
    let is_new = |pod: &Value| is_ready(pod) && !old.iter().any(|it| it == name(pod));
    let pods = until(|| cluster.list("Pod"), |pods| pods.len() == WORKLOADS && pods.iter().all(is_new));
    pods.iter().map(|pod| name(pod).into()).collect()
}
