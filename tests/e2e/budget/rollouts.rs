//! Tests budgets for Argo Rollouts. In place of Argo's controller, the tests write a Rollout's ReplicaSet and status.

use super::*;

const WITH_ROLLOUTS: &str = "{match: {resources: [deployments.apps, rollouts.argoproj.io]}}";

impl Cluster {
    fn install_rollouts(&self) {
        self.install_crd("rollouts.argoproj.io", crd("argoproj.io", "v1alpha1", "Rollout"));
    }

    fn roll_out(&self, name: &str, body: Value) {
        let rollout = self.apply(&format!("Rollout/{name}"), body);
        let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": name, "uid": uid(&rollout), "controller": true});
        let set = workload(3, json!({"app": name, "rollouts-pod-template-hash": "abc"}));
        self.deploy(&format!("ReplicaSet/{name}-abc"), with(set, json!({"metadata": {"ownerReferences": [owner]}})));
        self.patch(&format!("Rollout/{name}/status"), json!({"status": {"replicas": 3, "readyReplicas": 3}}));
    }
}

#[test]
fn rollouts_are_protected_once_their_crd_arrives_and_through_a_workload_ref() {
    let cluster = Cluster::running();
    assert_eq!(cluster.policy(POLICY, WITH_ROLLOUTS)["status"]["missingResources"], json!(["rollouts.argoproj.io"]));
    cluster.install_rollouts();

    cluster.roll_out("web", web(3));
    cluster.apply("Deployment/template", workload(0, json!({"app": "api"})));
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "template"});
    cluster.roll_out("api", json!({"spec": {"replicas": 3, "workloadRef": reference}}));

    cluster.await_budgets(&["api-trimtab", "web-trimtab"]);
    assert_eq!((cluster.evictable("app=web"), cluster.evictable("app=api")), (1, 1));
}

#[test]
fn a_failed_list_removes_nothing_and_holds_up_no_other_kind() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.install_rollouts();
    cluster.policy(POLICY, WITH_ROLLOUTS);
    cluster.roll_out("web", web(3));
    let budget = until(|| cluster.get(OURS), Value::is_object);
    cluster.stop();

    let mut rules = cluster.get("ClusterRole/trimtab")["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["apiGroups"] != json!(["argoproj.io"]));
    cluster.patch("ClusterRole/trimtab", json!({"rules": rules}));
    cluster.start();

    eventually(|| condition(&cluster.get(POLICY), "Stalled")["reason"].take(), "Forbidden");
    cluster.deploy("Deployment/api", workload(2, json!({"app": "api"})));
    cluster.settle();
    cluster.await_budgets(&["api-trimtab", "web-trimtab"]);
    assert_eq!(uid(&cluster.get(OURS)), uid(&budget));
}

#[test]
fn a_conversion_webhook_that_hangs_delays_no_deployments_budget() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    cluster.install_rollouts();
    cluster.apply("Rollout/stuck", web(0));
    // The listener never accepts, so every handshake hangs.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())}});
    let old = crd("argoproj.io", "v1alpha1", "Rollout")["spec"]["versions"][0].take();
    let versions = [with(old.clone(), json!({"storage": false})), with(old, json!({"name": "v1"}))];
    let spec = json!({"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}});
    cluster.patch("CustomResourceDefinition/rollouts.argoproj.io", json!({"spec": spec}));
    cluster.submit(POLICY, WITH_ROLLOUTS);
    cluster.deploy(WEB, workload(3, json!({"app": "other"})));

    cluster.start();
    cluster.await_budgets(&["web-trimtab"]);
    until(|| condition(&cluster.get(POLICY), "Ready").to_string(), |ready| ready.contains("rollouts.argoproj.io"));
}
