//! Tests when a replica becomes ready whose caches take long to fill.

use crate::{fixture::*, plane::Proxy};

#[test]
fn a_cold_replica_becomes_ready_and_admits_only_once_no_other_is_ready() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.policy("MetadataPolicy/team", "{match: {resources: [configmaps]}, labels: {team: blue}}");
    cluster.policy("PodPolicy/dns", "pod: {dnsConfig: {options: [{name: ndots, value: '2'}]}}");
    cluster.create("NodePolicy/pool", json!({"spec": {"labels": {"pool": "general"}}}));
    cluster.observed("NodePolicy/pool");
    cluster.stop();
    let own = cluster.within(OWN_NAMESPACE);
    own.create("Deployment/trimtab", workload(1, json!({"app": "trimtab"})));
    eventually(|| own.get("Deployment/trimtab")["status"]["readyReplicas"].take(), 1);

    let proxy = Proxy::start(&cluster.plane).unwrap();
    proxy.silence(&["list configmaps", "list pods"]);
    let asked = || cluster.requests().iter().filter(|it| it.verb == "get" && it.resource == "deployments").count();
    let (before, replica) = (asked(), Replica::behind(&cluster.plane, &proxy, cluster.webhook_port, &[]));
    until(asked, |now| *now >= before + 4);
    assert_mentions(replica.admin("/readyz"), &["503", "filling the caches"]);

    own.patch("Deployment/trimtab", json!({"spec": {"replicas": 0}}));
    let replica = replica.await_ready();
    assert_eq!(label(&cluster.create("ConfigMap/new", json!({})), "team"), "blue");
    assert_eq!(cluster.create("Pod/new", pod(json!({})))["spec"]["dnsConfig"]["options"][0]["name"], "ndots");
    let node = manifest("Node/new", json!({}));
    let pool = || label(&cluster.call("POST", "Node?dryRun=All", "json", &node).unwrap(), "pool");
    assert_eq!((pool(), replica.metric("trimtab_caches_synced")), (NULL, 0.0));
    proxy.silence(&[]);
    eventually(|| replica.metric("trimtab_caches_synced"), 1.0);
    assert_eq!(pool(), "general");
}
