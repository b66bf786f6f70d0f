//! Tests that a bad policy or object affects only itself, and that Trimtab reports the cause.

use super::*;
use crate::fixture::*;

#[test]
fn a_bad_policy_stalls_with_the_field_and_the_cause_and_others_go_on() {
    let cluster = Cluster::running();
    cluster.policy("MetadataPolicy/good", &for_config_maps("labels: {team: blue}"));

    for (spec, parts) in [
        (for_config_maps("labels: {a: '{{ object.'}"), [r#"spec.labels["a"]"#, "syntax error"]),
        (for_config_maps("labels: {a: '{{ objetc.kind }}'}"), [r#"spec.labels["a"]"#, "unknown name `objetc`"]),
        (for_config_maps("annotations: {'a b': c}"), [r#"spec.annotations["a b"]"#, "not a valid key"]),
        (
            "{match: {resources: [pods], selector: {matchLabels: {a: 'b c'}}}}".into(),
            ["spec.match.selector", "not a valid label value"],
        ),
    ] {
        let policy = cluster.policy(POLICY, &spec);
        assert_eq!(
            [condition(&policy, "Ready")["status"].take(), condition(&policy, "Stalled")["status"].take()],
            ["False", "True"]
        );
        assert_mentions(condition(&policy, "Stalled"), &parts);
        until(
            || cluster.events(&policy),
            |events| events.iter().any(|it| it.starts_with("Warning Invalid") && it.contains(parts[1])),
        );
    }

    assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), "blue");
}

#[test]
fn the_crds_refuse_what_they_can() {
    let cluster = Cluster::stopped();
    for (policy, spec, cause) in [
        (POLICY, "{match: {resources: [Deployment]}}", "lowercase plural"),
        (POLICY, "{match: {resources: []}}", "at least 1"),
        (POLICY, "{match: {resources: [pods]}, mode: Force}", "Enforce"),
        (POLICY, "{match: {resources: [pods], createdAfter: yesterday}}", "date-time"),
        (POLICY, "{match: {resources: [pods], selector: {matchExpressions: [{key: a, operator: In}]}}}", "need values"),
        ("BudgetPolicy/b", "{maxUnavailable: 0}", "at least 1"),
        ("BudgetPolicy/b", "{maxUnavailable: '0%'}", "1% to 100%"),
        ("BudgetPolicy/b", "{maxUnavailable: '1'}", "without quotes"),
        ("BudgetPolicy/b", "{nonReadyTTL: soon}", "a duration"),
        ("BudgetPolicy/b", "{match: {resources: [pods]}}", "deployments.apps"),
    ] {
        assert_mentions(cluster.try_apply(policy, json!({"spec": yaml(spec)})).unwrap_err().message, &[cause]);
    }
}

#[test]
fn a_missing_permission_stalls_with_the_rule_to_add_until_it_is_added() {
    let cluster = Cluster::running();
    let grant = |rule: Value| {
        let role = format!("{}-extra", cluster.namespace);
        cluster.apply(&format!("ClusterRole/{role}"), json!({"rules": [rule]}));
        cluster.bind_to_trimtab(&role);
    };
    let stalled = || condition(&cluster.get(POLICY), "Stalled")["message"].as_str().unwrap().to_owned();
    cluster.create("PodTemplate/old", json!({"template": pod(json!({}))}));
    cluster.policy(POLICY, "{match: {resources: [podtemplates, configmaps]}, labels: {team: blue}}");
    assert_mentions(stalled(), &["may not list and watch podtemplates"]);
    assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), "blue");

    grant(json!({"apiGroups": [""], "resources": ["podtemplates"], "verbs": ["list", "watch"]}));
    let message = until(stalled, |message| message.contains("may not patch podtemplates"));

    grant(yaml(message.split_once("ClusterRole: ").unwrap().1));
    cluster.await_label("PodTemplate/old", "team", "blue");
    eventually(|| condition(&cluster.get(POLICY), "Ready")["status"].take(), "True");
}

#[test]
fn a_value_that_cannot_be_applied_costs_only_its_key_and_kubectl_shows_why() {
    let cluster = Cluster::running();
    let keys = "labels: {team: blue, city: '{{ object.data.city }}'}, annotations: {big: \"{{ 'x' * 100000 }}\"}";
    cluster.policy(POLICY, &for_config_maps(keys));

    let body = with(annotated(json!({"theirs": "y".repeat(200_000)})), json!({"data": {"city": "東京"}}));
    let printed = cluster.kubectl("create -f -", &manifest(NOTES, body));

    assert_mentions(
        printed,
        &["Warning: trimtab: MetadataPolicy/p cannot set label city", "cannot set annotation big", "created"],
    );
    assert_eq!(cluster.get(NOTES)["metadata"]["labels"], json!({"team": "blue"}));
}

#[test]
fn a_value_that_the_api_server_refuses_in_repair_costs_only_its_key() {
    let cluster = Cluster::running();
    let annotations = "{controller.kubernetes.io/pod-deletion-cost: cheap, example.com/note: fine}";
    cluster.policy(POLICY, &format!("{{match: {{resources: [pods]}}, annotations: {annotations}}}"));

    assert_eq!(annotation(&cluster.create("Pod/solo", pod(json!({}))), "example.com/note"), "fine");
    cluster.patch_unseen("Pod/solo", annotated(json!({"example.com/note": null})));

    eventually(|| annotation(&cluster.get("Pod/solo"), "example.com/note"), "fine");
    until(|| cluster.get(POLICY)["status"].take(), |status| status["pending"] == 0 && status["unresolved"] == 1);
    assert_mentions(&cluster.get(POLICY)["status"], &["pod-deletion-cost: the API server refuses it"]);
}

#[test]
fn a_resource_that_holds_no_objects_stalls_its_policy() {
    let cluster = Cluster::running();
    let policy = cluster.policy(POLICY, "{match: {resources: [tokenreviews.authentication.k8s.io]}, labels: {a: b}}");
    assert_eq!(condition(&policy, "Stalled")["reason"], "Unsupported");
}
