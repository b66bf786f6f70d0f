//! Tests `trimtab explain` as someone who has rights to one namespace.

use crate::fixture::*;

#[test]
fn a_tenant_sees_which_policy_did_what_and_with_the_view_role_also_why() {
    let cluster = Cluster::running();
    cluster.policy("MetadataPolicy/labels", "{match: {resources: [deployments.apps, pods]}, labels: {team: blue}}");
    cluster.policy("MetadataPolicy/other", "{match: {resources: [deployments.apps], names: [api]}, labels: {a: b}}");
    cluster.policy("BudgetPolicy/budgets", "maxUnavailable: 1");
    cluster
        .policy("PodPolicy/pods", "{pod: {priorityClassName: missing}, containers: [{env: [{name: TZ, value: UTC}]}]}");
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    until(|| cluster.get("PodDisruptionBudget/web-trimtab"), Value::is_object);

    let account = format!("--serviceaccount={}:default", cluster.namespace);
    cluster.kubectl(&format!("create rolebinding view --clusterrole=view {account}"), &NULL);
    let token = cluster.kubectl("create token default", &NULL);
    let kubeconfig = cluster.plane.kubeconfig_with(token.trim(), cluster.plane.api_address().port()).unwrap();
    let as_tenant = |command: &str, object: &str| {
        let output =
            trimtab().env("KUBECONFIG", &kubeconfig).args([command, object, "-n", &cluster.namespace]).output();
        let output = output.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");

    let (_, text) = until(|| as_tenant("explain", "deployment/web"), |(has_worked, _)| *has_worked);
    let records = [
        "label team MetadataPolicy/labels \"blue\"",
        "budget web-trimtab BudgetPolicy/budgets maxUnavailable: 1",
        "default containers[app].env[TZ] PodPolicy/pods is set",
        "default priorityClassName PodPolicy/pods is left out: there is no class missing",
        "trimtab.dev/ignore",
    ];
    assert_mentions(words(&text), &records);
    assert_mentions(&text, &["That is not known", "trimtab-view"]);

    let binding = format!("{}-view", cluster.namespace);
    cluster.kubectl(&format!("create clusterrolebinding {binding} --clusterrole=trimtab-view {account}"), &NULL);
    let (_, text) = until(|| as_tenant("explain", "deployment/web"), |(_, text)| !text.contains("That is not known"));
    assert_mentions(words(&text), &records);
    assert_mentions(text, &["MetadataPolicy/other", "its name is not among match.names"]);
    let (has_worked, text) = as_tenant("plan", "deployment/web");
    assert!(has_worked, "{text}");
    let (has_worked, text) = as_tenant("explain", "deployment/api");
    assert!(!has_worked && text.contains("api"), "{text}");
    cluster.delete(&format!("ClusterRoleBinding/{binding}"));
}
