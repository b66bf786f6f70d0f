//! Tests the values that templates read from a real cluster.

use super::*;
use crate::fixture::*;

#[test]
fn a_namespaces_label_reaches_its_objects_at_once_and_when_it_changes() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: '{{ namespace.metadata.labels.team }}'}"));
    let name = format!("{}-shop", cluster.namespace);
    let namespace = format!("Namespace/{name}");

    let shop = cluster.create_namespace(&name, json!({"team": "blue"}));
    assert_eq!(label(&shop.create(NOTES, json!({})), "team"), "blue");

    cluster.patch(&namespace, labelled(json!({"team": "red"})));
    eventually(|| label(&shop.get(NOTES), "team"), "red");

    // When a template cannot be resolved, the key keeps its value.
    cluster.patch(&namespace, labelled(json!({"team": null})));
    assert_mentions(cluster.await_status(POLICY, "unresolved", 3), &["undefined: namespace.metadata.labels.team"]);
    assert_eq!(label(&shop.get(NOTES), "team"), "red");
}

#[test]
fn a_pod_is_created_with_values_from_its_workload_and_follows_them() {
    let cluster = Cluster::running();
    let labels =
        "{owner: '{{ workload.kind }}-{{ workload.metadata.name }}', team: '{{ workload.metadata.labels.team }}'}";
    cluster.policy(POLICY, &format!("{{match: {{resources: [pods]}}, labels: {labels}}}"));
    let before = cluster.requests().len();

    for (kind, app) in [("Deployment", "a"), ("StatefulSet", "b"), ("DaemonSet", "c"), ("Job", "d")] {
        let quirks = match kind {
            "DaemonSet" => json!({"replicas": null}),
            "Job" => json!({"replicas": null, "selector": null, "template": {"spec": {"restartPolicy": "Never"}}}),
            _ => json!({}),
        };
        let body =
            with(workload(1, json!({"app": app})), json!({"metadata": {"labels": {"team": "blue"}}, "spec": quirks}));
        cluster.create(&format!("{kind}/{app}"), body);
        let pods = until(|| cluster.list(&format!("Pod?labelSelector=app={app}")), |pods| !pods.is_empty());
        assert_eq!(label(&pods[0], "owner"), format!("{kind}-{app}"));
    }
    assert!(!cluster.requests()[before..].iter().any(|it| it.resource == "pods" && it.is_write()));

    cluster.patch("Deployment/a", labelled(json!({"team": "red"})));
    eventually(|| label(&cluster.list("Pod?labelSelector=app=a")[0], "team"), "red");
}

#[test]
fn a_generated_name_is_filled_in_by_repair() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue, me: '{{ object.metadata.name }}'}"));

    let created = cluster.create("ConfigMap/", json!({"metadata": {"generateName": "notes-"}}));

    assert_eq!(created["metadata"]["labels"], json!({"team": "blue"}));
    cluster.await_label(&format!("ConfigMap/{}", name(&created)), "me", name(&created));
}

#[test]
fn a_template_that_reads_more_makes_the_cache_keep_more() {
    let cluster = Cluster::running();
    cluster.create(NOTES, json!({"data": {"a": "Team A/B", "b": "two"}}));
    cluster.policy(POLICY, &for_config_maps("labels: {x: \"{{ object.data.a | default('none') }}\"}"));
    cluster.await_label(NOTES, "x", "Team_A_B");

    cluster.policy(POLICY, &for_config_maps("labels: {x: \"{{ object.data.b | default('none') }}\"}"));

    until(
        || label(&cluster.get(NOTES), "x"),
        |seen| {
            assert_ne!(seen, "none");
            seen == "two"
        },
    );
}
