//! Tests that nobody's write fails, or comes out differently, because of what Trimtab adds to it.

use crate::fixture::*;

const POLICY: &str = "MetadataPolicy/p";
const NOTES: &str = "ConfigMap/notes";
/// A namespace has `kube-root-ca.crt` beside the test's own ConfigMap.
const CONFIG_MAPS: i64 = 2;
const HAS_TEAM: &str = "object.metadata.?labels.?team.hasValue()";
const TEAM_AND_TIER: &str = "{match: {resources: [configmaps]}, labels: {team: blue, tier: gold}}";

/// Waits until the webhook has heard of the leader's findings, and returns the object that it then lets through.
fn await_accepted(api: &Api, object: &str, body: &Value) -> Value {
    until(|| api.try_create(object, body.clone()), Result::is_ok).unwrap()
}

#[test]
fn an_owner_can_edit_an_object_whose_repair_a_validator_refuses() {
    let cluster = Cluster::running();
    cluster.create(NOTES, json!({}));
    let validator = cluster.forbid("team", "configmaps", HAS_TEAM);
    cluster.submit(POLICY, TEAM_AND_TIER);

    // These edits begin before the leader knows of any refusal.
    for edit in 0..50 {
        cluster.patch(NOTES, json!({"data": {"edit": edit.to_string()}}));
    }
    assert_mentions(cluster.await_hold(POLICY, "Refused", CONFIG_MAPS), &[&validator, "label team"]);
    assert_eq!(label(&cluster.await_label(NOTES, "tier", "gold"), "team"), NULL);
    assert_eq!(condition(&cluster.get(POLICY), "Ready")["status"], "False");
    assert_eq!(cluster.replica().metric(r#"trimtab_held_objects{policy="MetadataPolicy/p",cause="Refused"}"#), 2.0);

    cluster.permit(&validator);
    cluster.await_label(NOTES, "team", "blue");
    until(|| cluster.get(POLICY), |it| it["status"]["holds"].is_null() && is_ready(it));
}

#[test]
fn once_a_repair_is_refused_no_replica_adds_the_key_to_new_pods_in_that_namespace() {
    let mut cluster = Cluster::running();
    let elsewhere = cluster.create_namespace(&format!("{}-other", cluster.namespace), json!({}));
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    cluster.forbid("team", "pods", &format!("request.namespace == '{}' && {HAS_TEAM}", cluster.namespace));
    cluster.policy(POLICY, "{match: {resources: [pods]}, labels: {team: blue, tier: gold}}");
    cluster.await_hold(POLICY, "Refused", 2);

    // A new process has only the policy's status to go by.
    cluster.stop();
    cluster.start();
    let admitted = cluster.create("Pod/new", pod(json!({})));
    assert_eq!([label(&admitted, "team"), label(&admitted, "tier")], [NULL, json!("gold")]);
    assert_eq!(label(&elsewhere.create("Pod/new", pod(json!({}))), "team"), "blue");
    cluster.deploy("Deployment/web", workload(4, json!({"app": "web"})));
}

#[test]
fn a_label_that_may_only_not_change_is_set_on_new_objects_once_old_ones_are_left_out() {
    let cluster = Cluster::running();
    let created = cluster.create(NOTES, json!({}))["metadata"]["creationTimestamp"].take();
    let changes = "oldObject != null && object.metadata.?labels.?team != oldObject.metadata.?labels.?team";
    cluster.forbid("immutable", "configmaps", changes);
    let spec = json!({"match": {"resources": ["configmaps"]}, "labels": {"team": "blue"}});
    cluster.policy(POLICY, &spec.to_string());
    assert_mentions(cluster.await_hold(POLICY, "Refused", CONFIG_MAPS), &["createdAfter"]);
    cluster.patch(NOTES, json!({"data": {"edit": "1"}}));

    let after = created.as_str().unwrap().parse::<jiff::Timestamp>().unwrap() + jiff::SignedDuration::from_secs(1);
    until(jiff::Timestamp::now, |now| *now > after + jiff::SignedDuration::from_secs(1));
    cluster.policy(POLICY, &with(spec, json!({"match": {"createdAfter": after}})).to_string());
    let probe = manifest("ConfigMap/new", json!({}));
    eventually(|| label(&cluster.call("POST", "ConfigMap?dryRun=All", "json", &probe).unwrap(), "team"), "blue");
}

#[test]
fn a_validator_that_refuses_the_record_blocks_no_create_once_that_is_known() {
    let cluster = Cluster::running();
    cluster.create(NOTES, json!({}));
    let validator = cluster.forbid("annotations", "configmaps", "has(object.metadata.annotations)");
    cluster.policy(POLICY, TEAM_AND_TIER);

    assert_mentions(cluster.await_hold(POLICY, "Refused", CONFIG_MAPS), &[&validator]);
    cluster.patch(NOTES, json!({"data": {"edit": "1"}}));
    assert_eq!(await_accepted(&cluster, "ConfigMap/new", &json!({}))["metadata"]["labels"], NULL);
}

#[test]
fn a_policy_without_admission_costs_not_even_the_first_write() {
    let cluster = Cluster::running();
    cluster.forbid("team", "configmaps", HAS_TEAM);
    cluster.policy("MetadataPolicy/other", "{match: {resources: [configmaps]}, labels: {other: x}}");
    cluster.policy(POLICY, &with(yaml(TEAM_AND_TIER), json!({"admission": false})).to_string());

    assert_eq!(cluster.create(NOTES, json!({}))["metadata"]["labels"], json!({"other": "x"}));
    cluster.await_label(NOTES, "tier", "gold");
    cluster.await_hold(POLICY, "Refused", CONFIG_MAPS);
}

#[test]
fn plan_verify_foretells_a_refusal_and_writes_nothing() {
    let cluster = Cluster::stopped();
    let stored = [NOTES, "ConfigMap/free"].map(|object| cluster.create(object, json!({})));
    let validator = cluster.forbid("team", "configmaps", &format!("request.name == 'notes' && {HAS_TEAM}"));
    let scope = json!({"match": {"namespaceSelector": {"matchLabels": {"test": cluster.namespace}}}});
    let policy = [manifest(POLICY, json!({"spec": with(yaml(TEAM_AND_TIER), scope)}))];

    assert!(!cluster.plan("--verbose", &policy).contains(&validator));
    let plan = cluster.plan("--verify", &policy);
    assert_mentions(&plan, &["Tried 3 writes", "notes"]);
    assert_eq!(plan.matches(&validator).count(), 2, "the policy and its binding are named once each: {plan}");
    assert_eq!([NOTES, "ConfigMap/free"].map(|object| cluster.get(object)), stored);
}

#[test]
fn our_annotation_gives_way_to_an_owner_who_needs_the_room() {
    let cluster = Cluster::running();
    let (ours, theirs) = ("o".repeat(100 * 1024), "t".repeat(160 * 1024));
    let spec = json!({"match": {"resources": ["configmaps"]}, "annotations": {"ours": ours}, "labels": {"team": "a"}});
    cluster.policy(POLICY, &spec.to_string());
    assert!(annotation(&cluster.create(NOTES, json!({})), "ours") == ours);

    let edited = cluster.patch(NOTES, annotated(json!({"theirs": theirs})));
    assert!(annotation(&edited, "theirs") == theirs && annotation(&edited, "ours").is_null());
    assert_eq!(label(&edited, "team"), "a");
    cluster.await_status(POLICY, "unresolved", 1);

    cluster.patch(NOTES, annotated(json!({"theirs": null})));
    eventually(|| annotation(&cluster.get(NOTES), "ours") == ours, true);
}

#[test]
fn an_object_just_under_etcds_limit_can_still_be_written() {
    let cluster = Cluster::running();
    cluster.install_crd("widgets.example.com", crd("example.com", "v1", "Widget"));
    let sized = |bytes: usize, fill: &str| json!({"spec": {"bulk": fill.repeat(bytes)}});
    cluster.create("Widget/old", sized(1, "a"));
    let fits = |bytes| cluster.call("PATCH", "Widget/old", "merge-patch+json", &sized(bytes, "a")).is_ok();
    let (mut most, mut too_many) = (1_500_000, 1_600_000);
    while too_many - most > 100 {
        let middle = usize::midpoint(most, too_many);
        *if fits(middle) { &mut most } else { &mut too_many } = middle;
    }
    let note = "n".repeat(2000);
    let spec = json!({"match": {"resources": ["widgets.example.com"]}, "annotations": {"note": note}});
    cluster.policy(POLICY, &spec.to_string());
    assert_eq!(annotation(&cluster.create("Widget/small", json!({})), "note"), note);

    assert_eq!(annotation(&cluster.patch("Widget/old", sized(most, "b")), "note"), NULL);
    assert_eq!(annotation(&cluster.create("Widget/new", sized(most - 500, "a")), "note"), NULL);
    assert_eq!(annotation(&cluster.patch("Widget/small", sized(most - 800, "a")), "note"), NULL);
    until(|| cluster.get(POLICY)["status"]["holds"].take(), Value::is_array);
}

#[test]
fn a_job_without_labels_gets_those_of_its_template_as_well_as_ours() {
    let cluster = Cluster::running();
    let job = |labels: Value| {
        let template = with(pod(labels), json!({"spec": {"restartPolicy": "Never"}}));
        json!({"spec": {"suspend": true, "template": template}})
    };
    let keys = |job: &Value| Vec::from_iter(job["metadata"]["labels"].as_object().unwrap().keys().cloned());
    let templates = [json!({}), json!({"app": "batch"})];
    let alone = [0, 1].map(|n| keys(&cluster.create(&format!("Job/alone-{n}"), job(templates[n].clone()))));
    cluster.policy(POLICY, "{match: {resources: [jobs.batch]}, labels: {team: blue}}");

    for (n, (template, alone)) in templates.into_iter().zip(alone).enumerate() {
        assert!(alone.contains(&"job-name".to_owned()));
        assert_eq!(keys(&cluster.create(&format!("Job/beside-{n}"), job(template))), alone);
        cluster.await_label(&format!("Job/beside-{n}"), "team", "blue");
    }
    let own_labels = cluster.create("Job/labelled", with(job(json!({})), labelled(json!({"app": "mine"}))));
    assert_eq!(own_labels["metadata"]["labels"], json!({"app": "mine", "team": "blue"}));
}
