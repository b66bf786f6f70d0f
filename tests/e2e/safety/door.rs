//! Tests what a refused registration costs, the warning about an invalid policy, and what can be left behind.

use crate::{fixture::*, plane::User};

const POLICY: &str = "MetadataPolicy/p";

fn ready(cluster: &Cluster, policy: &str) -> Value {
    condition(&cluster.observed(policy), "Ready")
}

#[test]
fn a_refused_rule_costs_only_its_own_resource() {
    let cluster = Cluster::running();
    // Like GKE Autopilot, this refuses a rule on one resource. Its message quotes the secret path.
    let spec = yaml(
        r#"
        matchConstraints:
          resourceRules:
            - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], resources: [mutatingwebhookconfigurations], operations: ['*']}
        validations:
          - expression: "object == null || !object.webhooks.exists(w, w.?rules.orValue([]).exists(r, 'services' in r.resources))"
            messageExpression: "'no Services for ' + object.webhooks[size(object.webhooks) - 1].clientConfig.url"
        "#,
    );
    let (guard, mine) = (&cluster.namespace, labelled(json!({"test": cluster.namespace})));
    cluster.apply(&format!("ValidatingAdmissionPolicy/{guard}"), json!({"spec": spec}));
    let binding = with(mine, json!({"spec": {"policyName": guard, "validationActions": ["Deny"]}}));
    cluster.apply(&format!("ValidatingAdmissionPolicyBinding/{guard}"), binding);
    let probe = json!([{"op": "replace", "path": "/webhooks/1/rules/0/resources", "value": ["services"]}]);
    let probe = || cluster.call("PATCH", &format!("{CONFIGURATION}?dryRun=All"), "json-patch+json", &probe);
    let _ = until(probe, |answer| answer.as_ref().is_err_and(|status| status.message.contains("no Services")));

    cluster.policy(POLICY, "{match: {resources: [configmaps, services]}, labels: {team: blue}}");
    cluster.policy("MetadataPolicy/other", "{match: {resources: [configmaps]}, labels: {tier: gold}}");

    assert_mentions(ready(&cluster, POLICY), &["True", "only repairs cover services", "no Services for", "/mutate/…"]);
    assert_eq!(ready(&cluster, "MetadataPolicy/other")["message"], "In force");
    let admitted = cluster.create("ConfigMap/notes", json!({}));
    assert_eq!([label(&admitted, "team"), label(&admitted, "tier")], ["blue", "gold"]);
    assert_eq!(label(&cluster.create("Service/s", json!({"spec": {"clusterIP": "None"}})), "team"), NULL);
    cluster.await_label("Service/s", "team", "blue");
    let url = cluster.get(CONFIGURATION)["webhooks"][1]["clientConfig"]["url"].take();
    assert!(!cluster.replica().process.log().contains(url.as_str().unwrap().rsplit('/').next().unwrap()));

    // Any change to the rules makes Trimtab try the refused one again.
    cluster.delete(&format!("ValidatingAdmissionPolicyBinding/{guard}"));
    let _ = until(probe, Result::is_ok);
    cluster.policy("MetadataPolicy/other", "{match: {resources: [pods]}, labels: {tier: gold}}");
    eventually(|| ready(&cluster, POLICY)["message"].take(), "In force");
    assert_eq!(label(&cluster.create("Service/t", json!({"spec": {"clusterIP": "None"}})), "team"), "blue");
}

#[test]
fn a_selector_that_is_too_long_for_cel_still_works_at_admission() {
    let cluster = Cluster::running();
    let values = Vec::from_iter((0..1000).map(|number| format!("app-{number:050}")));
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": values}]});
    let matching = json!({"resources": ["configmaps", "pods", "services"], "selector": selector});
    let other = "{match: {resources: [configmaps], selector: {matchLabels: {app: other}}}, labels: {team: red}}";

    cluster.policy("MetadataPolicy/other", other);
    cluster.policy(POLICY, &json!({"match": matching, "labels": {"team": "blue"}}).to_string());

    assert_eq!(ready(&cluster, POLICY)["message"], "In force");
    for (app, team) in [(&*values[999], json!("blue")), ("other", json!("red")), ("none", NULL)] {
        assert_eq!(label(&cluster.create(&format!("ConfigMap/{app}"), labelled(json!({"app": app}))), "team"), team);
    }
}

#[test]
fn kubectl_apply_warns_of_an_invalid_policy_at_once() {
    let cluster = Cluster::running();
    let apply = |flags: &str, template: &str| {
        let matching = json!({"resources": ["configmaps"], "selector": {"matchLabels": {"test": cluster.namespace}}});
        let policy = manifest(POLICY, json!({"spec": {"match": matching, "labels": {"team": template}}}));
        cluster.kubectl(&format!("apply {flags} -f -"), &policy)
    };
    let warning = "Warning: MetadataPolicy/p is invalid, so it changes nothing: spec.labels";

    until(|| apply("--dry-run=server", "{{ name"), |said| said.contains(warning));
    assert!(!apply("--server-side", "blue").contains("Warning"));
    assert_mentions(apply("--server-side", "{{ 'a\nb' | uper }}"), &[warning, "uper"]);
    assert_eq!(ready(&cluster, POLICY)["reason"], "Invalid");
}

fn leftovers(cluster: &Cluster, flags: &[&str]) -> String {
    let mut command = trimtab();
    let output = command.arg("leftovers").args(flags).env("KUBECONFIG", cluster.plane.kubeconfig(User::Admin));
    let output = output.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn clearing_leftovers_neither_orphans_a_pod_nor_lets_a_webhook_restart_one() {
    let mut cluster = Cluster::running();
    let web = cluster.deploy("Deployment/web", workload(1, json!({"app": "web"})));
    let own = format!("Pod/{}", name(&cluster.list("Pod")[0]));
    cluster.create("Pod/injected", json!({"spec": web["spec"]["template"]["spec"]}));
    cluster.policy(POLICY, "{match: {resources: [pods]}, labels: {app: web, team: blue}, adopt: true}");
    for pod in [&own, "Pod/injected"] {
        cluster.await_label(pod, "team", "blue");
    }
    assert_mentions(annotation(&cluster.get(&own), RECORD).to_string(), &["adopted"]);
    cluster.stop();
    let image = json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]);
    let injector =
        Neighbour::serve(move |it| if it["name"] == "injected" { Neighbour::patch(&image) } else { json!({}) });
    cluster.register(&injector, "Mutating", "pods", &["UPDATE"]);

    let mut clear = trimtab();
    clear.args(["leftovers", "--clear", "--all", "-n", &cluster.namespace]);
    let output = clear.env("KUBECONFIG", cluster.plane.kubeconfig(User::Admin)).output().unwrap();

    assert_mentions(String::from_utf8(output.stderr).unwrap(), &["injected", "can restart Pods"]);
    assert_eq!(
        cluster.get("Pod/injected")["spec"]["containers"][0]["image"],
        web["spec"]["template"]["spec"]["containers"][0]["image"]
    );
    assert_eq!(["app", "team"].map(|key| label(&cluster.get(&own), key)), [json!("web"), NULL]);
}

/// These steps share one test, because each depends on the one before.
#[test]
fn leftovers_are_listed_and_cleared_and_what_is_in_force_is_left_alone() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    cluster.start();
    let on_workloads = |more: &str| format!("{{match: {{resources: [deployments.apps]}}, {more}}}");
    let replica_set = |cluster: &Cluster| cluster.list("ReplicaSet").remove(0);
    cluster.policy(POLICY, &on_workloads("labels: {team: blue}, annotations: {owner: blue}"));
    cluster.policy("MetadataPolicy/kept", &on_workloads("annotations: {kept: blue}"));
    cluster.policy("BudgetPolicy/b", "{}");
    for (policy, key) in [("NodePolicy/kept", "kept"), ("NodePolicy/live", "live")] {
        let taints = json!([{"key": key, "effect": "PreferNoSchedule"}]);
        cluster.apply(policy, json!({"spec": {"labels": {key: "yes"}, "taints": taints}}));
        cluster.await_label("Node/node-1", key, "yes");
    }
    let web =
        cluster.deploy("Deployment/web", with(workload(2, json!({"app": "web"})), annotated(json!({"mine": "a"}))));
    until(|| cluster.get("PodDisruptionBudget/web-trimtab"), Value::is_object);
    assert_eq!(annotation(&replica_set(&cluster), "kept"), "blue");
    assert!(!leftovers(&cluster, &[]).contains(&cluster.namespace));

    ["MetadataPolicy/kept", "NodePolicy/kept"].iter().for_each(|policy| cluster.delete(policy));
    until(|| cluster.ledger().to_string(), |ledger| !ledger.contains("/kept"));
    let listed = leftovers(&cluster, &[]);
    assert_mentions(&listed, &["is installed", "nodes/node-1", "replicasets.apps/", "taint kept:PreferNoSchedule"]);
    assert!(!listed.contains("live") && !listed.contains("web-trimtab"), "{listed}");
    assert_eq!(label(&cluster.get("Node/node-1"), "kept"), "yes");

    leftovers(&cluster, &["--clear", "--all"]);
    cluster.settle();
    for object in [cluster.get("Node/node-1"), cluster.get("Deployment/web"), replica_set(&cluster)] {
        assert!(!object.to_string().contains("kept") && annotation(&object, RECORD).is_string(), "{object}");
    }
    // Trimtab can withdraw only if the rest of the Node's record still has a valid seal.
    cluster.patch("NodePolicy/live", json!({"spec": {"taints": null}}));
    eventually(|| cluster.get("Node/node-1")["spec"]["taints"].take(), NULL);

    // A withdrawal takes the annotation off the Deployment, and leaves the controller's copy on the ReplicaSet.
    cluster.policy(POLICY, &on_workloads("annotations: {owner: blue}, labels: {team: blue}, deletionPolicy: Withdraw"));
    cluster.delete(POLICY);
    eventually(|| annotation(&cluster.get("Deployment/web"), RECORD), NULL);
    assert_eq!(annotation(&replica_set(&cluster), "owner"), "blue");

    cluster.stop();
    assert_mentions(
        leftovers(&cluster, &["--clear"]),
        &["secrets/trimtab-system/trimtab-key", "web-trimtab", "Cleared"],
    );
    let cleared = cluster.get("Deployment/web");
    assert_eq!([label(&cluster.get("Node/node-1"), "live"), annotation(&replica_set(&cluster), "mine")], ["yes", "a"]);
    assert_eq!(annotation(&replica_set(&cluster), "owner"), NULL);
    assert_eq!(cleared["spec"], web["spec"]);
    for object in [cleared, replica_set(&cluster), cluster.get("Node/node-1")] {
        assert_eq!(annotation(&object, RECORD), NULL);
    }
    assert_eq!(cluster.get(CONFIGURATION), NULL);
    assert_eq!(cluster.within(OWN_NAMESPACE).list("Secret"), [NULL; 0]);
    assert!(cluster.get("PodDisruptionBudget/web-trimtab").is_object() && cluster.get("NodePolicy/live").is_object());

    leftovers(&cluster, &["--clear", "--all"]);
    assert_eq!(cluster.get("PodDisruptionBudget/web-trimtab"), NULL);
    until(|| cluster.list("CustomResourceDefinition"), Vec::is_empty);
    assert_eq!(leftovers(&cluster, &[]), "Nothing is left.\n");
}
