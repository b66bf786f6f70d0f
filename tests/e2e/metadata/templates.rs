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

#[test]
fn the_creator_is_recorded_once() {
    let mut cluster = Cluster::stopped();
    let flags = ["run".into(), format!("--webhook-listen=:{}", cluster.webhook_port), "--cluster-value=name=eu".into()];
    cluster.replica = Some(Replica::spawn(&cluster.plane, &flags).await_ready());
    cluster.create("ConfigMap/old", json!({}));
    cluster.policy(POLICY, &for_config_maps("labels: {creator: '{{ user.username }}', cluster: '{{ cluster.name }}'}"));
    assert_eq!(cluster.create(NOTES, json!({}))["metadata"]["labels"], json!({"creator": "admin", "cluster": "eu"}));

    let as_another = "--as=someone --as-group=system:masters";
    cluster.kubectl(&format!("{as_another} annotate configmap notes old edited=yes"), &NULL);
    cluster.kubectl(&format!("{as_another} replace -f -"), &manifest(NOTES, json!({})));

    cluster.settle();
    assert_eq!(label(&cluster.get(NOTES), "creator"), "admin");
    assert_eq!(cluster.get("ConfigMap/old")["metadata"]["labels"], json!({"cluster": "eu"}));

    cluster.policy(POLICY, &for_config_maps("mode: Enforce, labels: {creator: '{{ user.username }}'}"));
    cluster.create("ConfigMap/honest", labelled(json!({"creator": "admin"})));
    assert_eq!(label(&cluster.patch("ConfigMap/honest", labelled(json!({"creator": "other"}))), "creator"), "admin");
}

#[test]
fn a_pod_gets_values_from_its_cron_job_and_its_node_which_are_cached_only_then() {
    let cluster = Cluster::running();
    let is_cached = |resource: &str| cluster.replica().admin("/metrics").contains(&format!("resource=\"{resource}\""));
    cluster.policy(POLICY, "{match: {resources: [pods]}, labels: {team: blue}}");
    assert!(is_cached("pods") && !is_cached("nodes") && !is_cached("cronjobs.batch"));

    let labels = "{schedule: '{{ cronJob.metadata.name }}', host: '{{ node.metadata.name }}'}";
    cluster.policy(
        POLICY,
        &format!("{{match: {{resources: [pods], ownerKinds: [CronJob], names: [nightly]}}, labels: {labels}}}"),
    );
    let template = with(pod(json!({})), json!({"spec": {"restartPolicy": "Never"}}));
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": {"template": template}}});
    cluster.apply("CronJob/nightly", json!({"spec": spec}));
    cluster.kubectl("create job once --from=cronjob/nightly", &NULL);

    let pods = until(|| cluster.list("Pod"), |pods| pods.iter().any(|pod| label(pod, "host").is_string()));
    assert_eq!(
        [&label(&pods[0], "host"), &label(&pods[0], "schedule")],
        [&pods[0]["spec"]["nodeName"], &json!("nightly")]
    );
}

#[test]
fn copied_keys_follow_their_source_and_are_withdrawn_with_the_policy() {
    let cluster = Cluster::running();
    let namespace = format!("Namespace/{}", cluster.namespace);
    let labels = json!({"cost/a": "1", "cost/b": "2", "cost/secret": "3", "app.kubernetes.io/instance": "x"});
    cluster.patch(&namespace, json!({"metadata": {"labels": labels, "annotations": {"cost/note": "hello"}}}));
    let copies = "copyLabels: {namespace: ['*', '!test', '!*/secret']}, copyAnnotations: {namespace: [cost/*]}";
    cluster.policy(POLICY, &for_config_maps(&format!("{copies}, deletionPolicy: Withdraw")));
    let notes = cluster.create(NOTES, labelled(json!({"cost/own": "mine"})));
    assert_eq!(notes["metadata"]["labels"], json!({"cost/a": "1", "cost/b": "2", "cost/own": "mine"}));
    assert_eq!(annotation(&notes, "cost/note"), "hello");

    let labels = || cluster.get(NOTES)["metadata"]["labels"].take();
    cluster.patch(&namespace, labelled(json!({"cost/a": null, "cost/c": "4"})));
    eventually(labels, json!({"cost/b": "2", "cost/c": "4", "cost/own": "mine"}));
    cluster.delete(POLICY);
    eventually(labels, json!({"cost/own": "mine"}));
}
