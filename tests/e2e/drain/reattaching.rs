//! Tests that no Pod stays detached, whatever happens in the middle of a surge.

use super::*;

/// Starts to surge the one Pod of `web`, and returns that Pod.
fn in_mid_surge(cluster: &Drains) -> String {
    let pod = object_of(&cluster.deploy_on("node-1", &[(WEB, slow_web(1))])[0]);
    cluster.surge(&pod);
    pod
}

#[test]
fn a_pod_goes_back_when_the_drain_is_called_off_or_its_policy_or_deployment_no_longer_wants_a_surge() {
    let cluster = Drains::with_policy("{}");
    let pod = in_mid_surge(&cluster);
    let reattached = |why: &str| {
        assert_eq!(object_of(&cluster.await_no_surge(1)[0]), pod);
        cluster.await_event(WEB, &["Normal Reattached", why]);
    };
    cluster.kubectl("uncordon node-1", &NULL);
    reattached("its Node is no longer being drained");

    cluster.surge(&pod);
    cluster.patch(&pod, annotated(json!({DETACHED: null, REQUESTED: null})));
    reattached("its record is missing");

    cluster.surge(&pod);
    cluster.patch(WEB, annotated(json!({"trimtab.dev/surge": "false"})));
    reattached("it is annotated trimtab.dev/surge");
    cluster.patch(WEB, annotated(json!({"trimtab.dev/surge": null})));
    cluster.settle();

    cluster.surge(&pod);
    cluster.policy(POLICY, "suspend: true");
    reattached("no DrainPolicy in force");
    cluster.policy(POLICY, "suspend: false");
    cluster.await_webhook();

    cluster.surge(&pod);
    cluster.delete(POLICY);
    assert_eq!(object_of(&cluster.await_no_surge(1)[0]), pod);
}

#[test]
fn a_rollout_a_scale_to_zero_and_a_deletion_take_a_detached_pod_with_them() {
    let cluster = Drains::with_policy("{}");
    let end = |change: &dyn Fn(), left: usize| {
        let pod = in_mid_surge(&cluster);
        change();
        eventually(|| cluster.get(&pod), NULL);
        cluster.await_no_surge(left);
        cluster.delete(WEB);
        until(|| [cluster.list("Pod"), cluster.list("ReplicaSet")].concat(), Vec::is_empty);
        cluster.kubectl("uncordon node-1", &NULL);
    };
    let next =
        json!({"spec": {"revisionHistoryLimit": 0, "template": annotated(json!({"kubelet.test/ready": "true"}))}});
    end(&|| drop(cluster.patch(WEB, next.clone())), 1);
    end(&|| drop(cluster.patch(WEB, json!({"spec": {"replicas": 0}}))), 0);
    end(&|| cluster.delete(WEB), 0);
}

#[test]
fn a_drain_that_is_abandoned_with_the_node_cordoned_leaves_nothing_behind() {
    let cluster = Drains::with_policy("{timeout: 2s, reattachAfter: 10s}");
    cluster.deploy_on("node-1", &[(WEB, app("web", 2, "{}"))]);
    let counts = PodCounts::start(&cluster);
    let mut drain = cluster.start_drain("node-1");
    until(|| drain.log(), |log| log.matches("waiting for a replacement").count() == 2);
    drain.kill();
    cluster.await_event(WEB, &["Reattached", "it was not evicted in time"]);
    cluster.await_no_surge(2);
    assert_eq!(counts.extremes()["web"], [2, 3]);
}

#[test]
fn a_pod_that_cannot_be_patched_is_evicted_as_ever_or_is_counted_as_overdue() {
    let cluster = Drains::with_policy("{}");
    let other = object_of(&cluster.deploy_on("node-2", &[("Deployment/other", app("other", 1, "{}"))])[0]);
    let pods = cluster.deploy_on("node-1", &[(WEB, slow_web(1))]);
    cluster.surge(&object_of(pods.iter().find(|pod| node_of(pod) == "node-1").unwrap()));
    let rule = cluster.forbid("patches", "pods", "request.operation == 'UPDATE'");

    cluster.kubectl("cordon node-2", &NULL);
    assert_eq!(cluster.try_evict(&other), Ok(()));
    let overdue = || cluster.replica().metric("trimtab_overdue_detached_pods");
    assert_eq!(overdue(), 0.0);
    cluster.kubectl("uncordon node-1", &NULL);
    eventually(overdue, 1.0);
    cluster.permit(&rule);
    cluster.await_no_surge(2);
    eventually(overdue, 0.0);
}

#[test]
fn the_charts_hook_reattaches_a_pod_after_an_uninstall_or_when_drains_are_turned_off() {
    let mut cluster = Drains(Cluster::empty());
    let own = cluster.create_namespace(OWN_NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    let values =
        |is_enabled| json!({"service": {"port": 9443}, "drains": {"enabled": is_enabled}, "drainPolicies": {"d": {}}});
    let pod = object_of(&cluster.deploy_on("node-1", &[(WEB, slow_web(1))])[0]);
    for is_an_uninstall in [false, true] {
        chart::helm(&cluster.plane, "upgrade --install", &values(true));
        // Trimtab runs beside the chart's Deployment, and so keeps the chart's configuration.
        cluster.start();
        until(|| cluster.get(POLICY), is_ready);
        cluster.await_webhook();
        cluster.surge(&pod);
        cluster.stop();
        cluster.delete(CONFIGURATION);

        std::thread::scope(|scope| {
            let plane = &cluster.plane;
            scope.spawn(|| match is_an_uninstall {
                true => chart::succeeds(plane.helm().args(["uninstall", "trimtab", "--namespace", OWN_NAMESPACE])),
                false => drop(chart::helm(plane, "upgrade", &values(false))),
            });
            // No container runs here, so the test runs the Job's command with its service account.
            let job =
                until(|| own.list("Pod?labelSelector=job-name=trimtab-reattach"), |pods| pods.iter().any(is_ready));
            let job = job.iter().find(|pod| is_ready(pod)).unwrap();
            let account = job["spec"]["serviceAccountName"].as_str().unwrap();
            let token = cluster.kubectl(&format!("create token {account} --namespace={OWN_NAMESPACE}"), &NULL);
            let kubeconfig = plane.kubeconfig_with(token.trim(), plane.api_address().port()).unwrap();
            let args = job["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
            let output = trimtab().env("KUBECONFIG", kubeconfig).args(args).output().unwrap();
            own.patch(&object_of(job), annotated(json!({"kubelet.test/phase": "Succeeded"})));
            assert_mentions(format!("{output:?}"), &["is back in its ReplicaSet", "No Pod is detached"]);
        });
        assert_eq!(object_of(&cluster.await_no_surge(1)[0]), pod);
        assert_eq!(
            [cluster.get("ClusterRole/trimtab-drains"), cluster.get("ClusterRole/trimtab-reattach")],
            [NULL, NULL]
        );
    }
}
