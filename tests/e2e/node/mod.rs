//! Tests NodePolicy, with writes by kubelets and by administrators.

mod joining;

use std::{collections::BTreeSet, thread};

use crate::{fixture::*, plane::User};

const POLICY: &str = "NodePolicy/p";
const JOINER: &str = "Node/joiner";
const DELAY: &str = "node-agent.gardener.cloud/reconciliation-delay";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Applies a policy that matches only the test's own Nodes.
fn policy(cluster: &Cluster, policy: &str, spec: &str) -> Value {
    cluster.policy(
        policy,
        &with(yaml(spec), json!({"match": {"selector": {"matchLabels": {"test": cluster.namespace}}}})).to_string(),
    )
}

fn node(cluster: &Cluster) -> Value {
    labelled(json!({"test": cluster.namespace}))
}

/// Returns the Node's taints in sorted order, without those that Kubernetes sets.
fn taints(node: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let taints = taints.map(|it| format!("{}={}:{}", text(&it["key"]), text(&it["value"]), text(&it["effect"])));
    BTreeSet::from_iter(taints.filter(|taint| !taint.starts_with("node.kubernetes.io/"))).into_iter().collect()
}

fn delays(cluster: &Cluster) -> Vec<String> {
    let nodes = cluster.list(&format!("Node?labelSelector=test={}", cluster.namespace));
    nodes.iter().map(|node| annotation(node, DELAY).as_str().unwrap_or_default().into()).collect()
}

#[test]
fn a_kubelet_registers_tainted_until_its_facts_arrive_and_is_never_refused() {
    let cluster = Cluster::running();
    let kubelet = Api::new(&cluster.plane, User::Kubelet, "");
    let spec = r#"
        labels:
          topology.kubernetes.io/zone: "{{ facts.files.zone }}"
          topology.kubernetes.io/rack: r1
          node-role.kubernetes.io/worker: ""
          example.com/os: linux
        taints:
          - {key: waiting, effect: "{% if not facts %}NoSchedule{% endif %}"}
          - {key: edge, value: "{{ facts.files.zone }}", effect: "{% if facts.files.site == 'edge' %}NoExecute{% endif %}"}
          - {key: edge, effect: PreferNoSchedule}
        stagger: {}
        deletionPolicy: Withdraw"#;
    policy(&cluster, POLICY, spec);
    policy(
        &cluster,
        "MetadataPolicy/m",
        "{match: {resources: [nodes]}, labels: {node-restriction.kubernetes.io/pool: a}}",
    );

    let registered = kubelet.create(JOINER, node(&cluster));
    assert_eq!(taints(&registered), ["edge=:PreferNoSchedule", "waiting=:NoSchedule"]);
    assert_eq!([label(&registered, "example.com/os"), annotation(&registered, DELAY)], ["linux", "0s"]);
    cluster.await_label(JOINER, "node-role.kubernetes.io/worker", "");
    cluster.await_label(JOINER, "node-restriction.kubernetes.io/pool", "a");

    cluster.apply("NodeFacts/joiner", json!({"spec": {"facts": {"files": {"zone": "eu 1", "site": "edge"}}}}));
    let with_facts = ["edge=:PreferNoSchedule", "edge=eu_1:NoExecute"];
    cluster.await_label(JOINER, ZONE, "eu_1");
    // The label may have come with another controller's write, and admission never removes a taint.
    eventually(|| taints(&cluster.get(JOINER)), with_facts);
    cluster.kubectl("taint node joiner edge-", &NULL);
    eventually(|| taints(&cluster.get(JOINER)), with_facts);

    // The Node stops matching, and then the kubelet's own update makes it match again.
    // That update must succeed, although the policies want labels and taints that a kubelet may not set.
    cluster.patch(JOINER, labelled(json!({"test": null})));
    let bare = cluster.await_label(JOINER, "topology.kubernetes.io/rack", NULL);
    assert_eq!((taints(&bare), annotation(&bare, RECORD), annotation(&bare, DELAY)), (vec![], NULL, NULL));
    assert_eq!(label(&kubelet.patch(JOINER, node(&cluster)), ZONE), "eu_1");
    eventually(|| taints(&cluster.get(JOINER)), with_facts);

    cluster.delete("NodeFacts/joiner");
    eventually(|| taints(&cluster.get(JOINER)), [with_facts[0], with_facts[1], "waiting=:NoSchedule"]);
    assert_mentions(cluster.await_status(POLICY, "unresolved", 1), &["facts.files.zone"]);
    cluster.delete(POLICY);
    assert_eq!(taints(&cluster.await_label(JOINER, ZONE, NULL)), [""; 0]);
}

#[test]
fn other_peoples_taints_survive_races_and_a_kubelets_forgery() {
    let cluster = Cluster::running();
    let kubelet = Api::new(&cluster.plane, User::Kubelet, "");
    let spec =
        r#"{taints: [{key: ours, value: "{{ facts.n }}", effect: "{% if facts.n != 'none' %}NoSchedule{% endif %}"}]}"#;
    policy(&cluster, POLICY, spec);
    kubelet.create(JOINER, node(&cluster));
    let publish = |n: &str| cluster.apply("NodeFacts/joiner", json!({"spec": {"facts": {"n": n}}}));
    let add = |key: &str, value: &str| {
        let taint = json!({"key": key, "value": value, "effect": "NoSchedule", "timeAdded": "2030-01-01T00:00:00Z"});
        cluster
            .call("PATCH", JOINER, "json-patch+json", &json!([{"op": "add", "path": "/spec/taints/-", "value": taint}]))
            .unwrap();
    };

    // Wait for Trimtab's taint first, because `add` fails on a Node that has no list of taints.
    publish("first");
    eventually(|| taints(&cluster.get(JOINER)), ["ours=first:NoSchedule"]);

    // Each taint is added just as Trimtab reconciles the Node for the changed NodeFacts, so that the writes race.
    for n in 0..10 {
        publish(&n.to_string());
        add(&format!("theirs-{n}"), "");
    }
    let theirs = Vec::from_iter((0..10).map(|n| format!("theirs-{n}=:NoSchedule")));
    eventually(|| taints(&cluster.get(JOINER)), [vec!["ours=9:NoSchedule".into()], theirs.clone()].concat());
    assert_eq!(cluster.get(JOINER)["spec"].to_string().matches("2030-01-01").count(), 10);
    publish("none");
    eventually(|| taints(&cluster.get(JOINER)), theirs);

    // The kubelet forges a record that says the policy owns this taint.
    // The digest is the correct one for the value "a".
    add("ours", "a");
    let record = json!({"v": 1, "owners": {"NodePolicy/p": {"taints": {"ours:NoSchedule": "86f7e437"}}}}).to_string();
    let forged = kubelet.patch("Node/joiner/status", annotated(json!({RECORD: record})));
    assert_eq!(annotation(&forged, RECORD), record);
    cluster.settle();
    assert_eq!(taints(&cluster.get(JOINER))[0], "ours=a:NoSchedule");
    assert_eq!(kubelet.call("GET", "Namespace/kube-public", "json", &NULL).unwrap_err().code, 403);
}

#[test]
fn stable_delays_stay_as_nodes_come_and_go() {
    let mut cluster = Cluster::running();
    cluster.create("Node/s-old", node(&cluster));
    policy(&cluster, POLICY, "{stagger: {}}");
    eventually(|| delays(&cluster), ["0s"]);

    let (api, manifest) = (&*cluster, &node(&cluster));
    thread::scope(|scope| {
        for n in 0..7 {
            scope.spawn(move || {
                assert!(annotation(&api.create(&format!("Node/s-{n}"), manifest.clone()), DELAY).is_string())
            });
        }
    });
    let eighths = ["0s", "37.5s", "1m15s", "1m52.5s", "2m30s", "3m7.5s", "3m45s", "4m22.5s"].map(String::from);
    eventually(|| BTreeSet::from_iter(delays(&cluster)), BTreeSet::from(eighths));
    cluster.settle();
    let (settled, before) = (delays(&cluster), cluster.requests().len());

    cluster.delete("Node/s-3");
    cluster.stop();
    cluster.start();
    cluster.settle();
    assert_eq!(annotation(&cluster.create("Node/s-3", node(&cluster)), DELAY), settled[3]);
    assert_eq!(annotation(&cluster.create("Node/s-z", node(&cluster)), DELAY), "18.75s");
    cluster.delete("Node/s-z");
    cluster.settle();
    assert!(!cluster.requests()[before..].iter().any(|it| it.is_write() && it.resource == "nodes"));

    cluster.patch_unseen("Node/s-1", annotated(json!({DELAY: "1h"})));
    cluster.patch_unseen("Node/s-2", annotated(json!({DELAY: null})));
    cluster.patch("Node/s-4", annotated(json!({DELAY: null, RECORD: null})));
    eventually(|| delays(&cluster), settled);
}

#[test]
fn even_delays_are_spaced_anew_among_the_matched_nodes() {
    let cluster = Cluster::running();
    cluster.create("Node/e-a", with(node(&cluster), annotated(json!({DELAY: "7s"}))));
    cluster.create("Node/e-c", node(&cluster));
    policy(&cluster, POLICY, "{stagger: {spacing: Even}}");
    eventually(|| delays(&cluster), ["0s", "2m30s"]);

    assert_eq!(annotation(&cluster.create("Node/e-b", node(&cluster)), DELAY), "1m40s");
    eventually(|| delays(&cluster), ["0s", "1m40s", "3m20s"]);
    cluster.delete("Node/e-a");
    eventually(|| delays(&cluster), ["0s", "2m30s"]);

    assert_eq!(annotation(&cluster.get("Node/node-1"), DELAY), NULL);
    let backwards = cluster.try_apply(POLICY, json!({"spec": {"stagger": {"minDelay": "6m"}}}));
    assert_mentions(backwards.unwrap_err().message, &["minDelay <= maxDelay"]);
}
