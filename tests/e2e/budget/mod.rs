//! Tests BudgetPolicy by checking what the real eviction API allows.

mod admission;
mod basics;
mod groups;
mod migration;
mod neighbours;
mod overlap;
mod policies;
mod readiness;
mod repairs;
mod rollouts;

use crate::fixture::*;

const POLICY: &str = "BudgetPolicy/b";
const WEB: &str = "Deployment/web";
const OURS: &str = "PodDisruptionBudget/web-trimtab";
const THEIRS: &str = "PodDisruptionBudget/theirs";

fn web(replicas: u32) -> Value {
    workload(replicas, json!({"app": "web"}))
}

fn selecting(labels: Value, limits: Value) -> Value {
    json!({"spec": with(json!({"selector": {"matchLabels": labels}}), limits)})
}

fn uid(object: &Value) -> Value {
    object["metadata"]["uid"].clone()
}

impl Cluster {
    /// Returns a cluster with three ready Pods of `web` and a policy with this spec, and the generated budget.
    fn protecting_web(spec: &str) -> (Self, Value) {
        let cluster = Self::running();
        cluster.policy(POLICY, spec);
        cluster.deploy(WEB, web(3));
        let budget = until(|| cluster.get(OURS), Value::is_object);
        (cluster, budget)
    }

    #[track_caller]
    fn await_budgets(&self, names: &[&str]) {
        eventually(|| Vec::from_iter(self.list("PodDisruptionBudget").iter().map(|it| name(it).to_owned())), names);
    }

    fn pods(&self, selector: &str) -> Vec<String> {
        let pods = self.list(&format!("Pod?labelSelector={selector}"));
        let staying = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying.map(|pod| format!("Pod/{}", name(pod))).collect()
    }

    fn set_ready(&self, pod: &str, is_ready: bool) {
        self.patch(pod, annotated(json!({"kubelet.test/ready": is_ready.to_string()})));
    }

    /// Tries to evict a Pod, and returns whether that was allowed. A Pod that two budgets select fails the test.
    #[track_caller]
    fn evict(&self, pod: &str) -> bool {
        match self.try_evict(pod) {
            Ok(()) => true,
            Err((429, _)) => false,
            Err((_, message)) => panic!("{message}"),
        }
    }

    fn cordon_all(&self, unschedulable: bool) {
        for node in self.list("Node") {
            self.patch(&format!("Node/{}", name(&node)), json!({"spec": {"unschedulable": unschedulable}}));
        }
    }

    fn await_health(&self) {
        let is_ready = |it: &Value| it["status"]["readyReplicas"].as_u64().unwrap_or(0) == it["spec"]["replicas"];
        until(|| [self.list("ReplicaSet"), self.list("StatefulSet")].concat(), |sets| sets.iter().all(is_ready));
        let is_current = |it: &Value| {
            let status = &it["status"];
            status["observedGeneration"] == it["metadata"]["generation"]
                && status["currentHealthy"] == status["expectedPods"]
                && status["disruptedPods"].is_null()
        };
        until(|| self.list("PodDisruptionBudget"), |budgets| budgets.iter().all(is_current));
    }

    /// Returns how many of these Pods can be evicted while no replacement can start.
    /// It then waits for the replacements to be scheduled.
    #[track_caller]
    fn evictable(&self, selector: &str) -> usize {
        self.await_health();
        self.cordon_all(true);
        let evicted = self.pods(selector).iter().filter(|pod| self.evict(pod)).count();
        if evicted > 0 {
            until(|| self.list("Pod?fieldSelector=status.phase=Pending"), |replacements| !replacements.is_empty());
        }
        self.cordon_all(false);
        until(|| self.list("Pod?fieldSelector=status.phase=Pending"), Vec::is_empty);
        evicted
    }

    /// Returns how many requests with this verb Trimtab has made for the test's budgets.
    fn budget_writes(&self, verb: &str) -> usize {
        let is_it =
            |it: &&crate::plane::AuditEvent| it.resource == "poddisruptionbudgets" && it.namespace == self.namespace;
        self.requests().iter().filter(is_it).filter(|it| it.verb == verb).count()
    }
}
