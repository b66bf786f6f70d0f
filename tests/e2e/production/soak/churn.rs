//! Simulates users who make random writes, and records what they wrote.

use std::{collections::BTreeMap, thread, time::Duration};

use fastrand::Rng;

use super::neighbours::{FORBIDDEN, LASTING};
use crate::fixture::*;

const PACE: Duration = Duration::from_millis(60);
/// No policy matches this namespace.
pub const ELSEWHERE: &str = "default";

pub struct Churn {
    api: Api,
    random: Rng,
    /// Each object that should exist, as it was last written.
    pub written: BTreeMap<String, Value>,
    pub refused: Vec<String>,
    pub writes: usize,
}

impl Churn {
    pub fn start(cluster: &Cluster, seed: u64) -> Self {
        cluster.within(ELSEWHERE).apply("Deployment/bystander", workload(2, json!({"app": "app-0"})));
        let (api, random) = (cluster.within(&cluster.namespace), Rng::with_seed(seed).fork());
        let mut churn = Self { api, random, written: BTreeMap::new(), refused: Vec::new(), writes: 0 };
        let all = json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}});
        churn.apply("ManagedClusterSet/all", json!({"spec": all}));
        churn.apply("ManagedClusterSetBinding/all", json!({"spec": {"clusterSet": "all"}}));
        let ownership =
            format!("{{match: {{resources: [deployments.apps, pods]}}, labels: {{team: blue, {LASTING}: a}}}}");
        churn.policy("MetadataPolicy/ownership", &ownership);
        (0..4).for_each(|number| churn.edit_service(number, "gold"));
        // Updates that make a Service match this policy cause a forbidden value. They pass once a repair has shown that.
        let scope = json!({"resources": ["services"], "selector": {"matchLabels": {"tier": "gold"}}});
        let audited = json!({"match": scope, "labels": {"audit": format!("{FORBIDDEN}0")}});
        churn.policy("MetadataPolicy/audited", &audited.to_string());
        cluster.await_hold("MetadataPolicy/audited", "Refused", 4);
        churn.policy("BudgetPolicy/b", "{maxUnavailable: 1}");
        cluster.observed("MetadataPolicy/ownership");
        churn
    }

    pub fn go_on_while(&mut self, holds: impl Fn() -> bool) {
        while holds() {
            self.step();
            thread::sleep(PACE);
        }
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn step(&mut self) {
        let (few, app) = (self.random.u8(..4), format!("app-{}", self.random.u8(..10)));
        let (number, tier) = (self.random.u8(..8), self.pick(&["gold", "tin"]));
        match self.random.u8(..33) {
            0..6 => {
                let own = if self.random.bool() {
                    json!({"tier": tier, "size": few.to_string()})
                } else {
                    json!({"size": "any"})
                };
                self.apply(
                    &format!("Deployment/{app}"),
                    with(workload(few.into(), json!({"app": app})), labelled(own)),
                );
            }
            6 => self.delete(&format!("Deployment/{app}")),
            7 | 8 => {
                let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
                self.apply(&format!("PodDisruptionBudget/user-{few}"), json!({"spec": spec}));
            }
            9 => self.delete(&format!("PodDisruptionBudget/user-{few}")),
            10 => self.delete(&format!("PodDisruptionBudget/{app}-trimtab")),
            11 => {
                let unseen = format!("Deployment/{app}?fieldManager=trimtab-controller");
                self.write("PATCH", &unseen, "merge-patch+json", &labelled(json!({"team": null})));
            }
            12 | 13 => self.apply(
                &format!("Node/soak-{number}"),
                with(labelled(json!({"pool": tier})), json!({"spec": {"unschedulable": true}})),
            ),
            14 => self.delete(&format!("Node/soak-{number}")),
            15 | 16 => self.apply(
                &format!("ManagedCluster/c-{number}"),
                with(labelled(json!({"tier": tier})), json!({"spec": {"hubAcceptsClient": true}})),
            ),
            17 => self.delete(&format!("ManagedCluster/c-{number}")),
            18 => {
                let predicate = json!({"requiredClusterSelector": {"labelSelector": {"matchLabels": {"tier": tier}}}});
                self.apply(
                    &format!("Placement/p-{few}"),
                    json!({"spec": {"numberOfClusters": number % 4, "predicates": [predicate]}}),
                );
            }
            19 | 20 => {
                let resources = self.pick(&["deployments.apps", "pods", "deployments.apps, pods, services"]);
                let (key, state) = (
                    self.pick(&["tier", "cost"]),
                    self.pick(&["priority: 0", "priority: 1", "suspend: true", "dryRun: true"]),
                );
                let spec = format!("{{match: {{resources: [{resources}]}}, labels: {{{key}: {tier}-{few}}}, {state}}}");
                self.policy(&format!("MetadataPolicy/m-{few}"), &spec);
            }
            21 => {
                let policy = self.pick(&[
                    "MetadataPolicy/m-0",
                    "MetadataPolicy/m-1",
                    "MetadataPolicy/role",
                    "NodePolicy/n",
                    "PodPolicy/p",
                ]);
                self.delete(policy);
            }
            22 => {
                let spec = self.pick(&[
                    "{maxUnavailable: 1}",
                    "{maxUnavailable: 50%}",
                    "{selectPodsBy: ParentResourceHash}",
                    "{suspend: true}",
                ]);
                self.policy("BudgetPolicy/b", spec);
            }
            23..28 => self.edit_service(few, if few == 0 { "gold" } else { tier }),
            28 => {
                let spec = format!("{{match: {{resources: [pods]}}, mode: Enforce, labels: {{role: r{few}}}}}");
                self.policy("MetadataPolicy/role", &spec);
            }
            29 => {
                let spec = self.pick(&[
                    "containers: [{resources: {requests: {cpu: 10m}}, env: [{name: A, value: a}]}]",
                    "pod: {topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname}], priorityClassName: missing}",
                    "containers: [{lifecycle: {preStop: {sleep: {seconds: 5}}}}]",
                    "images: [{from: docker.io, to: mirror.example.com}]",
                ]);
                self.policy("PodPolicy/p", spec);
            }
            30 | 31 => {
                let spec =
                    json!({"containers": [{"name": "app", "image": "app", "resources": {"limits": {"cpu": "5m"}}}]});
                let body = manifest("Pod/trial", with(pod(json!({})), json!({"spec": spec})));
                self.write("POST", "Pod?dryRun=All", "json", &body);
            }
            _ => {
                let spec = json!({
                    "match": {"selector": {"matchLabels": {"pool": tier}}}, "labels": {"rack": format!("r{few}")},
                    "taints": [{"key": "soak", "effect": "NoSchedule"}], "stagger": {"maxDelay": "5m"},
                });
                self.apply("NodePolicy/n", json!({"spec": spec}));
            }
        }
    }

    pub fn edit_service(&mut self, number: u8, tier: &str) {
        let metadata = with(labelled(json!({"tier": tier})), annotated(json!({"edit": self.writes.to_string()})));
        self.apply(&format!("Service/s-{number}"), with(metadata, json!({"spec": {"clusterIP": "None"}})));
    }

    fn policy(&mut self, policy: &str, spec: &str) {
        let confined = json!({"match": {"namespaceSelector": {"matchLabels": {"test": self.api.namespace}}}});
        self.apply(policy, json!({"spec": with(confined, yaml(spec))}));
    }

    /// Makes a server-side apply with force, as Flux does.
    pub fn apply(&mut self, object: &str, body: Value) {
        let target = format!("{object}?fieldManager=owner&force=true");
        if self.write("PATCH", &target, "apply-patch+yaml", &manifest(object, body.clone())) {
            self.written.insert(object.into(), body);
        }
    }

    fn delete(&mut self, object: &str) {
        if self.write("DELETE", object, "json", &NULL) {
            self.written.remove(object);
        }
    }

    /// Sends a write, and returns whether it took effect. It retries while the API server is down or starting.
    fn write(&mut self, method: &str, target: &str, content_type: &str, body: &Value) -> bool {
        self.writes += 1;
        let is_absent = |status: &kube::core::Status| {
            status.code == 404 && status.details.as_ref().is_some_and(|it| !it.name.is_empty())
        };
        let is_answer = |status: &kube::core::Status| {
            let is_starting = matches!(status.code, 404 | 429 | 503) || status.message.contains("not yet ready");
            is_absent(status) || !(status.reason == "NoAnswer" || is_starting)
        };
        let answer = until(
            || self.api.call(method, target, content_type, body),
            |it| it.as_ref().err().is_none_or(|it| is_answer(it)),
        );
        let refusal = answer.err().filter(|status| !is_absent(status));
        self.refused.extend(refusal.iter().map(|status| format!("{method} {target} was refused: {}", status.message)));
        refusal.is_none()
    }
}
