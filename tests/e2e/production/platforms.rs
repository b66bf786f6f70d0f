//! Tests the manual's values for managed clusters, each against a stand-in for what that platform does.

use std::thread;

use tokio_util::sync::CancellationToken;

use super::{POLICY, Pods, SECRET};
use crate::{
    fixture::{chart::*, *},
    plane::{Proxy, free_port},
};

const SERVICES: &str = "{match: {resources: [services]}, labels: {team: blue}}";

fn install(cluster: &Cluster, platform: &str) -> (Value, Pods) {
    let values = with(documented_values(platform), json!({"service": {"port": free_port()}}));
    helm(&cluster.plane, "install --create-namespace", &values);
    let deployment =
        until(|| cluster.within(OWN_NAMESPACE).get("Deployment/trimtab"), |it| it["status"]["readyReplicas"] == 2);
    (values, Pods::start(cluster, &deployment))
}

fn headless() -> Value {
    json!({"spec": {"clusterIP": "None"}})
}

/// A dry run is never repaired, so only the webhook can have labelled it.
fn is_admitted(within: &Api) -> bool {
    let stored = within.call("POST", "Service?dryRun=All", "json", &manifest("Service/probe", headless()));
    label(&stored.unwrap(), "team") == "blue"
}

fn await_message(cluster: &Cluster, policy: &str, part: &str) {
    let ready = until(|| condition(&cluster.observed(policy), "Ready"), |it| it["message"].to_string().contains(part));
    assert_eq!(ready["status"], "True");
}

/// Adds a `NotIn` to the namespace selector of each entry that lacks it, and returns whether any did.
fn exclude(webhooks: &mut Value, key: &str, values: &[&str]) -> bool {
    let (before, added) = (webhooks.clone(), json!({"key": key, "operator": "NotIn", "values": values}));
    for entry in webhooks.as_array_mut().into_iter().flatten() {
        let mut expressions = entry["namespaceSelector"]["matchExpressions"].as_array().cloned().unwrap_or_default();
        expressions.extend((!expressions.contains(&added)).then(|| added.clone()));
        entry["namespaceSelector"]["matchExpressions"] = expressions.into();
    }
    *webhooks != before
}

/// AKS has a controller that updates each webhook configuration after it has been stored.
fn enforce_as_aks_does(api: &Api) {
    let mut live = api.get(CONFIGURATION);
    let webhooks = &mut live["webhooks"];
    if exclude(webhooks, "control-plane", &["true"]) | exclude(webhooks, "kubernetes.azure.com/managedby", &["aks"]) {
        _ = api.call("PUT", &format!("{CONFIGURATION}?fieldManager=admissionsenforcer"), "json", &live);
    }
}

#[test]
fn on_aks_the_narrowed_webhook_is_left_as_it_is() {
    let cluster = Cluster::empty();
    let (api, stop) = (cluster.within("default"), CancellationToken::new());
    let _stop = stop.clone().drop_guard();
    thread::spawn(move || {
        while !stop.is_cancelled() {
            enforce_as_aks_does(&api);
            thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    let (values, pods) = install(&cluster, "Azure AKS");
    let managed = cluster.create_namespace("managed", json!({"kubernetes.azure.com/managedby": "aks"}));
    let add_on = cluster.create_namespace("aks-istio-system", json!({}));
    let narrowed = "only repairs cover namespaces outside the selector control-plane notin (true),\
        kubernetes.azure.com/managedby notin (aks)";

    cluster.policy(POLICY, SERVICES);
    await_message(&cluster, POLICY, narrowed);
    until(|| [&*cluster, &managed, &add_on].map(is_admitted), |it| *it == [true, false, false]);
    let generation = cluster.get(CONFIGURATION)["metadata"]["generation"].take();
    [&add_on, &managed].iter().for_each(|within| _ = within.create("Service/s", headless()));
    until(|| label(&managed.get("Service/s"), "team"), |team| team == "blue");
    helm(&cluster.plane, "upgrade", &with(values, json!({"podLabels": {"upgraded": "yes"}})));
    // An edit that needs no other rule has the configuration compared again.
    cluster.policy(POLICY, "{match: {resources: [services]}, labels: {team: blue, more: keys}}");
    assert_eq!(cluster.get(CONFIGURATION)["metadata"]["generation"], generation);
    assert_eq!(label(&add_on.get("Service/s"), "team"), NULL);

    // The fixture gave the policy a namespaceSelector. Once that is gone, it is not mistaken for the platform's.
    assert!(!is_admitted(&cluster.within("default")));
    cluster.apply(POLICY, json!({"spec": yaml(SERVICES)}));
    until(|| is_admitted(&cluster.within("default")), |it| *it);
    await_message(&cluster, POLICY, narrowed);
    assert_mentions(pods.running[pods.leader()].replica.process.log(), &[narrowed]);
}

/// Autopilot changes or refuses a webhook configuration as it is written.
fn admit_as_autopilot_does(path: &str, body: &mut Value) -> Result<(), String> {
    if !path.ends_with("/mutatingwebhookconfigurations/trimtab") {
        return Ok(());
    }
    let webhooks = match body {
        Value::Array(operations) => &mut operations.last_mut().unwrap()["value"],
        applied => &mut applied["webhooks"],
    };
    if webhooks.to_string().contains(r#""resources":["nodes"]"#) {
        return Err("the following (group,resource) pairs are not allowed in webhook rules: ('','nodes')".into());
    }
    exclude(webhooks, "kubernetes.io/metadata.name", &["kube-system", "gke-gmp-system", "gke-managed-cim"]);
    Ok(())
}

#[test]
fn on_gke_autopilot_policies_get_their_status_and_certificates_rotate() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    let proxy = Proxy::filtering(&cluster.plane, admit_as_autopilot_does).unwrap();
    let mut first_leader =
        Replica::behind(&cluster.plane, &proxy, cluster.webhook_port, &["--certificate-lifetime=10s"]).await_ready();

    cluster.policy(POLICY, SERVICES);
    await_message(&cluster, POLICY, "kubernetes.io/metadata.name notin (gke-managed-cim)");
    cluster.apply("NodePolicy/pool", json!({"spec": {"labels": {"pool": "general"}}}));
    await_message(&cluster, "NodePolicy/pool", "only repairs cover nodes, because the webhook's rule is refused");
    cluster.await_label("Node/node-1", "pool", "general");

    let certificate = || cluster.within(OWN_NAMESPACE).get(SECRET)["data"]["tls.crt"].take();
    let first = certificate();
    until(certificate, |now| *now != first);
    until(|| is_admitted(&cluster), |it| *it);

    // The next leader's first write changes nothing. Its certificate lasts, so that no rotation hides that.
    first_leader.process.terminate().unwrap();
    let start = || Replica::behind(&cluster.plane, &proxy, cluster.webhook_port, &[]).await_ready();
    cluster.within(OWN_NAMESPACE).delete(SECRET);
    let mut second_leader = start();
    let bundle = || cluster.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"].clone();
    until(
        || (bundle(), cluster.within(OWN_NAMESPACE).get(SECRET)["data"]["ca.crt"].clone()),
        |(ours, theirs)| ours == theirs,
    );
    second_leader.process.terminate().unwrap();
    let _third_leader = start();
    cluster.policy(POLICY, "{match: {resources: [services]}, labels: {team: green}}");
}

/// The tests on real nodes show that the API server reaches a replica on the host network.
#[test]
fn for_eks_and_gke_the_pods_listen_where_the_service_leads() {
    let cluster = Cluster::stopped();
    for (platform, expected) in
        [("Amazon EKS", json!([true, 9543, 9543, 0])), ("Google GKE", json!([null, 10250, null, 1]))]
    {
        let objects = render(&cluster.plane, &documented_values(platform));
        let spec = &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"];
        let pod = manifest("Pod/replica", spec["template"].clone());
        let pod = cluster.within(OWN_NAMESPACE).call("POST", "Pod?dryRun=All&fieldValidation=Strict", "json", &pod);
        let pod = &pod.unwrap()["spec"];
        let (port, surge) = (&pod["containers"][0]["ports"][0], &spec["strategy"]["rollingUpdate"]["maxSurge"]);
        assert_eq!(json!([pod["hostNetwork"], port["containerPort"], port["hostPort"], surge]), expected);
        assert_mentions(&pod["containers"][0]["args"], &[&format!("--webhook-listen=:{}", port["containerPort"])]);
    }
}

/// `restricted-v2` refuses a user of the pod's own choice, the host network and host paths.
const BREAKS_THE_CONSTRAINTS: &str = "
    (has(object.spec.securityContext.runAsUser) || has(object.spec.hostNetwork)
        || object.spec.?volumes.orValue([]).exists(it, has(it.hostPath)))
    && !authorizer.serviceAccount(request.namespace, object.spec.serviceAccountName).group('security.openshift.io')
        .resource('securitycontextconstraints').name('privileged').check('use').allowed()";

#[test]
fn on_openshift_the_pods_are_admitted_and_its_namespaces_are_left_alone() {
    let cluster = Cluster::empty();
    let own = cluster.create_namespace(OWN_NAMESPACE, json!({}));
    let early = cluster.create_namespace("openshift-dns", json!({}));
    cluster.forbid("restricted-v2", "pods", BREAKS_THE_CONSTRAINTS);
    let fixed_user = with(pod(json!({})), json!({"spec": {"securityContext": {"runAsUser": 65532}}}));
    assert_mentions(own.try_create("Pod/fixed", fixed_user).unwrap_err().message, &["not here"]);

    let (_, _pods) = install(&cluster, "OpenShift");
    eventually(|| own.get("DaemonSet/trimtab-agent")["status"]["numberReady"].take(), 3);
    let late = cluster.create_namespace("openshift-logging", json!({}));
    [&early, &late, &*cluster].iter().for_each(|within| _ = within.create("Service/s", headless()));
    cluster.policy(POLICY, SERVICES);
    cluster.await_label("Service/s", "team", "blue");
    assert_eq!(cluster.await_status(POLICY, "pending", 0)["matched"], 1);
    assert_eq!([&early, &late].map(|within| label(&within.get("Service/s"), "team")), [NULL, NULL]);
    let excluded = || cluster.get(CONFIGURATION)["webhooks"][1]["namespaceSelector"].to_string();
    until(excluded, |it| it.contains("openshift-dns") && it.contains("openshift-logging"));

    // `plan` has the same default as the chart.
    let matched = |flags: &[&str]| {
        let mut plan = trimtab();
        plan.env("KUBECONFIG", cluster.plane.kubeconfig(crate::plane::User::Admin));
        plan.args(["plan", "--exit-code"]).args(flags).output().unwrap().status.code()
    };
    assert_eq!([matched(&[]), matched(&["--system-namespaces="])], [Some(0), Some(1)]);

    cluster.policy(POLICY, "{match: {resources: [services], includeSystemNamespaces: true}, labels: {team: blue}}");
    until(|| label(&late.get("Service/s"), "team"), |team| team == "blue");
    assert!(!is_admitted(&late));
}

/// Before Kubernetes 1.33 these Endpoints have no label that says who manages them. `make test-oldest` covers that.
#[test]
fn the_endpoints_of_a_service_with_a_selector_are_left_to_their_controller() {
    let cluster = Cluster::running();
    cluster.bind_to_trimtab("cluster-admin");
    cluster.policy(POLICY, "{match: {resources: [endpoints]}, labels: {team: blue}}");
    cluster.serve(&json!({"app": "web"}), &json!({"app": "web"}));
    cluster.create("Service/idle", json!({"spec": {"selector": {"app": "none"}, "ports": [{"port": 80}]}}));
    until(|| cluster.get("Endpoints/idle"), Value::is_object);
    // The controller drops its annotation from Endpoints whose Pods have gone, and then owns no field.
    cluster.patch("Endpoints/idle", json!({"metadata": {"annotations": null}}));
    let by_hand = json!({"subsets": [{"addresses": [{"ip": "192.0.2.9"}], "ports": [{"port": 80}]}]});
    assert_eq!(label(&cluster.create("Endpoints/manual", by_hand), "team"), "blue");

    cluster.settle();
    assert_eq!(["front", "idle"].map(|name| label(&cluster.get(&format!("Endpoints/{name}")), "team")), [NULL, NULL]);
    assert!(!cluster.requests().iter().any(|it| it.is_write() && it.resource == "endpoints"));
}
