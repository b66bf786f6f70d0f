//! Tests the manual's policies for Nodes, as machines join, move and are replaced.

use super::{JOINER, POLICY, ZONE, delays, node, policy, taints};
use crate::{fixture::*, plane::User};

const FACTS: &str = "NodeFacts/joiner";
const GATE: &str = "example.com/no-zone-yet=:NoSchedule";

/// Returns the spec of the policy with this name in the manual.
fn documented(name: &str) -> Value {
    let blocks = include_str!("../../../docs/node-policy.md").split("```").filter_map(|it| it.strip_prefix("yaml"));
    blocks.map(yaml).find(|it| it["metadata"]["name"] == name).unwrap()["spec"].take()
}

fn register(cluster: &Cluster, with_taint: bool) -> Value {
    let gate = json!({"spec": {"taints": [{"key": "example.com/no-zone-yet", "effect": "NoSchedule"}]}});
    Api::new(&cluster.plane, User::Kubelet, "")
        .create(JOINER, with(node(cluster), if with_taint { gate } else { json!({}) }))
}

fn publish(cluster: &Cluster, zone: &str) {
    cluster.apply(FACTS, json!({"spec": {"facts": {"files": {"zone": zone}}}}));
}

#[track_caller]
fn await_node(cluster: &Cluster, zone: Option<&str>, expected: &[&str]) {
    until(|| cluster.get(JOINER), |node| label(node, ZONE).as_str() == zone && taints(node) == expected);
}

#[test]
fn the_gate_opens_for_good_in_each_order_of_node_facts_and_trimtab() {
    let mut cluster = Cluster::running();
    policy(&cluster, POLICY, &documented("topology").to_string());
    for order in ["TNF", "TFN", "NTF", "NFT", "FTN", "FNT"] {
        println!("The order is {order}, where T is Trimtab's start, N the Node and F its facts");
        cluster.stop();
        for step in order.chars() {
            match step {
                'T' => cluster.start(),
                'N' => drop(register(&cluster, true)),
                _ => {
                    if !cluster.get(JOINER).is_null() {
                        if order.ends_with('F') {
                            cluster.settle();
                        }
                        await_node(&cluster, None, &[GATE]);
                    }
                    publish(&cluster, order);
                }
            }
        }
        await_node(&cluster, Some(order), &[]);
        eventually(
            || cluster.get(FACTS)["metadata"]["ownerReferences"][0]["uid"].take(),
            cluster.get(JOINER)["metadata"]["uid"].take(),
        );

        cluster.delete(FACTS);
        cluster.await_status(POLICY, "unresolved", 1);
        cluster.settle();
        await_node(&cluster, Some(order), &[]);
        cluster.delete(JOINER);
    }
}

#[test]
fn facts_go_with_their_node_and_a_move_leaves_an_event() {
    let cluster = Cluster::running();
    policy(&cluster, POLICY, &documented("topology").to_string());
    publish(&cluster, "hall-a");
    cluster.settle();
    assert_eq!(taints(&register(&cluster, false)), [""; 0]);
    await_node(&cluster, Some("hall-a"), &[]);

    let moved = with(cluster.get(FACTS), json!({"spec": {"facts": {"files": {"zone": "hall-b"}}}}));
    assert_mentions(cluster.plan("--verbose", &[moved]), &["Node joiner", r#""hall-a" → "hall-b""#]);
    publish(&cluster, "hall-b");
    let has_both = |event: &String| event.contains("LabelChanged") && event.contains(r#"from "hall-a" to "hall-b""#);
    until(|| cluster.events(&cluster.get(JOINER)), |events| events.iter().any(has_both));

    until(|| cluster.get(FACTS), |facts| facts["metadata"]["ownerReferences"].is_array());
    cluster.delete(JOINER);
    let successor = register(&cluster, false);
    assert_eq!((label(&successor, ZONE), taints(&successor)), (NULL, vec![GATE.into()]));
    cluster.settle();
    await_node(&cluster, None, &[GATE]);
    eventually(|| cluster.get(FACTS), NULL);
}

#[test]
fn plan_the_report_and_a_metric_say_why_a_node_has_no_zone() {
    let cluster = Cluster::running();
    policy(&cluster, POLICY, &documented("topology").to_string());
    register(&cluster, false);
    let failing =
        json!({"spec": {}, "status": {"sources": {"files.zone": {"healthy": false, "message": "no such file"}}}});
    let empty = json!({"spec": {"facts": {"files": {"zone": ""}}}});
    for (facts, cause) in [
        (None, "the Node has no NodeFacts"),
        (Some(failing), "the source files.zone is failing: no such file"),
        (Some(empty), "facts.files.zone is empty"),
    ] {
        let failing_sources = usize::from(facts.as_ref().is_some_and(|it| it["status"].is_object()));
        facts.into_iter().for_each(|facts| drop(cluster.apply(FACTS, facts)));
        let nodes = || cluster.fresh_report()["nodes"].take();
        let nodes = until(nodes, |nodes| nodes["unresolved"]["items"][0]["message"].to_string().contains(cause));
        assert_eq!(nodes["unresolved"]["items"][0]["node"], "joiner");
        assert_eq!(nodes["failingSources"]["total"], failing_sources);
        assert_mentions(cluster.plan("node/joiner", &[]), &[cause]);
        assert_mentions(cluster.report("-o text"), &["joiner", cause]);
        assert_eq!(cluster.replica().metric(r#"trimtab_report_nodes{state="unresolved"}"#), 1.0);
        cluster.await_status(POLICY, "unresolved", 1);
        await_node(&cluster, None, &[GATE]);
    }
}

#[test]
fn the_policy_for_gardener_leaves_out_a_serial_pool() {
    let cluster = Cluster::running();
    let spec = documented("delays");
    let serial = &spec["match"]["selector"]["matchExpressions"][0];
    let key = serial["key"].as_str().unwrap();
    for (name, secret) in [("a", json!("other")), ("b", serial["values"][0].clone()), ("c", json!("other"))] {
        cluster.create(&format!("Node/{name}"), with(node(&cluster), labelled(json!({key: secret}))));
    }
    policy(&cluster, POLICY, &spec.to_string());
    eventually(|| delays(&cluster), ["0s", "", "2m30s"]);
}
