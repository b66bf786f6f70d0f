//! Compares the nodes that the report calls blocked with what the real eviction API allows.

use std::collections::BTreeSet;

use super::*;

impl Cluster {
    /// Creates a Ready but unschedulable Node, so that only Pods that name it run on it.
    fn add_node(&self, node: &str) {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let body = json!({"spec": {"unschedulable": true}, "status": status});
        self.create(&format!("Node/{node}"), with(labelled(json!({"test": self.namespace})), body));
    }

    /// Creates a Node named `app`, and a Deployment of the same name whose Pods run on it.
    fn deploy_on_own_node(&self, app: &str, replicas: u32, is_ready: bool) {
        self.add_node(app);
        let template =
            with(annotated(json!({"kubelet.test/ready": is_ready.to_string()})), json!({"spec": {"nodeName": app}}));
        let body = with(workload(replicas, json!({"app": app})), json!({"spec": {"template": template}}));
        self.apply(&format!("Deployment/{app}"), body);
    }

    fn guard(&self, budget: &str, app: &str, spec: &str) {
        let spec = with(yaml(spec), json!({"selector": {"matchLabels": {"app": app}}}));
        self.apply(&format!("PodDisruptionBudget/{budget}"), json!({"spec": spec}));
    }

    /// Tries to evict the first Pod of each node, and returns the nodes where the eviction was refused.
    fn nodes_that_refuse(&self, pods: &[Value]) -> Vec<String> {
        let mut tried = BTreeSet::new();
        let firsts = pods.iter().map(|pod| (pod["spec"]["nodeName"].as_str().unwrap(), name(pod)));
        let refusing = firsts.filter(|(node, _)| tried.insert(*node)).filter(|(_, pod)| {
            let refusal = self.try_evict(&format!("Pod/{pod}")).err();
            refusal.inspect(|(_, message)| assert_mentions(message.to_lowercase(), &["budget"])).is_some()
        });
        refusing.map(|(node, _)| node.to_owned()).collect()
    }
}

#[test]
fn the_nodes_it_calls_blocked_are_those_where_evictions_fail() {
    let cluster = Cluster::running();
    for (app, replicas, is_ready) in [
        ("bare", 1, true),
        ("crashing", 2, false),
        ("doubled", 2, true),
        ("forgiven", 2, false),
        ("ours", 2, true),
        ("roomy", 2, true),
        ("strict", 2, true),
    ] {
        cluster.deploy_on_own_node(app, replicas, is_ready);
    }
    cluster.guard("crashing", "crashing", "maxUnavailable: 1");
    cluster.guard("doubled-a", "doubled", "maxUnavailable: 2");
    cluster.guard("doubled-b", "doubled", "maxUnavailable: 2");
    cluster.guard("forgiven", "forgiven", "{maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow}");
    cluster.guard("idle", "nothing", "maxUnavailable: 1");
    cluster.guard("roomy", "roomy", "maxUnavailable: 2");
    cluster.guard("strict", "strict", "minAvailable: 2");
    cluster.policy("BudgetPolicy/b", "{maxUnavailable: 1}");
    let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
    let pods = until(|| cluster.list("Pod"), |pods| pods.len() == 13 && pods.iter().all(is_running));
    let health =
        |budget: &Value| ["currentHealthy", "expectedPods"].map(|field| budget["status"][field].as_i64().unwrap());
    eventually(
        || Vec::from_iter(cluster.list("PodDisruptionBudget").iter().map(health)),
        [[0, 2], [2, 2], [2, 2], [0, 2], [0, 0], [2, 2], [2, 2], [2, 2]],
    );

    let budgets = cluster.fresh_report()["budgets"].take();
    let (text, page) = (cluster.report("-o text"), cluster.report("-o html"));
    assert_eq!(names(&budgets["nodes"]["blocked"]), ["crashing", "doubled", "strict"]);
    assert_eq!(names(&budgets["nodes"]["blocked"]), cluster.nodes_that_refuse(&pods));
    assert_eq!(names(&budgets["nodes"]["waiting"]), ["ours"]);
    assert_eq!(names(&budgets["nodes"]["disruptive"]), ["bare", "roomy"]);

    let here = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("{}/{name}", cluster.namespace)));
    assert_eq!(names(&budgets["blocking"]), here(&["crashing", "strict"]));
    assert_eq!(names(&budgets["overlapping"]), here(&["doubled-a", "doubled-b"]));
    assert_eq!(names(&budgets["selectingNothing"]), here(&["idle"]));
    let workloads = &budgets["workloads"];
    assert_eq!([&workloads["byTrimtab"], &workloads["byOthers"], &workloads["unprotected"]["total"]], [1, 3, 3]);
    assert_mentions(&workloads["unprotected"]["items"][1]["reason"], &["roomy lets all of its pods go"]);
    assert_eq!(workloads["unprotected"]["items"][2]["reason"], "the workload has fewer than two replicas");
    assert_eq!(cluster.replica().metric("trimtab_report_drain_nodes{state=\"blocked\"}"), 3.0);
    assert!(text.starts_with("3 of 10 nodes cannot be drained now\n"), "{text}");
    assert!(text.find("Problems") < text.find("BLOCKED NODE"), "{text}");

    let Some(dom) = page::in_chromium(&page) else { return };
    let shapes = ["bad", "notable", "good"].map(|tone| dom.matches(&format!("<i class=\"{tone}\"")).count());
    assert_eq!(shapes, [3, 2, 5]);
}
