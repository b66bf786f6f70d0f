//! Tests that a mistaken policy reaches few objects, and that what it did can be undone.

use std::collections::BTreeSet;

use crate::fixture::*;

const POLICY: &str = "MetadataPolicy/p";
const NOTES: &str = "ConfigMap/notes";
const REPLACED: &str = "trimtab.dev/replaced";
const TEAM: &str = "{match: {resources: [configmaps]}, labels: {team: blue}}";

fn team_and(more: Value) -> String {
    with(yaml(TEAM), more).to_string()
}

fn labelled_names(api: &Api, kind: &str) -> BTreeSet<String> {
    api.list(&format!("{kind}?labelSelector=team")).iter().map(|it| name(it).to_owned()).collect()
}

#[test]
fn a_percentage_only_adds_as_it_rises_and_takes_pods_with_their_workload() {
    let cluster = Cluster::running();
    for number in 0..12 {
        cluster.apply(&format!("Deployment/d{number}"), workload(2, json!({"app": format!("d{number}")})));
    }
    (0..100).for_each(|number| drop(cluster.create(&format!("ConfigMap/c{number}"), json!({}))));
    eventually(|| cluster.list("Pod").len(), 24);
    let reach = |percent: u32| {
        let scope = json!({"resources": ["configmaps", "deployments.apps", "pods"], "percent": percent});
        cluster.policy(POLICY, &team_and(json!({"match": scope})));
        cluster.settle();
        let pods = cluster.list("Pod?labelSelector=team");
        let workloads = labelled_names(&cluster, "Deployment");
        assert_eq!(pods.len(), 2 * workloads.len());
        assert!(pods.iter().all(|pod| workloads.contains(label(pod, "app").as_str().unwrap())));
        labelled_names(&cluster, "ConfigMap")
    };

    let [none, some, more] = [0, 20, 60].map(reach);
    assert!(none.is_empty() && (3..40).contains(&some.len()) && (40..85).contains(&more.len()), "{some:?} {more:?}");
    assert!(some.is_subset(&more));
    // An object that is created again is chosen again, and this time at admission.
    for number in 0..20 {
        cluster.delete(&format!("ConfigMap/c{number}"));
        let admitted = cluster.create(&format!("ConfigMap/c{number}"), json!({}));
        assert_eq!(label(&admitted, "team").is_string(), more.contains(name(&admitted)));
    }
    assert_eq!(reach(100).len(), cluster.list("ConfigMap").len());
}

#[test]
fn a_generation_that_would_change_too_much_waits_for_its_own_approval() {
    let mut cluster = Cluster::running();
    (0..5).for_each(|number| drop(cluster.create(&format!("ConfigMap/c{number}"), json!({}))));
    let approve = |cluster: &Cluster, generation: &str| {
        cluster.patch(POLICY, annotated(json!({"trimtab.dev/approve": generation})));
    };
    let await_waiting = |cluster: &Cluster| {
        eventually(|| condition(&cluster.observed(POLICY), "Ready")["reason"].take(), "NeedsApproval");
        cluster.settle();
    };

    cluster.submit(POLICY, &team_and(json!({"maxChanges": 3})));
    assert_eq!(label(&cluster.create("ConfigMap/early", json!({})), "team"), NULL);
    await_waiting(&cluster);
    let all = cluster.list("ConfigMap").len();
    assert_mentions(cluster.await_hold(POLICY, "Approval", all.try_into().unwrap()), &["trimtab.dev/approve"]);
    assert_eq!(labelled_names(&cluster, "ConfigMap").len(), 0);
    approve(&cluster, "1");
    eventually(|| labelled_names(&cluster, "ConfigMap").len(), all);

    cluster.policy(POLICY, &team_and(json!({"maxChanges": 3, "labels": {"team": "red"}})));
    await_waiting(&cluster);
    cluster.stop();
    cluster.start();
    await_waiting(&cluster);
    assert_eq!(cluster.list("ConfigMap?labelSelector=team=blue").len(), all);

    // A generation within its limit needs nobody.
    cluster.policy(POLICY, &team_and(json!({"maxChanges": all, "labels": {"team": "red"}})));
    eventually(|| cluster.list("ConfigMap?labelSelector=team=red").len(), all);
}

#[test]
fn restore_brings_back_a_stored_value_but_none_that_was_never_stored_or_is_forged() {
    let mut cluster = Cluster::running();
    let stored = cluster.create(NOTES, labelled(json!({"team": "before"})));
    cluster.create("ConfigMap/forged", labelled(json!({"team": "before"})));
    cluster.policy(POLICY, &team_and(json!({"mode": "Enforce", "deletionPolicy": "Restore"})));

    let repaired = cluster.await_label(NOTES, "team", "blue");
    let events = until(|| cluster.events(&stored), |events| !events.is_empty());
    assert_eq!(events, [r#"Normal Replaced MetadataPolicy/p replaced "before" with "blue" in label team"#]);
    let elsewhere = team_and(json!({"mode": "Enforce", "deletionPolicy": "Restore", "match": {"names": ["other"]}}));
    let plan = cluster.plan("-v", &[manifest(POLICY, json!({"spec": yaml(&elsewhere)}))]);
    assert_mentions(plan, &["the value that the policy replaced is restored"]);
    let unseen = manifest("ConfigMap/unseen", labelled(json!({"team": "never"})));
    let output = cluster.try_kubectl("create -f -", &unseen);
    assert_mentions(String::from_utf8_lossy(&output.stderr), &["Warning", r#"replaced "never" with "blue""#]);

    let genuine = annotation(&cluster.await_label("ConfigMap/forged", "team", "blue"), REPLACED);
    let forgery = annotated(json!({REPLACED: genuine.as_str().unwrap().replace("before", "root")}));
    assert_eq!(annotation(&cluster.patch("ConfigMap/forged", forgery.clone()), REPLACED), genuine);
    // Without the webhook the forgery is stored.
    cluster.stop();
    cluster.patch("ConfigMap/forged", forgery);
    cluster.start();
    let copied = json!({REPLACED: annotation(&repaired, REPLACED)});
    cluster.create("ConfigMap/copied", with(labelled(json!({"team": "never"})), annotated(copied)));

    cluster.delete(POLICY);
    assert_eq!(cluster.await_label(NOTES, "team", "before")["metadata"]["annotations"], NULL);
    eventually(|| cluster.ledger()[POLICY].take(), NULL);
    for name in ["unseen", "forged", "copied"] {
        assert_eq!(label(&cluster.get(&format!("ConfigMap/{name}")), "team"), "blue", "{name}");
    }
}

#[test]
fn a_key_stays_if_a_team_has_applied_it_too_or_if_the_policy_orphans_it() {
    let cluster = Cluster::running();
    let scope = json!({"resources": ["configmaps"]});
    cluster.policy(POLICY, &json!({"match": scope, "labels": {"team": "a", "tier": "b", "zone": "c"}}).to_string());
    cluster.kubectl("apply -f -", &manifest(NOTES, json!({})));
    cluster.kubectl("apply -f -", &manifest(NOTES, labelled(json!({"team": "a"}))));

    let spec = json!({"match": scope, "labels": {"other": "d"}, "orphan": {"labels": ["tier"]}});
    cluster.policy(POLICY, &with(spec, json!({"deletionPolicy": "Withdraw"})).to_string());
    cluster.await_label(NOTES, "zone", NULL);
    cluster.delete(POLICY);
    assert_eq!(cluster.await_label(NOTES, "other", NULL)["metadata"]["labels"], json!({"team": "a", "tier": "b"}));
}

#[test]
fn an_object_from_a_backup_keeps_following_its_policy_in_every_order_of_restoring() {
    let mut cluster = Cluster::running();
    cluster.policy(POLICY, TEAM);
    let Value::Object(metadata) = &cluster.create(NOTES, json!({}))["metadata"] else { panic!() };
    let backup = json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}});

    cluster.create("ConfigMap/after-both", backup.clone());
    cluster.apply("ConfigMap/applied", backup.clone());
    cluster.stop();
    cluster.create("ConfigMap/before-trimtab", backup.clone());
    cluster.start();
    cluster.delete(POLICY);
    eventually(|| cluster.ledger()[POLICY].take(), NULL);
    cluster.create("ConfigMap/before-the-policy", backup);
    cluster.policy(POLICY, TEAM);
    cluster.settle();

    cluster.policy(POLICY, &team_and(json!({"labels": {"team": "red"}, "deletionPolicy": "Withdraw"})));
    cluster.settle();
    assert_eq!(cluster.list("ConfigMap?labelSelector=team!=red"), [NULL; 0]);
    cluster.delete(POLICY);
    eventually(|| labelled_names(&cluster, "ConfigMap").len(), 0);
}

#[test]
fn an_annotation_keeps_following_its_policy_after_kubectl_rollout_undo() {
    const WEB: &str = "Deployment/web";
    let cluster = Cluster::running();
    let note = |value: &str| {
        cluster
            .policy(POLICY, &format!("{{match: {{resources: [deployments.apps]}}, annotations: {{note: {value}}}}}"));
    };
    note("first");
    cluster.deploy(WEB, workload(1, json!({"app": "web"})));
    cluster.kubectl("rollout restart deployment/web", &NULL);
    eventually(|| annotation(&cluster.get(WEB), "deployment.kubernetes.io/revision"), "2");
    note("second");
    eventually(|| annotation(&cluster.get(WEB), "note"), "second");

    cluster.kubectl("rollout undo deployment/web", &NULL);
    eventually(|| annotation(&cluster.get(WEB), "note"), "second");
    note("third");
    eventually(|| annotation(&cluster.get(WEB), "note"), "third");
}

#[test]
fn a_namespace_label_that_flaps_is_no_fight() {
    let cluster = Cluster::running();
    cluster.create(NOTES, json!({}));
    let namespace = format!("Namespace/{}", cluster.namespace);
    cluster.patch(&namespace, labelled(json!({"team": "a"})));
    cluster.policy(POLICY, &team_and(json!({"labels": {"team": "{{ namespace.metadata.labels.team }}"}})));
    for team in ["b", "a"].repeat(8) {
        cluster.patch(&namespace, labelled(json!({"team": team})));
        cluster.await_label(NOTES, "team", team);
    }
    cluster.settle();
    assert_eq!(cluster.get(POLICY)["status"]["contested"], 0);
}
