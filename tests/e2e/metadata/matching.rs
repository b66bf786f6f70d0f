//! Tests which objects a policy applies to.

use super::*;
use crate::fixture::*;

#[test]
fn a_custom_resource_is_matched_while_its_crd_is_installed() {
    let cluster = Cluster::running();
    let spec = "{match: {resources: [widgets.example.com]}, labels: {size: '{{ object.spec.size }}'}}";
    let policy = cluster.policy(POLICY, spec);
    assert_eq!(condition(&policy, "Ready")["status"], "True");
    assert_eq!(policy["status"]["missingResources"], json!(["widgets.example.com"]));

    for _ in 0..2 {
        cluster.install_crd("widgets.example.com", crd("example.com", "v1", "Widget"));
        let widget = cluster.create("Widget/first", json!({"spec": {"size": 3, "unknown": {"kept": true}}}));
        assert_eq!((label(&widget, "size"), &widget["spec"]["unknown"]["kept"]), (json!("3"), &json!(true)));
        cluster.patch_unseen("Widget/first", json!({"spec": {"size": 4}}));
        cluster.await_label("Widget/first", "size", "4");

        cluster.delete("CustomResourceDefinition/widgets.example.com");
        eventually(|| cluster.get(POLICY)["status"]["missingResources"].take(), json!(["widgets.example.com"]));
        eventually(|| cluster.get("CustomResourceDefinition/widgets.example.com"), NULL);
    }
}

#[test]
fn a_namespace_that_starts_or_stops_matching_takes_its_objects_along() {
    let cluster = Cluster::running();
    let namespace = format!("Namespace/{}", cluster.namespace);
    let selector = "{matchLabels: {managed: 'yes'}}";
    cluster.policy(
        POLICY,
        &format!(
            "{{match: {{resources: [configmaps, namespaces], namespaceSelector: {selector}}}, labels: {{team: blue}}}}"
        ),
    );
    assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), NULL);

    assert_eq!(label(&cluster.patch(&namespace, labelled(json!({"managed": "yes"}))), "team"), "blue");
    cluster.await_label(NOTES, "team", "blue");

    cluster.patch(&namespace, labelled(json!({"managed": null})));
    cluster.await_label(NOTES, "team", NULL);
    cluster.await_label(&namespace, "team", NULL);
}

#[test]
fn created_after_leaves_older_objects_alone() {
    let cluster = Cluster::running();
    let created = cluster.create(NOTES, json!({}))["metadata"]["creationTimestamp"].take();
    let cut_off = created.as_str().unwrap().parse::<jiff::Timestamp>().unwrap() + jiff::SignedDuration::from_secs(1);
    cluster.policy(
        POLICY,
        &format!("{{match: {{resources: [configmaps], createdAfter: '{cut_off}'}}, labels: {{team: blue}}}}"),
    );
    until(jiff::Timestamp::now, |now| *now > cut_off);

    assert_eq!(label(&cluster.create("ConfigMap/newer", json!({})), "team"), "blue");
    assert_eq!(label(&cluster.patch(NOTES, json!({"data": {"a": "b"}})), "team"), NULL);
    assert_eq!(cluster.await_status(POLICY, "matched", 1)["pending"], 0);
}

#[test]
fn the_ignore_annotation_exempts_an_object_from_default_but_not_from_enforce() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.policy("MetadataPolicy/enforced", &for_config_maps("mode: Enforce, labels: {tier: gold}"));
    cluster.create(NOTES, json!({}));

    cluster.patch(NOTES, annotated(json!({"trimtab.dev/ignore": "true"})));

    assert_eq!(label(&cluster.await_label(NOTES, "team", NULL), "tier"), "gold");
}

#[test]
fn system_namespaces_are_repaired_only_on_request_and_never_admitted() {
    let cluster = Cluster::running();
    let own = cluster.within(OWN_NAMESPACE);
    let mine = json!({"test": cluster.namespace});
    let policy = |include: bool| {
        let scope =
            json!({"resources": ["configmaps"], "selector": {"matchLabels": mine}, "includeSystemNamespaces": include});
        cluster.apply(POLICY, json!({"spec": {"match": scope, "labels": {"team": "blue"}}}));
        cluster.observed(POLICY)
    };
    own.create(NOTES, labelled(mine.clone()));
    assert_eq!(policy(false)["status"]["matched"], 0);

    policy(true);

    eventually(|| label(&own.get(NOTES), "team"), "blue");
    assert_eq!(label(&own.create("ConfigMap/later", labelled(mine.clone())), "team"), NULL);
}

#[test]
fn a_name_that_means_something_in_a_url_is_repaired_like_any_other() {
    let cluster = Cluster::running();
    cluster.create("PodDisruptionBudget/a?b#c d", json!({"spec": {"maxUnavailable": 1}}));

    cluster.policy(POLICY, "{match: {resources: [poddisruptionbudgets.policy]}, labels: {team: blue}}");

    cluster.await_label("PodDisruptionBudget/a%3Fb%23c%20d", "team", "blue");
}

#[test]
fn names_and_conditions_choose_the_same_objects_at_admission_and_in_repairs() {
    let cluster = Cluster::running();
    let objects = [("web-a", "on", true), ("web-b", "off", false), ("web-test", "on", false), ("api", "on", false)];
    let create = |name: &str, mode: &str| cluster.create(&format!("ConfigMap/{name}"), json!({"data": {"mode": mode}}));
    objects.iter().for_each(|(name, mode, _)| drop(create(name, mode)));
    cluster.policy(
        POLICY,
        "{match: {resources: [configmaps], names: [web-*], namespaces: [test-*], condition: object.data.mode == 'on'},
        exclude: {names: ['*-test*']}, labels: {team: blue}}",
    );
    cluster.await_label("ConfigMap/web-a", "team", "blue");
    cluster.settle();
    for (name, mode, is_matched) in objects {
        let (old, new) = (cluster.get(&format!("ConfigMap/{name}")), create(&format!("{name}2"), mode));
        assert_eq!([&old, &new].map(|it| label(it, "team") == "blue"), [is_matched; 2], "{name}");
    }

    cluster.patch_unseen("ConfigMap/web-a", json!({"data": {"mode": "off"}}));
    cluster.await_label("ConfigMap/web-a", "team", NULL);
}

#[test]
fn a_namespace_that_opts_out_covers_its_objects_only_if_the_policy_says_so() {
    let cluster = Cluster::running();
    let namespace = format!("Namespace/{}", cluster.namespace);
    cluster.policy(POLICY, "{match: {resources: [configmaps]}, labels: {team: blue}}");
    cluster.policy("MetadataPolicy/q", "{match: {resources: [configmaps], inheritIgnore: true}, labels: {tier: gold}}");
    assert_eq!(label(&cluster.create(NOTES, json!({})), "tier"), "gold");

    cluster.patch(&namespace, annotated(json!({"trimtab.dev/ignore": "true"})));

    assert_eq!(label(&cluster.await_label(NOTES, "tier", NULL), "team"), "blue");
}

#[test]
fn a_budget_goes_only_to_the_workloads_that_meet_the_condition() {
    let cluster = Cluster::running();
    cluster
        .policy("BudgetPolicy/b", "{match: {condition: object.spec.minReadySeconds > 0}, exclude: {names: [batch]}}");
    for (app, seconds) in [("api", 0), ("batch", 1), ("web", 1)] {
        let body = with(workload(2, json!({"app": app})), json!({"spec": {"minReadySeconds": seconds}}));
        cluster.deploy(&format!("Deployment/{app}"), body);
    }
    until(|| cluster.get("PodDisruptionBudget/web-trimtab"), Value::is_object);
    cluster.settle();
    assert_eq!(cluster.list("PodDisruptionBudget").len(), 1);
}

#[test]
fn a_resource_without_its_group_gets_a_suggestion() {
    let cluster = Cluster::running();
    let ready = condition(&cluster.policy(POLICY, "{match: {resources: [deployments]}, labels: {a: b}}"), "Ready");
    assert_eq!(ready["status"], "False");
    assert_mentions(&ready["message"], &["did you mean deployments.apps"]);
}

#[test]
fn a_condition_that_fails_withdraws_nothing() {
    let cluster = Cluster::running();
    cluster.policy(
        POLICY,
        "{match: {resources: [configmaps], condition: object.data.tier | int < 3, names: [notes]}, labels: {a: b}}",
    );
    assert_eq!(label(&cluster.create(NOTES, json!({"data": {"tier": "1"}})), "a"), "b");

    cluster.patch(NOTES, json!({"data": {"tier": "one"}}));

    assert_mentions(cluster.await_status(POLICY, "unresolved", 1), &["cannot be evaluated"]);
    cluster.settle();
    assert_eq!(label(&cluster.get(NOTES), "a"), "b");
}
