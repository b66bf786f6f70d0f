//! Tests MetadataPolicies that are created, edited or deleted, or that compete for a key.

use super::*;
use crate::fixture::*;

const WITHDRAWN: &str = "deletionPolicy: Withdraw, labels: {team: blue}";

#[test]
fn a_new_policy_covers_older_objects_and_says_so() {
    let cluster = Cluster::running();
    cluster.create(NOTES, labelled(json!({"mine": "yes"})));

    let policy = cluster.policy(
        POLICY,
        "{match: {resources: [configmaps], selector: {matchLabels: {mine: 'yes'}}}, labels: {team: blue}}",
    );

    cluster.await_label(NOTES, "team", "blue");
    assert_eq!(condition(&policy, "Ready")["status"], "True");
    assert_eq!(condition(&policy, "Stalled")["status"], "False");
    let status = cluster.await_status(POLICY, "pending", 0);
    assert_eq!(status["matched"], 1);
    assert_eq!(status["examples"]["matched"][0]["object"], format!("configmaps/{}/notes", cluster.namespace));
    eventually(|| cluster.events(&policy), ["Normal InForce In force"]);
    assert_mentions(cluster.kubectl("get trimtab", &NULL), &["MATCHED", "InForce"]);
    let change = r#""policy":"MetadataPolicy/p","reason":"set label team""#;
    until(|| cluster.replica().process.log(), |log| log.contains(change));
}

#[test]
fn a_deleted_policy_keeps_its_keys_by_default() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.create(NOTES, json!({}));

    cluster.delete(POLICY);

    eventually(|| cluster.ledger(), json!({}));
    cluster.settle();
    assert_eq!(label(&cluster.get(NOTES), "team"), "blue");
    assert_eq!(label(&cluster.create("ConfigMap/later", json!({})), "team"), NULL);
}

#[test]
fn a_policy_deleted_while_trimtab_is_down_is_still_withdrawn_and_then_forgotten() {
    let mut cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps(WITHDRAWN));
    assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), "blue");
    cluster.stop();

    cluster.delete(POLICY);
    cluster.start();

    cluster.await_label(NOTES, "team", NULL);
    eventually(|| cluster.ledger(), json!({}));
}

#[test]
fn a_resource_dropped_from_a_policy_loses_its_keys() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.create(NOTES, json!({}));

    cluster.policy(POLICY, "{match: {resources: [services]}, labels: {team: blue}}");

    cluster.await_label(NOTES, "team", NULL);
    eventually(|| cluster.ledger()[POLICY]["resources"].take(), json!(["services"]));
}

#[test]
fn deleting_the_crd_strips_nothing() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.policy(POLICY, &for_config_maps(WITHDRAWN));
    cluster.create(NOTES, json!({}));

    cluster.delete("CustomResourceDefinition/metadatapolicies.trimtab.dev");

    eventually(|| cluster.ledger(), json!({}));
    assert_eq!(label(&cluster.get(NOTES), "team"), "blue");
}

#[test]
fn a_policy_deleted_with_trimtabs_deployment_strips_nothing() {
    let mut cluster = Cluster::stopped();
    let own = cluster.within(OWN_NAMESPACE);
    own.apply("Deployment/trimtab", workload(0, json!({"app": "trimtab"})));
    cluster.start();
    cluster.policy(POLICY, &for_config_maps(WITHDRAWN));
    cluster.create(NOTES, json!({}));

    cluster.delete(CONFIGURATION);
    cluster.delete(POLICY);
    own.delete("Deployment/trimtab");

    eventually(|| cluster.ledger(), json!({}));
    assert_eq!((label(&cluster.get(NOTES), "team"), cluster.get(CONFIGURATION)), (json!("blue"), NULL));
}

#[test]
fn a_policy_that_replaces_another_inherits_its_keys_in_place() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps(WITHDRAWN));
    cluster.create(NOTES, json!({}));

    cluster.delete(POLICY);
    cluster.policy("MetadataPolicy/heir", &for_config_maps(WITHDRAWN));

    let has_passed = |notes: &Value| {
        assert_eq!(label(notes, "team"), "blue");
        annotation(notes, RECORD).to_string().contains("MetadataPolicy/heir")
    };
    until(|| cluster.get(NOTES), has_passed);
    cluster.policy("MetadataPolicy/heir", &for_config_maps(""));
    cluster.await_label(NOTES, "team", NULL);
}

#[test]
fn the_higher_priority_wins_a_key_and_then_the_first_name() {
    let cluster = Cluster::running();
    for name in ["b", "a"] {
        cluster.policy(&format!("MetadataPolicy/{name}"), &for_config_maps(&format!("labels: {{team: {name}}}")));
    }
    assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), "a");

    cluster.policy("MetadataPolicy/b", &for_config_maps("priority: 1, labels: {team: b}"));

    cluster.await_label(NOTES, "team", "b");
    // The policy is overridden on two ConfigMaps: the test's own, and the namespace's kube-root-ca.crt.
    assert_mentions(
        cluster.await_status("MetadataPolicy/a", "overridden", 2),
        &["label team goes to MetadataPolicy/b"],
    );
}

#[test]
fn a_dry_run_policy_changes_nothing_overrides_no_other_and_counts_its_pending_changes() {
    let cluster = Cluster::running();
    cluster.policy("MetadataPolicy/real", &for_config_maps("labels: {team: blue}"));
    cluster.policy(POLICY, &for_config_maps("dryRun: true, priority: 9, labels: {team: red, tier: gold}"));

    let notes = cluster.create(NOTES, json!({}));

    assert_eq!(notes["metadata"]["labels"], json!({"team": "blue"}));
    assert_mentions(cluster.await_status(POLICY, "pending", 2), &["DryRun", "label team"]);
    assert_eq!(cluster.get(NOTES), notes);
}

#[test]
fn a_suspended_or_invalid_policy_changes_nothing_and_holds_what_it_owns() {
    let cluster = Cluster::running();
    cluster.policy("MetadataPolicy/rival", &for_config_maps("priority: -1, labels: {team: red}"));
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue, tier: gold}"));
    let notes = cluster.create(NOTES, json!({}));

    for (spec, reason) in [("suspend: true, labels: {team: green}", "Suspended"), ("labels: {team: '{{'}", "Invalid")] {
        assert_eq!(condition(&cluster.policy(POLICY, &for_config_maps(spec)), "Ready")["reason"], reason);
        cluster.settle();
        assert_eq!(cluster.get(NOTES), notes);
    }
}

#[test]
fn a_deleted_or_damaged_ledger_is_restored_and_nothing_is_lost() {
    let mut cluster = Cluster::running();
    let own = cluster.within(OWN_NAMESPACE);
    cluster.policy(POLICY, &for_config_maps(WITHDRAWN));
    let ledger = cluster.ledger();
    assert_eq!(ledger[POLICY]["labels"], json!(["team"]));

    own.delete("ConfigMap/trimtab-ledger");
    eventually(|| cluster.ledger(), ledger.clone());

    cluster.stop();
    own.patch("ConfigMap/trimtab-ledger", json!({"data": {"ledger.json": "[1]"}}));
    cluster.start();
    eventually(|| own.get("ConfigMap/trimtab-ledger")["data"]["unreadable.json"].take(), "[1]");
    assert_eq!(cluster.ledger(), ledger);
}

/// After its second attempt, a refused value is not tried again for 15 s, unless something queues its object.
#[test]
fn an_edit_requeues_only_the_objects_that_the_policy_can_match() {
    let cluster = Cluster::running();
    let for_app = |app: &str, keys: &str| {
        format!("{{match: {{resources: [pods], selector: {{matchLabels: {{app: {app}}}}}}}, {keys}}}")
    };
    let refused = "annotations: {controller.kubernetes.io/pod-deletion-cost: cheap}";
    for app in ["stuck", "web", "api"] {
        cluster.create(&format!("Pod/{app}"), pod(json!({"app": app})));
    }
    cluster.policy(POLICY, &for_app("web", "labels: {team: blue}"));
    cluster.policy("MetadataPolicy/refused", &for_app("stuck", refused));
    cluster.await_status("MetadataPolicy/refused", "unresolved", 1);
    cluster.settle();
    let attempts = || {
        cluster
            .requests()
            .iter()
            .filter(|it| it.is_write() && it.name == "stuck" && it.namespace == cluster.namespace)
            .count()
    };
    let first = attempts();
    until(attempts, |attempts| *attempts > first);
    cluster.settle();
    let before = attempts();

    cluster.policy(POLICY, &for_app("api", "labels: {team: green}"));
    cluster.await_label("Pod/api", "team", "green");
    cluster.await_label("Pod/web", "team", NULL);
    cluster.settle();
    assert_eq!(attempts(), before);
}
