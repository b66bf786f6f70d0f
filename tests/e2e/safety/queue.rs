//! Tests that one failing neighbour holds up no other repair, and that its failure shows.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;

use crate::{fixture::*, plane::User};

const POLICY: &str = "MetadataPolicy/p";

/// Returns the codes of the answers that Trimtab has had to its patches in a namespace.
fn patches(cluster: &Cluster, namespace: &str) -> Vec<u16> {
    let requests = cluster.requests().into_iter();
    requests.filter(|it| it.verb == "patch" && it.namespace == namespace).map(|it| it.code).collect()
}

fn readiness(cluster: &Cluster) -> [Value; 2] {
    let ready = condition(&cluster.get(POLICY), "Ready");
    [ready["status"].clone(), ready["reason"].clone()]
}

#[test]
fn a_validator_that_hangs_in_one_namespace_delays_no_other_and_shows_in_the_status() {
    let cluster = Cluster::running();
    let slow = cluster.create_namespace(&format!("{}-slow", cluster.namespace), json!({"team": "old"}));
    cluster.patch(&format!("Namespace/{}", cluster.namespace), labelled(json!({"team": "old"})));
    let team = "labels: {team: '{{ namespace.metadata.labels.team }}'}";
    cluster.policy(POLICY, &format!("{{match: {{resources: [configmaps]}}, {team}}}"));
    (0..30).for_each(|n| drop(slow.create(&format!("ConfigMap/c{n}"), json!({}))));
    cluster.create("ConfigMap/elsewhere", json!({}));

    let (gate, waiting) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
    let validator = Neighbour::serve({
        let (gate, waiting, slow) = (gate.clone(), waiting.clone(), slow.namespace.clone());
        move |request| {
            if request["namespace"] == *slow && label(&request["object"], "team") == "new" {
                waiting.fetch_add(1, Relaxed);
                drop(gate.try_read_for(Duration::from_secs(30)));
            }
            json!({})
        }
    });
    cluster.register(&validator, "Validating", "configmaps", &["UPDATE"]);
    cluster.settle();
    let (closed, answered) = (gate.write(), patches(&cluster, &slow.namespace));

    cluster.patch(&format!("Namespace/{}", slow.namespace), labelled(json!({"team": "new"})));
    until(|| waiting.load(Relaxed), |writes| *writes >= 6);
    cluster.patch(&format!("Namespace/{}", cluster.namespace), labelled(json!({"team": "new"})));
    cluster.await_label("ConfigMap/elsewhere", "team", "new");
    assert_eq!(patches(&cluster, &slow.namespace), answered, "the repair waited for a slow write to end");

    eventually(|| readiness(&cluster), ["False", "Failing"]);
    assert_mentions(condition(&cluster.get(POLICY), "Ready"), &[&slow.namespace, "neighbour.example.com"]);
    drop(closed);
    cluster.await_status(POLICY, "pending", 0);
    eventually(|| readiness(&cluster), ["True", "InForce"]);
}

#[test]
fn a_denial_is_a_refusal_whatever_its_code() {
    let cluster = Cluster::running();
    let mut denials = Vec::from([400, 403, 404, 409, 422, 429, 500, 503].map(|code| json!({"code": code})));
    denials.push(json!({"code": 422, "reason": "Invalid"}));
    // Only an access review can tell this one from the authorizer's answer.
    denials.push(json!({"code": 403, "reason": "Forbidden", "details": {"name": "c", "kind": "configmaps"}}));
    let count = denials.len();
    for (n, denial) in denials.into_iter().enumerate() {
        cluster.create(&format!("ConfigMap/c{n}"), json!({"data": {"denial": denial.to_string()}}));
    }
    let validator = Neighbour::serve(|request| match request["object"]["data"]["denial"].as_str() {
        Some(denial) if label(&request["object"], "team") == "a" => json!({"allowed": false, "status": yaml(denial)}),
        _ => json!({}),
    });
    cluster.register(&validator, "Validating", "configmaps", &["UPDATE"]);
    cluster.policy(POLICY, "{match: {resources: [configmaps]}, labels: {team: a}}");

    let repairs =
        |outcome| cluster.replica().metric(&format!(r#"trimtab_repairs_total{{reconciler="keys",outcome="{outcome}""#));
    until(|| repairs("refused"), |refused| *refused >= count as f64);
    cluster.settle();
    assert_eq!(["stale", "forbidden", "unavailable"].map(repairs), [0.0; 3]);
}

#[test]
fn an_authorizer_that_denies_one_namespace_gets_a_backoff_and_shows_in_the_status() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    let closed = cluster.create_namespace(&format!("{}-closed", cluster.namespace), json!({}));
    // Unlike RBAC, this authorizer can allow a request for all namespaces and still deny one for a single namespace.
    let allow = |namespace: &str| {
        let spec = json!({"user": User::Trimtab.name(), "namespace": namespace, "resource": "podtemplates"});
        json!({"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy", "spec": spec})
    };
    fs::write(cluster.plane.dir().join("abac.jsonl"), format!("{}\n{}\n", allow(""), allow(&cluster.namespace)))
        .unwrap();
    let flags = ["--authorization-mode=ABAC", "--authorization-policy-file=abac.jsonl"];
    cluster.plane.restart_api_server_with(&flags).unwrap();
    for within in [&*cluster, &closed] {
        within.create("PodTemplate/t", json!({"template": pod(json!({}))}));
    }
    cluster.start();

    cluster.submit(POLICY, "{match: {resources: [podtemplates]}, labels: {team: a}}");
    cluster.await_label("PodTemplate/t", "team", "a");
    assert_mentions(cluster.await_hold(POLICY, "Failing", 1), &[&closed.namespace, "cannot patch"]);
    assert_eq!(readiness(&cluster), ["False", "Failing"]);
    let codes = patches(&cluster, &closed.namespace);
    assert!(codes.len() <= 12 && codes.iter().all(|code| *code == 403), "{codes:?}");
    assert_eq!(cluster.replica().metric(r#"trimtab_repairs_total{reconciler="keys",outcome="refused""#), 0.0);
}

#[test]
fn no_budget_is_created_in_a_terminating_namespace() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    // Without the namespace controller, the Deployment outlasts the deletion of its Namespace.
    cluster.plane.stop_controllers();
    cluster.delete(&format!("Namespace/{}", cluster.namespace));

    // This policy has no namespaceSelector, which would be another reason to read Namespaces.
    cluster.apply("BudgetPolicy/p", json!({"spec": {"maxUnavailable": 1}}));
    cluster.await_status("BudgetPolicy/p", "matched", 1);
    cluster.settle();

    let mut requests = cluster.requests();
    requests.retain(|it| it.verb == "create" && it.namespace == cluster.namespace);
    assert_eq!(requests, []);
    assert_eq!(cluster.get("BudgetPolicy/p")["status"]["pending"], 0);
}
