//! Tests which workloads a drain surges, and how far.

use super::*;

#[test]
fn a_node_of_awkward_workloads_is_drained_and_each_keeps_what_it_allows_for() {
    let cluster = Drains::with_policy("{}");
    let claim = yaml("spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}");
    cluster.create("PersistentVolumeClaim/data", claim);
    // Each row has the workload, its budget, and the fewest ready Pods and the most Pods that it may ever have.
    let mounts =
        "template: {spec: {nodeName: node-1, volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}";
    let opted_out = with(app("opted-out", 1, "{}"), annotated(json!({"trimtab.dev/surge": "false"})));
    let rows = [
        ("Deployment/single", app("single", 1, "{}"), None, [1, 2]),
        ("Deployment/guarded", app("guarded", 1, "{}"), Some("minAvailable: 1"), [1, 2]),
        ("Deployment/patient", app("patient", 1, "minReadySeconds: 6"), None, [1, 2]),
        ("Deployment/bare", app("bare", 3, "{}"), None, [3, 4]),
        ("Deployment/all", app("all", 2, "{}"), Some("minAvailable: 100%"), [2, 3]),
        (
            "Deployment/none",
            app("none", 4, "strategy: {rollingUpdate: {maxSurge: 2}}"),
            Some("maxUnavailable: 0"),
            [4, 6],
        ),
        ("Deployment/roomy", app("roomy", 2, "{}"), Some("maxUnavailable: 1"), [1, 2]),
        ("Deployment/recreate", app("recreate", 1, "strategy: {type: Recreate}"), None, [0, 1]),
        ("Deployment/flat", app("flat", 1, "strategy: {rollingUpdate: {maxSurge: 0}}"), None, [0, 1]),
        ("Deployment/loose", app("loose", 1, "strategy: {rollingUpdate: {maxUnavailable: 1}}"), None, [0, 1]),
        ("Deployment/disk", app("disk", 1, mounts), None, [0, 1]),
        ("Deployment/opted-out", opted_out, None, [0, 1]),
        ("StatefulSet/stateful", app("stateful", 1, "{}"), None, [0, 1]),
    ];
    let app_of = |object: &str| object.split_once('/').unwrap().1.to_owned();
    rows.iter()
        .for_each(|(object, _, limit, _)| limit.iter().for_each(|limit| cluster.add_budget(&app_of(object), limit)));
    cluster.deploy_on("node-1", &rows.each_ref().map(|(object, body, ..)| (*object, body.clone())));
    cluster.await_budget_statuses();
    let status = cluster.await_status(POLICY, "unresolved", 4);
    assert_eq!(status["matched"], 12);
    assert_mentions(&status["examples"]["unresolved"], &["disk", "its volume data may not be usable on two Nodes"]);
    let plan = trimtab()
        .env("KUBECONFIG", cluster.plane.kubeconfig(crate::plane::User::Admin))
        .args(["plan", "-v", "-n", &cluster.namespace])
        .output()
        .unwrap();
    let reasons =
        ["a drain surges it, by 2 Pods at a time", "no surge: its strategy is Recreate", "its budget allows evictions"];
    assert_mentions(String::from_utf8_lossy(&plan.stdout), &reasons);

    let counts = PodCounts::start(&cluster);
    assert_mentions(cluster.drain("node-1"), &["waiting for a replacement of Pod single-"]);
    assert_eq!(counts.extremes(), rows.iter().map(|(object, .., extremes)| (app_of(object), *extremes)).collect());
    let writes = cluster.requests().into_iter().filter(|it| it.namespace == cluster.namespace && it.is_write());
    let writes = std::collections::BTreeSet::from_iter(
        writes.map(|it| format!("{} {}{}", it.verb, it.resource, it.subresource)),
    );
    assert_eq!(Vec::from_iter(writes), ["create events", "patch pods"]);
    cluster.await_event("Deployment/single", &["Normal Surging", "Pod single-"]);
    cluster.await_event("Deployment/recreate", &["Warning NotSurged", "its strategy is Recreate"]);
    assert_eq!(cluster.replica().metric("trimtab_evictions_total{outcome=\"timed_out\"}"), 0.0);
    eventually(|| cluster.replica().metric("trimtab_detached_pods"), 0.0);
    assert_eq!(cluster.ledger(), NULL);
    cluster.delete("PersistentVolumeClaim/data");
}

#[test]
fn an_eviction_waits_no_longer_than_the_timeout_and_the_replacement_keeps_its_head_start() {
    let cluster = Drains::with_policy("timeout: 3s");
    cluster.deploy_on("node-1", &[(WEB, slow_web(1))]);
    let drain = cluster.start_drain("node-1");
    let pods = until(|| cluster.staying_pods(), |pods| pods.len() == 2);
    // kubectl asks every five seconds, so only its first attempt is refused.
    assert_eq!(finish(drain).matches("waiting for a replacement").count(), 1);
    assert_eq!(name(&cluster.await_no_surge(1)[0]), name(pods.iter().find(|pod| !is_ready(pod)).unwrap()));
    cluster.await_event(WEB, &["Warning SurgeTimedOut", "trimtab.dev/surge"]);
}

#[test]
fn only_a_real_eviction_of_a_ready_pod_from_a_draining_node_waits() {
    let cluster = Drains::with_policy("{}");
    let pods = cluster.deploy_on("node-1", &[(WEB, slow_web(3))]);
    let [first, second, third] = [0, 1, 2].map(|place| object_of(&pods[place]));
    assert_eq!(cluster.try_evict(&first), Ok(()));

    cluster.kubectl("cordon node-1", &NULL);
    let before = cluster.get(&second);
    cluster.drain("node-1 --dry-run=server");
    let eviction = eviction_of(name(&before));
    cluster.call("POST", &format!("{second}/eviction?dryRun=All"), "json", &eviction).unwrap();
    assert_eq!(cluster.get(&second), before);

    cluster.patch(&third, annotated(json!({"kubelet.test/ready": "false"})));
    until(|| cluster.get(&third), |pod| !is_ready(pod));
    assert_eq!(cluster.try_evict(&third), Ok(()));
    cluster.assert_waits(&second);
}

#[test]
fn always_surges_beside_a_budget_and_a_policy_that_is_not_in_force_only_counts() {
    let mut cluster = Drains::with_policy("when: Always");
    cluster.add_budget("web", "maxUnavailable: 1");
    let pods = cluster.deploy_on("node-1", &[(WEB, slow_web(2))]);
    cluster.surge(&object_of(&pods[0]));

    cluster.policy(POLICY, "{when: Always, dryRun: true}");
    cluster.await_no_surge(2);
    cluster.await_status(POLICY, "pending", 1);
    assert!(!cluster.get(CONFIGURATION).to_string().contains("pods/eviction"));

    cluster.stop();
    cluster.0.start();
    let ready = condition(&cluster.policy(POLICY, "when: Always"), "Ready");
    assert_eq!([&ready["status"], &ready["reason"]], ["False", "Disabled"]);
    assert_mentions(&ready["message"], &["drains.enabled"]);
    assert!(!cluster.get(CONFIGURATION).to_string().contains("pods/eviction"));
}

#[test]
fn several_nodes_are_drained_at_once_and_so_is_the_node_of_a_replacement() {
    let cluster = Drains::with_policy("{}");
    cluster.deploy_on("node-2", &[("Deployment/pair", app("pair", 1, "{}"))]);
    cluster.deploy_on("node-1", &[(WEB, slow_web(1))]);
    cluster.kubectl("cordon node-2 node-3", &NULL);
    cluster.deploy("Deployment/pair", app("pair", 2, "{}"));
    let counts = PodCounts::start(&cluster);

    cluster.kubectl("uncordon node-2", &NULL);
    let first = cluster.start_drain("node-1");
    until(|| cluster.list("Pod?labelSelector=app=web"), |pods| pods.iter().any(|pod| node_of(pod) == "node-2"));
    cluster.make_ready();
    cluster.kubectl("uncordon node-3", &NULL);
    let second = cluster.start_drain("node-2");
    until(|| cluster.list("Pod?labelSelector=app=web"), |pods| pods.iter().any(|pod| node_of(pod) == "node-3"));
    finish(first);
    cluster.make_ready();
    finish(second);
    assert!(cluster.await_no_surge(3).iter().all(|pod| node_of(pod) == "node-3"));
    assert_eq!(counts.extremes(), [("pair".into(), [2, 3]), ("web".into(), [1, 2])].into());
}

#[test]
fn a_hard_spread_ends_as_it_would_without_trimtab() {
    let cluster = Drains::with_policy("{}");
    let spread = |app: &str| {
        let constraint = "maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule";
        format!(
            "template: {{spec: {{topologySpreadConstraints: [{{{constraint}, labelSelector: {{matchLabels: {{app: {app}}}}}}}]}}}}"
        )
    };
    cluster.deploy_on("node-1", &[("Deployment/single", app("single", 1, &spread("single")))]);
    cluster.deploy(WEB, app("web", 3, &spread("web")));
    let counts = PodCounts::start(&cluster);
    cluster.drain("node-1");
    cluster.kubectl("uncordon node-1", &NULL);
    let nodes = || {
        std::collections::BTreeSet::from_iter(
            cluster.list("Pod?labelSelector=app=web").iter().map(|it| node_of(it).to_owned()),
        )
    };
    eventually(|| Vec::from_iter(nodes()), NODES);
    assert_eq!(counts.extremes(), [("single".into(), [1, 2]), ("web".into(), [2, 3])].into());
    cluster.await_event(WEB, &["NotSurged", "topology spread"]);
}
