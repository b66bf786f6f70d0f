//! Tests DrainPolicy and the report's predictions with the real controller manager, scheduler and `kubectl drain`.

mod drainers;
mod failover;
mod neighbours;
mod predictions;
mod reattaching;
mod surging;

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use crate::{
    fixture::*,
    plane::{Process, free_port},
};

const POLICY: &str = "DrainPolicy/d";
const WEB: &str = "Deployment/web";
const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const REQUESTED: &str = "trimtab.dev/eviction-requested";
const DETACHED: &str = "trimtab.dev/detached";

/// A cluster in which Trimtab runs with `--drains`, and whose Nodes are put back into service afterwards.
struct Drains(Cluster);

impl Deref for Drains {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Drains {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Drop for Drains {
    fn drop(&mut self) {
        for node in NODES.into_iter().filter(|_| !std::thread::panicking()) {
            self.patch(&format!("Node/{node}"), json!({"spec": {"unschedulable": null, "taints": null}}));
            until(|| self.get(&format!("Node/{node}")), |node| node["spec"]["taints"].is_null());
        }
    }
}

fn app(name: &str, replicas: u32, more: &str) -> Value {
    with(workload(replicas, json!({"app": name})), json!({"spec": yaml(more)}))
}

/// Returns a Deployment whose Pods become ready only when the test says so.
fn slow_web(replicas: u32) -> Value {
    app("web", replicas, "template: {metadata: {annotations: {kubelet.test/ready: 'false'}}}")
}

fn controller_kind(pod: &Value) -> Value {
    pod["metadata"]["ownerReferences"][0]["kind"].clone()
}

fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}

fn object_of(pod: &Value) -> String {
    format!("Pod/{}", name(pod))
}

impl Drains {
    /// Returns the cluster with a DrainPolicy that has this spec.
    fn with_policy(spec: &str) -> Self {
        let mut cluster = Self(Cluster::stopped());
        cluster.permit_drains();
        cluster.start();
        cluster.submit(POLICY, spec);
        until(|| cluster.get(POLICY), is_ready);
        cluster.await_webhook();
        cluster
    }

    fn start(&mut self) {
        let args = ["run".into(), "--drains".into(), format!("--webhook-listen=:{}", self.webhook_port)];
        self.replica = Some(Replica::spawn(&self.plane, &args).await_ready());
    }

    /// The API server takes a moment to act on a new webhook configuration.
    fn await_webhook(&self) {
        let reviews = || self.replica().metric("trimtab_evictions_total");
        let before = reviews();
        _ = until(|| (self.try_evict("Pod/none"), reviews()), |(_, now)| *now > before);
    }
}

impl Cluster {
    /// Creates the workloads with all of their Pods on one Node, and makes the Pods of `slow_web` ready.
    fn deploy_on(&self, node: &str, workloads: &[(&str, Value)]) -> Vec<Value> {
        let others = Vec::from_iter(NODES.into_iter().filter(|other| *other != node)).join(" ");
        self.kubectl(&format!("cordon {others}"), &NULL);
        // The scheduler has seen the cordons once it can place no Pod on the other Nodes.
        for other in others.split(' ') {
            until(|| self.get(&format!("Node/{other}")), |node| node["spec"]["taints"].is_array());
        }
        let before = self.staying_pods().len();
        let replicas = workloads
            .iter()
            .map(|(object, body)| self.apply(object, body.clone())["spec"]["replicas"].as_u64().unwrap_or(1));
        let total = before + replicas.sum::<u64>() as usize;
        until(|| self.staying_pods(), |pods| pods.len() == total && pods.iter().all(|pod| !node_of(pod).is_empty()));
        self.kubectl(&format!("uncordon {others}"), &NULL);
        self.make_ready()
    }

    fn staying_pods(&self) -> Vec<Value> {
        self.list("Pod").into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    /// Makes every Pod ready that there is now, and returns them.
    fn make_ready(&self) -> Vec<Value> {
        for pod in self.staying_pods().iter().filter(|pod| annotation(pod, "kubelet.test/ready") == "false") {
            self.patch(&object_of(pod), annotated(json!({"kubelet.test/ready": "true"})));
        }
        until(|| self.staying_pods(), |pods| pods.iter().all(is_ready))
    }

    fn add_budget(&self, app: &str, limit: &str) {
        let spec = with(yaml(limit), json!({"selector": {"matchLabels": {"app": app}}}));
        self.apply(&format!("PodDisruptionBudget/{app}"), json!({"spec": spec}));
    }

    /// Waits until the disruption controller has counted the ready Pods of every budget.
    fn await_budget_statuses(&self) {
        let is_current = |budget: &Value| {
            let selector = &budget["spec"]["selector"]["matchLabels"];
            let selects =
                |pod: &&Value| selector.as_object().unwrap().iter().all(|(key, value)| label(pod, key) == *value);
            budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
                && budget["status"]["currentHealthy"]
                    == self.staying_pods().iter().filter(selects).filter(|it| is_ready(it)).count()
        };
        until(|| self.list("PodDisruptionBudget"), |budgets| budgets.iter().all(is_current));
    }

    #[track_caller]
    fn assert_waits(&self, pod: &str) {
        let (code, message) = self.try_evict(pod).unwrap_err();
        assert_eq!(code, 429);
        assert_mentions(message, &["waiting for a replacement"]);
    }

    /// Starts `kubectl drain` for the Pods that have the label `app`.
    fn start_drain(&self, arguments: &str) -> Process {
        let mut kubectl = self.plane.kubectl();
        kubectl.args(["drain", "--pod-selector=app"]).args(arguments.split(' '));
        Process::spawn(&mut kubectl, self.plane.dir().join(format!("drain-{}.log", free_port()))).unwrap()
    }

    /// Runs `kubectl drain` to its end, and returns what it has printed.
    #[track_caller]
    fn drain(&self, arguments: &str) -> String {
        finish(self.start_drain(arguments))
    }

    /// Cordons `node-1` and asks once to evict this Pod. It returns when the Pod is detached and has a replacement.
    #[track_caller]
    fn surge(&self, pod: &str) {
        let pods = self.staying_pods().len();
        self.kubectl("cordon node-1", &NULL);
        self.assert_waits(pod);
        eventually(|| controller_kind(&self.get(pod)), "Deployment");
        until(|| self.staying_pods(), |now| now.len() == pods + 1 && now.iter().all(|pod| !node_of(pod).is_empty()));
    }

    /// Waits until there are this many Pods, none of which has anything of a surge.
    #[track_caller]
    fn await_no_surge(&self, count: usize) -> Vec<Value> {
        let is_plain = |pod: &Value| {
            controller_kind(pod) == "ReplicaSet"
                && pod["metadata"]["ownerReferences"][1].is_null()
                && [REQUESTED, DETACHED].iter().all(|key| annotation(pod, key).is_null())
        };
        until(|| self.staying_pods(), |pods| pods.len() == count && pods.iter().all(is_plain))
    }

    #[track_caller]
    fn await_event(&self, workload: &str, parts: &[&str]) {
        let has_all = |event: &String| parts.iter().all(|part| event.contains(part));
        until(|| self.events(&self.get(workload)), |events| events.iter().any(has_all));
    }
}

#[track_caller]
fn finish(mut drain: Process) -> String {
    assert!(drain.wait(Duration::from_secs(80)).is_ok_and(|status| status.success()), "{}", drain.log());
    drain.log()
}
