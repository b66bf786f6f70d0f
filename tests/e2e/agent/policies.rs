//! Tests the whole path of a value: from the agent's source, through NodeFacts and a NodePolicy, to the Node.

use std::fs;

use super::{
    Agent, join,
    machine::{self, Machine},
};
use crate::fixture::*;

/// Returns the Node's taints under `example.com/`, without that prefix, as `key=value:effect`.
fn taints(cluster: &Cluster, node: &str) -> Vec<String> {
    let node = cluster.get(&format!("Node/{node}"));
    let spell = |taint: &Value| {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default());
        Some(format!("{}={value}:{effect}", key.strip_prefix("example.com/")?))
    };
    node["spec"]["taints"].as_array().into_iter().flatten().filter_map(spell).collect()
}

fn confined(cluster: &Cluster, spec: Value) -> Value {
    json!({"spec": with(spec, json!({"match": {"selector": {"matchLabels": {"test": cluster.namespace}}}}))})
}

#[test]
fn an_lldp_frame_becomes_a_zone_label_and_a_taint() {
    if !machine::can_be_made("from an LLDP frame to a Node") {
        return;
    }
    let cluster = Cluster::running();
    let spec = r#"
        labels: {topology.kubernetes.io/zone: "{{ facts.lldp.hostname }}"}
        taints:
          - {key: example.com/unplaced, effect: "{% if facts.lldp is undefined %}NoSchedule{% endif %}"}
          - key: example.com/edge
            value: "{{ facts.lldp.port_id }}"
            effect: "{% if facts.lldp.hostname is startingwith('edge') %}NoExecute{% endif %}"
    "#;
    cluster.apply("NodePolicy/topology", confined(&cluster, yaml(spec)));
    cluster.observed("NodePolicy/topology");
    let node = join(&cluster, "cabled");
    let [host, switch] = ["worker", "edge-7"].map(Machine::boot);
    host.connect(&cluster);
    host.plug("eth0", &switch);
    let config = "{minimumReconciliationInterval: 100ms, lldp: {enabled: true, interface: eth0}}";
    let _agent = Agent::start_as(host.trimtab(",+net_raw"), &Agent::kubeconfig(&cluster), &cluster, &node, config);
    eventually(|| taints(&cluster, &node), ["unplaced=:NoSchedule"]);

    let _lldpd = switch.lldpd();
    cluster.await_label(&format!("Node/{node}"), "topology.kubernetes.io/zone", "edge-7");
    eventually(|| taints(&cluster, &node), ["edge=swp1:NoExecute"]);

    switch.run("lldpcli configure system hostname core-1");
    cluster.await_label(&format!("Node/{node}"), "topology.kubernetes.io/zone", "core-1");
    until(|| taints(&cluster, &node), Vec::is_empty);
}

#[test]
fn an_imported_policy_takes_over_what_topomatik_left() {
    let cluster = Cluster::running();
    let (node, dir) = (join(&cluster, "migrated"), tempfile::tempdir().unwrap());
    let (object, [site, file]) = (format!("Node/{node}"), ["site", "config.yaml"].map(|it| dir.path().join(it)));
    cluster.kubectl(&format!("label node {node} edge=yes zone=edge_paris"), &NULL);
    cluster.kubectl(&format!("taint node {node} example.com/edge=Paris:NoSchedule"), &NULL);
    let topomatik = r#"
labelTemplates:
  zone: '{{ index .files "my-site" | lower }}'
  edge: '{{ if hasPrefix "Edge" (index .files "my-site") }}yes{{ end }}'
  number: '{{ trunc 2 .hostname.value }}'
taintTemplates:
  example.com/edge:
    value: '{{ index .files "my-site" | splitList " " | last }}'
    effect: |
      {{ if hasPrefix "Edge" (index .files "my-site") }}
        NoSchedule
      {{ end }}
minimumReconciliationInterval: 100ms
"#;
    fs::write(&file, format!("{topomatik}files: {{my-site: {{path: {site:?}}}}}")).unwrap();
    let import = |flags: &[&str]| trimtab().args(["import", "topomatik"]).arg(&file).args(flags).output().unwrap();

    let output = import(&[]);
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(String::from_utf8(output.stderr).unwrap(), &["labelTemplates[\"number\"]", "`trunc`"]);
    let documents: Vec<Value> = serde_saphyr::from_multiple(str::from_utf8(&output.stdout).unwrap()).unwrap();
    let [policy, config] = ["policy", "agent"].map(|part| String::from_utf8(import(&["--only", part]).stdout).unwrap());
    assert_eq!(documents, [yaml(&policy), yaml(&config)]);
    assert!(import(&["--only", "agent"]).status.success());

    // The policy removes no label or taint before the Node's facts arrive.
    cluster.kubectl("apply -f -", &with(yaml(&policy), confined(&cluster, json!({}))));
    cluster.await_status("NodePolicy/topomatik", "unresolved", 1);
    assert_eq!(label(&cluster.get(&object), "edge"), "yes");
    assert_eq!(taints(&cluster, &node), ["edge=Paris:NoSchedule"]);

    fs::write(&site, "Edge Paris\n").unwrap();
    let _agent = Agent::start(&cluster, &node, &config);
    let adopted = until(|| cluster.get(&object), |node| annotation(node, RECORD).is_string());
    assert_eq!(label(&adopted, "zone"), "edge_paris");
    assert_eq!(taints(&cluster, &node), ["edge=Paris:NoSchedule"]);

    fs::write(&site, "Core Lyon\n").unwrap();
    assert_eq!(label(&cluster.await_label(&object, "zone", "core_lyon"), "edge"), NULL);
    until(|| taints(&cluster, &node), Vec::is_empty);
}
