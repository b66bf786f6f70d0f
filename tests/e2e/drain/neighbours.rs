//! Tests a surge beside the other things that act on a Deployment and its Pods.

use super::*;

#[test]
fn a_detached_pod_keeps_its_labels_its_workload_and_its_budget() {
    let cluster = Drains::with_policy("when: Always");
    cluster.policy(
        "MetadataPolicy/m",
        "{match: {resources: [pods]}, mode: Enforce, labels: {of: '{{ workload.metadata.name }}'}}",
    );
    cluster.policy("BudgetPolicy/b", "selectPodsBy: ParentResourceHash");
    let pod = object_of(&cluster.deploy_on("node-1", &[(WEB, slow_web(2))])[0]);
    let budget = || cluster.get("PodDisruptionBudget/web-trimtab");
    until(budget, |it| {
        it["status"]["disruptionsAllowed"] == 1 && it["spec"].to_string().contains("parent-resource-hash")
    });
    let (labels, before) = (cluster.await_label(&pod, "of", "web")["metadata"]["labels"].take(), budget());

    cluster.surge(&pod);
    cluster.make_ready();
    until(budget, |it| it["status"]["currentHealthy"] == 3 && it["status"]["expectedPods"] == 2);
    cluster.settle();
    assert_eq!(cluster.get(&pod)["metadata"]["labels"], labels);
    assert_eq!(cluster.observed("MetadataPolicy/m")["status"]["unresolved"], 0);
    let identity = |budget: &Value| ["uid", "generation"].map(|field| budget["metadata"][field].clone());
    assert_eq!(identity(&budget()), identity(&before));
}

#[test]
fn an_autoscaler_keeps_its_say_over_the_replicas_during_a_surge() {
    let cluster = Drains::with_policy("{}");
    let autoscale = |replicas: u32| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"scaleTargetRef": target, "minReplicas": replicas, "maxReplicas": replicas});
        cluster.apply("HorizontalPodAutoscaler/web", json!({"spec": spec}));
        eventually(|| cluster.get(WEB)["spec"]["replicas"].take(), replicas);
    };
    let pod = object_of(&cluster.deploy_on("node-1", &[(WEB, slow_web(1))])[0]);
    let counts = PodCounts::start(&cluster);
    cluster.surge(&pod);
    autoscale(2);
    eventually(|| cluster.staying_pods().len(), 3);
    cluster.assert_waits(&pod);
    cluster.make_ready();
    eventually(|| cluster.try_evict(&pod), Ok(()));
    cluster.await_no_surge(2);
    assert_eq!(counts.extremes()["web"], [1, 3]);
    cluster.delete("HorizontalPodAutoscaler/web");
}
