//! Gives the same awkward YAML to `kubectl create` and to `trimtab plan -f`, and compares what they make of it.

use std::fs;

use crate::fixture::*;

/// This policy shows in a plan how each ConfigMap and each Pod has been read.
const MIRROR: &str = "
    match: {resources: [configmaps, pods]}
    annotations:
      seen: >-
        {% for key, value in object.metadata.labels | items | sort %}{{ key }}={{ value }},{% endfor
        %}{{ object.spec.volumes[0].secret.defaultMode if object.kind == 'Pod' else '-' }}";

fn config_map(name: &str, labels: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n  labels: {labels}\n")
}

fn spellings() -> Vec<String> {
    let parted_by = |line: &str| format!("{}{line}{}", config_map("a", "{}"), config_map("b", "{}"));
    let values = [
        "12e4567",
        "12e45",
        "1e3",
        "0644",
        "'0644'",
        "0x1f",
        "0o17",
        "1_000",
        "1.10",
        "v1.10",
        "yes",
        "on",
        "y",
        "'no'",
        "true",
        "~",
        "null",
        "",
        "''",
        "2026-01-01",
        ".inf",
        "!!str 5",
        "089",
        "-",
        "0b11",
        "[a]",
    ];
    let labels = [
        "{x: a, <<: {x: b}}",
        "{<<: {x: b}, x: a}",
        "{<<: [{x: a}, {x: b, z: c}]}",
        "{x: &v a, z: *v}",
        "{1: a, yes: b}",
        "",
        &format!("\n{}    x: a", "    # A comment.\n".repeat(40)),
    ];
    let modes = ["0644", "420", "0o644", "0x1a4", "420.0", "4.2e2"].map(|mode| {
        let volumes = format!("[{{name: v, secret: {{secretName: s, defaultMode: {mode}}}}}]");
        format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec: {{containers: [{{name: a, image: a}}], volumes: {volumes}}}")
    });
    let separators = ["---\n", "---# Source: x\n", "--- # x\n", "---", "--- \r\n", "...\n---\n", "----\n"];
    let kinds = ["NAMESPACE", "configmap", "ConfigMap."].map(|kind| config_map("a", "{}").replace("ConfigMap", kind));
    let values = values.map(|value| config_map("a", &format!("\n    x: {value}")));
    [&values[..], &labels.map(|labels| config_map("a", labels)), &modes, &separators.map(parted_by), &kinds].concat()
}

#[test]
fn plan_reads_a_file_as_kubectl_does() {
    let cluster = Cluster::running();
    let policy = cluster.plane.dir().join("mirror.json");
    fs::write(&policy, manifest("MetadataPolicy/mirror", json!({"spec": yaml(MIRROR)})).to_string()).unwrap();
    cluster.policy("MetadataPolicy/mirror", MIRROR);
    let file = cluster.plane.dir().join("spelling.yaml");
    let (mut differences, mut refused) = (Vec::new(), 0);

    for text in spellings() {
        fs::write(&file, &text).unwrap();
        let created = cluster.try_kubectl(&format!("create --dry-run=server -o json -f {}", file.display()), &NULL);
        let objects = serde_json::Deserializer::from_slice(&created.stdout).into_iter::<Value>().map(Result::unwrap);
        let by_kubectl = created.status.success().then(|| Vec::from_iter(objects.map(|it| annotation(&it, "seen"))));

        let plan =
            trimtab().args(["plan", "-o", "json", "--policy"]).arg(&policy).arg("-f").arg(&file).output().unwrap();
        let by_plan = plan.status.success().then(|| {
            let objects = serde_json::from_slice::<Value>(&plan.stdout).unwrap()["objects"].take();
            Vec::from_iter(objects.as_array().unwrap().iter().map(|it| it["changes"][0]["to"].clone()))
        });
        refused += usize::from(by_kubectl.is_none());
        assert!(by_kubectl.iter().flatten().all(Value::is_string), "{text}");
        if by_kubectl != by_plan {
            let errors = String::from_utf8([created.stderr, plan.stderr].concat()).unwrap();
            differences.push(format!("{text}\nkubectl: {by_kubectl:?}\nplan: {by_plan:?}\n{errors}"));
        }
    }
    assert!(differences.is_empty() && refused > 10, "{}", differences.join("\n\n"));
}

#[test]
fn plan_refuses_the_policies_that_the_crd_refuses() {
    let cluster = Cluster::stopped();
    let file = cluster.plane.dir().join("policy.yaml");
    for (kind, spec, is_valid) in [
        ("BudgetPolicy", "maxUnavailable: 5%", true),
        ("BudgetPolicy", "maxUnavailable: 05%", false),
        ("BudgetPolicy", "nonReadyTTL: 5m", true),
        ("BudgetPolicy", "nonReadyTTL: +5m", false),
        ("PodPolicy", "pod: {volumes: [{name: a, secret: {secretName: a, defaultMode: 0644}}]}", true),
        ("PodPolicy", "pod: {volumes: [{name: a, secret: {secretName: a, defaultMode: 644}}]}", false),
        ("PodPolicy", "pod: {hostNetwork: true}", false),
        ("PodPolicy", "pod: {tolerations: [{key: a, operator: Equals}]}", false),
        ("PodPolicy", "pod: {topologySpreadConstraints: [{maxSkew: 1}]}", false),
        ("PodPolicy", "match: {ownerKinds: [deployment]}", false),
        ("PodPolicy", "match: {names: []}", false),
    ] {
        let text = format!("{{apiVersion: trimtab.dev/v1, kind: {kind}, metadata: {{name: p}}, spec: {{{spec}}}}}");
        fs::write(&file, format!("# A policy.\n{text}")).unwrap();
        let created = cluster.try_kubectl(&format!("create --dry-run=server -f {}", file.display()), &NULL);
        let plan = trimtab().args(["plan", "-f", "examples/apps", "--policy"]).arg(&file).output().unwrap();
        assert_eq!([created.status.success(), plan.status.success()], [is_valid; 2], "{spec}: {created:?} {plan:?}");
    }
}
