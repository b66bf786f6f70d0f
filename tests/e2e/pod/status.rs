//! Tests which Pods a PodPolicy matches, and what it says about them.

use super::*;

const ZONE: &str = "containers: [{env: [{name: TZ, value: UTC}]}]";

fn is_defaulted(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["env"][0]["name"] == "TZ"
}

#[test]
fn running_pods_are_pending_until_they_are_replaced_and_none_is_written() {
    let cluster = Cluster::running();
    let before = cluster.requests().len();
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    cluster.policy(POLICY, ZONE);
    assert_eq!(cluster.await_status(POLICY, "pending", 2)["matched"], 2);
    let plan = cluster.plan(&format!("-n {} --verify", cluster.namespace), &[]);
    assert_mentions(plan, &["/web", "containers[app].env[TZ]", "2 Pods: made without the policy"]);

    cluster.kubectl("rollout restart deployment/web", &NULL);
    until(|| cluster.list("Pod"), |pods| pods.len() == 2 && pods.iter().all(is_defaulted));
    cluster.await_status(POLICY, "pending", 0);
    cluster.patch(&format!("Pod/{}", name(&cluster.list("Pod")[0])), labelled(json!({"edited": "yes"})));

    // Only a change to the defaults makes a Pod pending.
    cluster.policy(POLICY, &format!("{{priority: 1, {ZONE}}}"));
    cluster.settle();
    assert_eq!(cluster.get(POLICY)["status"]["pending"], 0);
    cluster.policy(POLICY, &ZONE.replace("UTC", "CET"));
    cluster.await_status(POLICY, "pending", 2);
    assert!(!cluster.requests()[before..].iter().any(|it| it.resource == "pods" && it.is_write()));
}

#[test]
fn a_policy_that_is_not_in_force_defaults_nothing() {
    let cluster = Cluster::running();
    cluster.create("Pod/old", pod(json!({})));
    for control in ["dryRun: true", "suspend: true", "maxChanges: 0"] {
        cluster.policy(POLICY, &format!("{{{control}, {ZONE}}}"));
        cluster.await_status(POLICY, "matched", 1);
        cluster.settle();
        assert!(!is_defaulted(&dry_run(&cluster, pod(json!({}))).unwrap()), "{control}");
    }
    let policy = cluster.get(POLICY);
    assert_eq!(condition(&policy, "Ready")["reason"], "NeedsApproval");

    cluster.patch(POLICY, annotated(json!({"trimtab.dev/approve": policy["metadata"]["generation"].to_string()})));
    until(|| dry_run(&cluster, pod(json!({}))).unwrap(), is_defaulted);
}

#[test]
fn a_default_that_is_left_out_gives_a_warning_and_a_count() {
    let cluster = Cluster::running();
    cluster.apply("LimitRange/limits", yaml("spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}}]}"));
    let requests = "containers: [{resources: {requests: {cpu: 50m, memory: 64Mi}}}]";
    cluster.policy(POLICY, &format!("{{pod: {{priorityClassName: missing}}, {requests}}}"));

    let printed = cluster.kubectl("create -f -", &manifest("Pod/a", pod(json!({}))));

    assert_mentions(
        printed,
        &["Warning: trimtab: PodPolicy/p leaves out priorityClassName: there is no class missing"],
    );
    let requests = cluster.get("Pod/a")["spec"]["containers"][0]["resources"]["requests"].take();
    assert_eq!(requests, json!({"cpu": "10m", "memory": "64Mi"}));
    let status = cluster.await_status(POLICY, "unresolved", 1);
    assert_mentions(status, &["there is no class missing", "resources.cpu comes from a LimitRange"]);
    cluster.delete("LimitRange/limits");
}

#[test]
fn a_workload_whose_pods_are_refused_is_named_until_it_has_a_pod() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, ZONE);
    let validator = cluster.forbid("zones", "pods", "object.spec.containers.exists(c, has(c.env))");

    cluster.apply("Deployment/web", workload(1, json!({"app": "web"})));

    assert_mentions(cluster.await_hold(POLICY, "PodsRefused", 1), &["/web-", "not here"]);
    until(|| cluster.replica().metric("trimtab_refused_workloads"), |refused| *refused == 1.0);
    cluster.permit(&validator);
    eventually(|| cluster.get(POLICY)["status"]["holds"].take(), NULL);
}

#[test]
fn an_operators_pods_and_what_has_opted_out_are_left_alone() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, ZONE);
    let owner = yaml("[{apiVersion: example.com/v1, kind: Database, name: db, uid: db, controller: true}]");
    let operators = with(pod(json!({})), json!({"metadata": {"ownerReferences": owner}}));
    let ignored = annotated(json!({"trimtab.dev/ignore": "true"}));
    assert!(!is_defaulted(&dry_run(&cluster, operators.clone()).unwrap()));
    assert!(!is_defaulted(&dry_run(&cluster, with(pod(json!({})), ignored.clone())).unwrap()));
    cluster.deploy("Deployment/web", with(workload(1, json!({"app": "web"})), ignored.clone()));
    assert!(!is_defaulted(&cluster.list("Pod")[0]));

    cluster.policy(POLICY, &format!("{{match: {{ownerKinds: [Database.example.com]}}, {ZONE}}}"));
    assert!(is_defaulted(&dry_run(&cluster, operators.clone()).unwrap()));
    assert!(!is_defaulted(&dry_run(&cluster, pod(json!({}))).unwrap()));

    cluster.patch(&format!("Namespace/{}", cluster.namespace), ignored);
    until(|| dry_run(&cluster, operators.clone()).unwrap(), |pod| !is_defaulted(pod));
}

#[test]
fn a_container_that_a_later_webhook_adds_gets_its_defaults_too() {
    let cluster = Cluster::running();
    cluster.policy(
        POLICY,
        "{images: [{from: docker.io, to: mirror.example.com}], containers: [{envFrom: [{configMapRef: {name: a}}]}]}",
    );
    let sidecar = json!([{"op": "add", "path": "/spec/containers/-", "value": {"name": "proxy", "image": "proxy"}}]);
    let injector = Neighbour::serve(move |_| Neighbour::patch(&sidecar));
    // Webhooks are called in the order of their configurations' names.
    let entry = yaml(
        "{name: injector.example.com, sideEffects: None, admissionReviewVersions: [v1],
        rules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}",
    );
    let entry = with(entry, json!({"clientConfig": injector.client_config}));
    let configuration = with(labelled(json!({"test": cluster.namespace})), json!({"webhooks": [entry]}));
    cluster.apply("MutatingWebhookConfiguration/z-injector", configuration);

    let pod = until(|| dry_run(&cluster, pod(json!({}))).unwrap(), |pod| pod["spec"]["containers"][1].is_object());

    for container in pod["spec"]["containers"].as_array().unwrap() {
        assert_eq!(container["image"], format!("mirror.example.com/library/{}", container["name"].as_str().unwrap()));
        assert_eq!(container["envFrom"], json!([{"configMapRef": {"name": "a"}}]));
    }
    assert_mentions(annotation(&pod, DEFAULTS), &["containers[app].image", "containers[proxy].image"]);
    cluster.delete("MutatingWebhookConfiguration/z-injector");
}

#[test]
fn a_pod_without_a_name_goes_by_its_prefix() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &format!("{{exclude: {{names: [backup-*]}}, {ZONE}}}"));
    let create =
        |prefix: &str| cluster.create("Pod/", with(pod(json!({})), json!({"metadata": {"generateName": prefix}})));
    assert_eq!(["backup-", "build-"].map(|prefix| is_defaulted(&create(prefix))), [false, true]);
}

#[test]
fn a_bare_pod_can_be_applied_again() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &format!("{{pod: {{tolerations: [{{key: spot}}]}}, {ZONE}}}"));
    for (name, apply) in [("a", "apply -f -"), ("b", "apply --server-side -f -")] {
        let own = manifest(&format!("Pod/{name}"), with(pod(json!({})), yaml("spec: {tolerations: [{key: own}]}")));
        cluster.kubectl(apply, &own);
        cluster.kubectl(apply, &own);
        assert!(is_defaulted(&cluster.get(&format!("Pod/{name}"))));
    }
}
