//! Tests the webhook's server, certificate and registration.

use std::{fs, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fixture::*;

const POLICY: &str = "MetadataPolicy/p";
const TEAM: &str = "{match: {resources: [configmaps]}, labels: {team: blue}}";

/// Posts a body to the webhook as the API server would, trusting only the registered CA.
/// Returns `<HTTP version> <status>` and the response's body.
fn post(cluster: &Cluster, body: &[u8], flags: &[&str]) -> (String, String) {
    let config = until(|| cluster.get(CONFIGURATION)["webhooks"][1]["clientConfig"].take(), Value::is_object);
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("ca"), BASE64_STANDARD.decode(config["caBundle"].as_str().unwrap()).unwrap()).unwrap();
    fs::write(dir.path().join("body"), body).unwrap();
    let mut curl = Command::new("curl");
    curl.current_dir(&dir)
        .args("-q -s --noproxy * --max-time 30 --cacert ca --data-binary @body".split(' '))
        .args(flags);
    let output = curl.args(["-w", "\n%{http_version} %{http_code}", config["url"].as_str().unwrap()]).output().unwrap();
    let (body, status) = str::from_utf8(&output.stdout).unwrap().rsplit_once('\n').unwrap();
    (status.into(), body.into())
}

fn review(cluster: &Cluster, object: Value) -> Vec<u8> {
    let request = json!({
        "uid": "the-uid",
        "kind": {"version": "v1", "kind": "ConfigMap"},
        "resource": {"version": "v1", "resource": "configmaps"},
        "operation": "CREATE",
        "namespace": cluster.namespace,
        "object": object,
    });
    json!({"request": request}).to_string().into()
}

fn calls(cluster: &Cluster) -> f64 {
    cluster.replica().metric("trimtab_admissions_total")
}

#[test]
fn it_answers_in_both_versions_of_http() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, TEAM);

    for (flag, expected) in [("--http1.1", "1.1 200"), ("--http2", "2 200")] {
        let (status, body) = post(&cluster, &review(&cluster, json!({"metadata": {"name": "a"}})), &[flag]);

        let response = &yaml(&body)["response"];
        assert_eq!((&*status, &response["uid"], &response["allowed"]), (expected, &json!("the-uid"), &json!(true)));
        assert_eq!(response["patchType"], "JSONPatch");
    }
}

#[test]
fn a_body_that_is_not_a_review_gets_400_and_an_object_that_cannot_be_read_is_allowed() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, TEAM);

    for body in [&b""[..], b"{}", b"{\"request\": {\"uid\": 1}}", b"\xff\xfe", &[b'['; 100_000]] {
        let (status, answer) = post(&cluster, body, &[]);
        assert!(status.ends_with(" 400") && answer.starts_with("not an AdmissionReview"), "{status} {answer}");
    }
    for object in [NULL, json!([]), json!({}), labelled(json!({"a": 1}))] {
        let (_, answer) = post(&cluster, &review(&cluster, object), &[]);
        assert_eq!(yaml(&answer)["response"], json!({"uid": "the-uid", "allowed": true}));
    }
}

#[test]
fn a_review_of_12_mb_works_and_one_over_32_mib_gets_413() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, TEAM);
    // An unoptimised build on a busy machine can take longer than 2 s.
    let patience = json!([{"op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 25}]);
    cluster.call("PATCH", CONFIGURATION, "json-patch+json", &patience).unwrap();
    // The API server escapes each `<` as six bytes, in both the old and the new object, so the review is 12 MB.
    cluster.create("ConfigMap/big", json!({"data": {"page": "<".repeat(1_000_000)}}));
    // Admission leaves so large an object to a repair.
    cluster.await_label("ConfigMap/big", "team", "blue");
    let before = calls(&cluster);
    cluster.patch("ConfigMap/big", labelled(json!({"edit": "1"})));
    assert!(calls(&cluster) > before);

    // This request declares a longer body than it sends, so the 413 can only be a response to the header.
    let promised = format!("content-length: {}", (32 << 20) + 1);
    assert_eq!(post(&cluster, b"{", &["--http1.1", "-H", &promised]).0, "1.1 413");
    let chunked = ["--http1.1", "-H", "transfer-encoding: chunked"];
    assert_eq!(post(&cluster, &vec![b' '; (32 << 20) + 1], &chunked).0, "1.1 413");
}

#[test]
fn it_is_called_only_for_what_the_policies_match() {
    let cluster = Cluster::running();
    let for_one = |resource: &str, app: &str| {
        format!(
            "{{match: {{resources: [{resource}], selector: {{matchLabels: {{app: {app}}}}}}}, labels: {{team: blue}}}}"
        )
    };
    cluster.policy(POLICY, &for_one("configmaps", "a"));
    cluster.policy("MetadataPolicy/q", &for_one("configmaps, pods", "b"));
    let elsewhere =
        "{match: {resources: [services], namespaceSelector: {matchLabels: {other: 'yes'}}}, labels: {team: blue}}";
    cluster.policy("MetadataPolicy/r", elsewhere);
    let other = cluster.create_namespace(&format!("{}-other", cluster.namespace), json!({"other": "yes"}));
    let service = json!({"spec": {"clusterIP": "None"}});
    let before = calls(&cluster);

    cluster.create("ConfigMap/unlabelled", json!({}));
    cluster.create("ConfigMap/c", labelled(json!({"app": "c"})));
    cluster.create("Secret/a", labelled(json!({"app": "a"})));
    cluster.create("Pod/a", pod(json!({"app": "a"})));
    cluster.create("Service/s", service.clone());
    let mirror =
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}, "spec": {"nodeName": "node-1"}});
    cluster.create("Pod/mirror", with(pod(json!({"app": "b"})), mirror));
    cluster.within(OWN_NAMESPACE).create("ConfigMap/a", labelled(json!({"app": "a"})));
    cluster.await_label("Pod/mirror", "team", "blue");
    assert_eq!(calls(&cluster), before);

    for created in [
        cluster.create("ConfigMap/a", labelled(json!({"app": "a"}))),
        cluster.create("ConfigMap/b", labelled(json!({"app": "b"}))),
        cluster.create("Pod/b", pod(json!({"app": "b"}))),
        other.create("Service/s", service),
    ] {
        assert_eq!(label(&created, "team"), "blue");
    }

    cluster.delete("MetadataPolicy");
    until(
        || cluster.get(CONFIGURATION)["webhooks"].take(),
        |webhooks| webhooks[2].is_null() && webhooks[1]["rules"][0]["apiGroups"] == json!(["trimtab.dev"]),
    );
}

#[test]
fn a_deleted_or_edited_configuration_is_restored() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, TEAM);
    let webhooks = || cluster.get(CONFIGURATION)["webhooks"].take();
    let mut expected = webhooks();
    assert_mentions(
        &expected,
        &[r#""failurePolicy":"Ignore""#, r#""sideEffects":"None""#, "IfNeeded", r#""timeoutSeconds":2"#],
    );

    cluster.delete(CONFIGURATION);
    eventually(webhooks, expected.clone());

    // Trimtab keeps an edited timeout, because whoever installed it may choose that value.
    expected.as_array_mut().unwrap().iter_mut().for_each(|entry| entry["timeoutSeconds"] = 5.into());
    let edited = with(
        expected[0].clone(),
        json!({"rules": null, "admissionReviewVersions": ["v1beta1"], "failurePolicy": "Fail", "clientConfig": {"caBundle": "AAAA"}}),
    );
    cluster.patch(CONFIGURATION, json!({"webhooks": [edited]}));
    eventually(webhooks, expected);
}

#[test]
fn a_corrupt_certificate_is_replaced() {
    let mut cluster = Cluster::running();
    cluster.stop();
    cluster.within(OWN_NAMESPACE).patch("Secret/trimtab-tls", json!({"data": {"tls.key": "AAAA"}}));

    cluster.start();
    cluster.policy(POLICY, TEAM);

    assert_eq!(label(&cluster.create("ConfigMap/notes", json!({})), "team"), "blue");
}

#[test]
fn a_create_has_no_match_condition_and_a_repair_does_not_call_the_webhook() {
    let cluster = Cluster::running();
    cluster.create("ConfigMap/old", json!({}));
    cluster.policy(POLICY, TEAM);
    cluster.await_label("ConfigMap/old", "team", "blue");
    let before = calls(&cluster);

    cluster.patch_unseen("ConfigMap/old", labelled(json!({"team": null})));
    cluster.await_label("ConfigMap/old", "team", "blue");

    assert_eq!(calls(&cluster), before);
    let webhooks = cluster.get(CONFIGURATION)["webhooks"].take();
    let for_creates = webhooks.as_array().unwrap().iter().find(|it| it["rules"][0]["operations"] == json!(["CREATE"]));
    assert_eq!(for_creates.unwrap()["matchConditions"], NULL);
    assert_eq!(label(&cluster.create("ConfigMap/new", json!({})), "team"), "blue");
    assert_eq!(label(&cluster.patch("ConfigMap/new", labelled(json!({"team": null}))), "team"), "blue");
}
