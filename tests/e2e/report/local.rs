//! Tests `trimtab report --local` on a cluster that has nothing of Trimtab.

use super::*;

#[test]
fn it_only_reads_and_judges_the_nodes_that_are_asked_for() {
    let cluster = Cluster::empty();
    let on = |node: &str, more: Value| json!({"spec": {"template": with(json!({"spec": {"nodeName": node}}), more)}});
    let scratch = json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    let spread = yaml(
        "spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule,
        labelSelector: {matchLabels: {app: web}}}]}",
    );
    cluster.deploy("Deployment/web", with(workload(3, json!({"app": "web"})), json!({"spec": {"template": spread}})));
    cluster.deploy("Deployment/cache", with(workload(1, json!({"app": "cache"})), on("node-2", scratch)));
    // The disruption controller cannot count the Pods of a Job.
    let job = with(
        on("node-3", pod(json!({"app": "job"}))),
        json!({"spec": {"template": {"spec": {"restartPolicy": "Never"}}}}),
    );
    cluster.apply("Job/job", job);
    until(|| cluster.get("Job/job"), |job| job["status"]["ready"] == 1);
    cluster.apply("PodDisruptionBudget/job", yaml("spec: {maxUnavailable: 1, selector: {matchLabels: {app: job}}}"));
    eventually(
        || condition(&cluster.get("PodDisruptionBudget/job"), "DisruptionAllowed")["reason"].take(),
        "SyncFailed",
    );
    let other = cluster.create_namespace("other", json!({}));
    for number in 0..110 {
        other.create(&format!("PodDisruptionBudget/b{number}"), yaml("spec: {maxUnavailable: 1}"));
    }

    let writes = || cluster.plane.audit().unwrap().iter().filter(|it| it.is_write() && it.resource != "pods").count();
    let before = writes();
    let run = |arguments: &str| {
        let output = cluster.try_report(arguments);
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (code, text) = run("--local");
    assert!(code == 0 && text.starts_with("1 of 3 nodes cannot be drained now\n"), "{text}");
    assert_mentions(
        &text,
        &["SyncFailed: jobs.batch does not implement the scale subresource", "its only ready pod is here"],
    );
    assert_mentions(&text, &["POD THAT LOSES ITS EMPTYDIR", "and 10 more", "there is no BudgetPolicy"]);
    assert!(!run("--all").1.contains("and 10 more"));
    assert!(!run(&format!("-n {}", cluster.namespace)).1.contains("other/"));

    for (arguments, code, part) in [
        ("", 3, "1 of 3 nodes"),
        (" --node node-1", 0, "Every node can be drained"),
        (" --node node-1 --node node-2", 4, "2 of 2 nodes cannot be drained without downtime"),
        (" -l kubernetes.io/hostname!=node-3", 4, "1 of 2 nodes cannot be drained without downtime"),
        (" --together", 3, "all of its 3 ready pods are here"),
        (" -n other", 0, "Every node can be drained"),
        (" --node node-4", 1, "the cluster has no node node-4"),
        (" -l pool=none", 1, "no node has the labels pool=none"),
        (" -n nowhere", 1, "the cluster has no namespace nowhere"),
    ] {
        let (exited, text) = run(&format!("--exit-code{arguments}"));
        assert_eq!(exited, code, "{arguments}: {text}");
        assert_mentions(text, &[part]);
    }
    assert_eq!(writes(), before);

    // A tenant may not list Nodes, and still learns about its own namespace.
    cluster.kubectl("create rolebinding view --clusterrole=view --serviceaccount=other:default", &NULL);
    let token = cluster.kubectl("create token default --namespace=other", &NULL);
    let kubeconfig = cluster.plane.kubeconfig_with(token.trim(), cluster.plane.api_address().port()).unwrap();
    let as_tenant =
        |arguments: &[&str]| trimtab().env("KUBECONFIG", &kubeconfig).arg("report").args(arguments).output().unwrap();
    let output = until(|| as_tenant(&["-n", &cluster.namespace]), |output| output.status.success());
    assert_mentions(String::from_utf8_lossy(&output.stdout), &["cannot list nodes", "its only ready pod is here"]);
    assert_eq!(as_tenant(&["--local"]).status.code(), Some(1));
}

#[test]
fn it_and_the_stored_report_give_the_same_true_reasons() {
    let cluster = Cluster::running();
    cluster.apply("BudgetPolicy/b", yaml("spec: {match: {selector: {matchLabels: {tier: front}}}}"));
    let front = |app: &str| with(workload(2, json!({"app": app})), labelled(json!({"tier": "front"})));
    cluster.deploy("Deployment/opted-out", with(front("opted-out"), annotated(json!({"trimtab.dev/ignore": "true"}))));
    cluster.deploy("Deployment/back", workload(2, json!({"app": "back"})));
    cluster.within(OWN_NAMESPACE).apply("Deployment/system", front("system"));
    cluster.observed("BudgetPolicy/b");
    cluster.settle();
    let reasons = |status: &Value| {
        Value::from_iter(
            status["budgets"]["workloads"]["unprotected"]["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["reason"].clone()),
        )
    };
    let expected = json!([
        "BudgetPolicy/b does not match it: the selector does not match it",
        "it is annotated trimtab.dev/ignore",
        "it is in a system namespace",
    ]);
    assert_eq!(reasons(&cluster.fresh_report()), expected);
    assert_eq!(reasons(&yaml(&cluster.report("--local -o json"))["status"]), expected);
}
