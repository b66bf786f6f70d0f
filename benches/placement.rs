//! Measures the time from a cold start until every Placement is satisfied, with as many Placements as clusters.

use std::time::Instant;

use crate::{
    fixture::*,
    measure::*,
    plane::{User, fleet::Fleet},
};

pub fn run(count: usize) {
    let by_region = json!({"topologyKey": "region", "topologyKeyType": "Label", "maxSkew": 1});
    schedule(count, "", &json!({}));
    schedule(count, ", spread by region", &json!({"spec": {"spreadPolicy": {"spreadConstraints": [by_region]}}}));
}

fn schedule(count: usize, how: &str, more: &Value) {
    let cluster = bare_cluster();
    cluster.install_placement();
    let fleet = Fleet { namespace: &cluster.namespace, clusters: count, placements: count, clusters_each: 10 };
    RUNTIME.block_on(async { fleet.create(&cluster.plane.client(User::Admin).await?, more).await }).unwrap();

    let (began, trimtab) = (Instant::now(), spawn(&cluster, cluster.webhook_port, &["--placement"]));
    let written = || trimtab.metric("trimtab_repairs_total{reconciler=\"placements\",outcome=\"written\"}");
    patiently(|| written() >= count as f64 && trimtab.metric("trimtab_queue_depth") == 0.0);
    patiently(|| cluster.list("Placement").iter().all(|it| it["status"]["numberOfSelectedClusters"] == 10));
    let figures = format!("{:.1} s, {}", began.elapsed().as_secs_f64(), usage(&trimtab.process));
    row(&format!("{count} Placements over {count} clusters{how}"), figures);
}
