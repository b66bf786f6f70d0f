//! Tests Trimtab's safety guarantees, such as that it blocks no write and restarts no workload.

use super::*;
use crate::{fixture::*, plane::User};

#[test]
fn writes_go_on_while_trimtab_is_down_and_are_repaired_afterwards() {
    let mut cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.stop();

    assert!(cluster.get(CONFIGURATION).is_object());
    assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), NULL);

    cluster.start();
    cluster.await_label(NOTES, "team", "blue");
}

#[test]
fn a_server_side_apply_of_a_repaired_object_meets_no_conflict() {
    let cluster = Cluster::running();
    for (mode, outcome) in [("Default", "red"), ("Enforce", "blue")] {
        let key = mode.to_lowercase();
        // The second object is created empty, so it has no field manager at all.
        let objects = [format!("ConfigMap/{key}-applied"), format!("ConfigMap/{key}-bare")];
        cluster.apply(&objects[0], json!({"data": {"a": "b"}}));
        cluster.create(&objects[1], json!({}));
        cluster.policy(POLICY, &for_config_maps(&format!("mode: {mode}, labels: {{{key}: blue}}")));

        for object in &objects {
            cluster.await_label(object, &key, "blue");
            until(|| cluster.get(object), |it| !it["metadata"]["managedFields"].to_string().contains("\"trimtab\""));
            assert_eq!(label(&cluster.apply(object, labelled(json!({&key: "red"}))), &key), outcome);
        }
    }
}

#[test]
fn an_applied_value_that_enforce_repaired_can_be_applied_again() {
    let cluster = Cluster::running();
    cluster.apply(NOTES, labelled(json!({"team": "red"})));
    cluster.policy(POLICY, &for_config_maps("mode: Enforce, labels: {team: blue}"));
    cluster.await_label(NOTES, "team", "blue");
    cluster.settle();

    for _ in 0..2 {
        assert_eq!(label(&cluster.apply(NOTES, labelled(json!({"team": "red"}))), "team"), "blue");
    }
}

#[test]
fn a_repair_that_crashed_between_its_two_patches_is_finished() {
    let mut cluster = Cluster::stopped();
    cluster.apply(NOTES, json!({"data": {"a": "b"}}));
    let as_a_repair = format!("{NOTES}?fieldManager=trimtab");
    cluster.call("PATCH", &as_a_repair, "merge-patch+json", &labelled(json!({"team": "blue"}))).unwrap();
    let apply = |cluster: &Cluster| cluster.try_apply(NOTES, labelled(json!({"team": "red"}))).map_err(|it| it.code);
    assert_eq!(apply(&cluster), Err(409));

    cluster.submit(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.start();

    until(|| apply(&cluster).err(), Option::is_none);
}

#[test]
fn a_settled_or_restarted_trimtab_writes_nothing() {
    let mut cluster = Cluster::running();
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    let labels = "{app-name: '{{ workload.metadata.name }}', test: '{{ namespace.metadata.labels.test }}'}";
    cluster.policy(POLICY, &format!("{{match: {{resources: [pods, widgets.example.com]}}, labels: {labels}}}"));
    cluster.policy("BudgetPolicy/b", "{nonReadyTTL: 1h, selectPodsBy: ParentResourceHash}");
    until(
        || cluster.get("PodDisruptionBudget/web-trimtab")["spec"].to_string(),
        |it| it.contains("parent-resource-hash"),
    );
    cluster.settle();
    for policy in [POLICY, "BudgetPolicy/b"] {
        cluster.await_status(policy, "pending", 0);
    }
    cluster.settle();
    let events = |cluster: &Cluster| cluster.within("default").list("Event").len();
    let (requests_before, events_before) = (cluster.requests().len(), events(&cluster));

    cluster.stop();
    cluster.start();
    cluster.settle();

    let mut writes = cluster.requests().split_off(requests_before);
    writes.retain(|it| it.is_write() && !["leases", "trimtabreports"].contains(&&*it.resource));
    assert_eq!((writes, events(&cluster) - events_before), (vec![], 0));
}

#[test]
fn a_change_costs_one_repair_and_no_list() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    for index in 0..20 {
        cluster.create(&format!("ConfigMap/notes-{index}"), json!({}));
    }
    cluster.settle();
    // The first report makes many list requests, so it must be finished before requests are counted.
    until(|| cluster.get("TrimtabReport/cluster"), |report| report["status"].is_object());
    let before = cluster.requests().len();

    cluster.patch_unseen("ConfigMap/notes-7", labelled(json!({"team": null})));
    cluster.await_label("ConfigMap/notes-7", "team", "blue");
    cluster.settle();

    let requests =
        cluster.requests().split_off(before).into_iter().filter(|it| it.resource == "configmaps" && it.verb != "watch");
    assert_eq!(Vec::from_iter(requests.map(|it| format!("{} {}", it.verb, it.name))), ["patch notes-7"; 2]);
}

#[test]
fn a_forged_record_removes_nothing_that_no_policy_has_named() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue, tier: gold}"));
    cluster.policy("MetadataPolicy/other", &for_config_maps("labels: {secure: blue}"));
    let record = annotation(&cluster.create(NOTES, json!({})), RECORD);
    cluster.delete("MetadataPolicy/other");
    eventually(|| cluster.ledger()["MetadataPolicy/other"].take(), NULL);

    // The forged record says that policy `p` owns the label `secure`, and has the correct digest of its value.
    let forged = yaml(record.as_str().unwrap())["owners"]["MetadataPolicy/other"].take();
    let forged =
        with(yaml(record.as_str().unwrap()), json!({"owners": {"MetadataPolicy/other": null, POLICY: forged}}));
    cluster.patch_unseen(NOTES, annotated(json!({RECORD: forged.to_string()})));
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));

    assert_eq!(label(&cluster.await_label(NOTES, "tier", NULL), "secure"), "blue");
}

#[test]
fn admission_withdraws_nothing() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: \"{{ object.data.team | default('') }}\"}"));
    cluster.create(NOTES, json!({"data": {"team": "blue"}}));

    assert_eq!(label(&cluster.patch(NOTES, json!({"data": null})), "team"), "blue");
    cluster.await_label(NOTES, "team", NULL);
}

#[test]
fn no_workload_is_restarted_and_no_pod_orphaned() {
    let cluster = Cluster::running();
    let before = cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    let pods = || Vec::from_iter(cluster.list("Pod").iter().map(|pod| name(pod).to_owned()));
    let pods_before = pods();

    let resources = "[deployments.apps, replicasets.apps, pods]";
    cluster.policy(
        POLICY,
        &format!("{{match: {{resources: {resources}}}, mode: Enforce, labels: {{app: other, team: blue}}}}"),
    );
    for pod in &pods_before {
        assert_eq!(label(&cluster.await_label(&format!("Pod/{pod}"), "team", "blue"), "app"), "web");
    }
    assert_eq!(cluster.await_label("Deployment/web", "app", "other")["spec"], before["spec"]);
    cluster.settle();

    assert_eq!(pods(), pods_before);
    assert_eq!(Vec::from_iter(cluster.list("ReplicaSet").iter().map(|set| label(set, "team"))), [NULL]);
    assert_mentions(cluster.await_status(POLICY, "unresolved", 2), &["controller selects by it"]);

    cluster.delete(&format!("Pod/{}", pods_before[0]));
    until(
        || cluster.list("Pod?labelSelector=app=web,team=blue"),
        |now| now.len() == 2 && now.iter().all(|pod| name(pod) != pods_before[0]),
    );
}

#[test]
fn a_kubelet_can_register_under_a_policy_whose_label_it_may_not_set() {
    let cluster = Cluster::running();
    let selector = json!({"matchLabels": {"test": cluster.namespace}});
    let labels = "{node-role.kubernetes.io/worker: '', example.com/pool: blue}";
    cluster.policy(POLICY, &format!("{{match: {{resources: [nodes], selector: {selector}}}, labels: {labels}}}"));

    let kubelet = Api::new(&cluster.plane, User::Kubelet, "");
    let node = kubelet.create("Node/joiner", labelled(json!({"test": cluster.namespace})));

    assert_eq!(label(&node, "example.com/pool"), "blue");
    cluster.await_label("Node/joiner", "node-role.kubernetes.io/worker", "");
}

#[test]
fn an_object_that_is_being_deleted_is_left_alone() {
    let cluster = Cluster::running();
    cluster.create(NOTES, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    cluster.delete(NOTES);
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.settle();

    assert_eq!(label(&cluster.patch(NOTES, json!({"metadata": {"finalizers": null}})), "team"), NULL);
    assert_eq!(cluster.get(NOTES), NULL);
}

#[test]
fn a_dry_run_gets_the_same_patch_as_the_real_write() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {a/b: c}, annotations: {a/b: '{{ object.metadata.name }}'}"));

    let rehearsed = cluster.call("POST", "ConfigMap?dryRun=All", "json", &manifest(NOTES, json!({}))).unwrap();
    let real = cluster.create(NOTES, json!({}));

    assert_eq!(annotation(&real, "a/b"), "notes");
    for field in ["labels", "annotations"] {
        assert_eq!(rehearsed["metadata"][field], real["metadata"][field]);
    }
}

#[test]
fn a_key_that_another_controller_keeps_reverting_is_backed_off_from_and_reported() {
    let cluster = Cluster::running();
    let policy = cluster.policy(POLICY, &for_config_maps("labels: {team: blue, tier: gold}"));
    cluster.create(NOTES, json!({}));

    for _ in 0..6 {
        cluster.patch_unseen(NOTES, labelled(json!({"team": null})));
        cluster.await_label(NOTES, "team", "blue");
    }
    cluster.patch_unseen(NOTES, labelled(json!({"team": null})));
    cluster.await_label(NOTES, "team", "blue");
    // By this point Trimtab backs off from `team` for 4 s, which must not delay the repair of `tier`.
    cluster.patch_unseen(NOTES, labelled(json!({"team": null, "tier": null})));
    assert_eq!(label(&cluster.await_label(NOTES, "tier", "gold"), "team"), NULL);

    assert_mentions(
        cluster.await_status(POLICY, "contested", 1),
        &["notes", "keeps reverting label team", "backing off"],
    );
    until(|| cluster.events(&policy), |events| events.iter().any(|it| it.starts_with("Warning Contested")));
}
