//! Drains the Nodes of some single replicas, which a DrainPolicy is to keep up.

use std::time::Duration;

use fastrand::Rng;

use crate::fixture::*;

pub const DETACHED: &str = "trimtab.dev/detached";
const APPS: [&str; 3] = ["single-a", "single-b", "single-c"];
/// A DrainPolicy may delay an eviction for 90 s, and the Pod must then terminate.
const LONGEST_DRAIN: Duration = Duration::from_secs(120);

pub struct Drains {
    /// The single replicas have a namespace of their own, in which no user writes.
    pub api: Api,
    /// The Deployments that have been without a ready Pod during a drain.
    pub outages: Vec<String>,
}

impl Drains {
    pub fn install(cluster: &Cluster) -> Self {
        let api = cluster.create_namespace(&format!("{}-singles", cluster.namespace), json!({}));
        cluster.policy("DrainPolicy/d", "{}");
        APPS.iter().for_each(|app| drop(api.apply(&format!("Deployment/{app}"), workload(1, json!({"app": app})))));
        let drains = Self { api, outages: Vec::new() };
        drains.await_calm();
        drains
    }

    /// Drains a random Pod's Node. Once the first evictions wait, it calls `meanwhile`, and sometimes gives up.
    pub fn drain(&mut self, random: &mut Rng, meanwhile: impl FnOnce()) {
        let node = self.await_calm().remove(random.usize(..APPS.len()))["spec"]["nodeName"].take();
        let (node, counts) = (node.as_str().unwrap(), PodCounts::start(&self.api));
        let cordon = |value: Value| self.api.patch(&format!("Node/{node}"), json!({"spec": {"unschedulable": value}}));
        let evict_all = || {
            let pods = self.api.list(&format!("Pod?fieldSelector=spec.nodeName={node}"));
            for pod in pods.iter().map(name) {
                _ = self.api.try_evict(&format!("Pod/{pod}"));
            }
            pods.len()
        };
        cordon(true.into());
        evict_all();
        meanwhile();
        if random.u8(..3) > 0 {
            until_within(LONGEST_DRAIN, evict_all, |left| *left == 0);
        }
        cordon(NULL);
        let down = counts.extremes().into_iter().filter(|(_, [fewest_ready, _])| *fewest_ready == 0);
        let outages = down.map(|(app, _)| format!("{app} had no ready Pod while {node} was drained"));
        // The line stands among those of the faults, which shows what came before.
        self.outages.extend(outages.inspect(|outage| println!("{outage}")));
    }

    pub fn detached(&self) -> Vec<String> {
        let pods = self.api.list("Pod").into_iter().filter(|pod| annotation(pod, DETACHED).is_string());
        pods.map(|pod| format!("{} is still detached", name(&pod))).collect()
    }

    /// Waits until each Deployment has one Pod, which is ready and in its ReplicaSet.
    pub fn await_calm(&self) -> Vec<Value> {
        let is_calm = |pod: &Value| {
            let is_staying = pod["metadata"]["deletionTimestamp"].is_null() && annotation(pod, DETACHED).is_null();
            is_staying && is_ready(pod)
        };
        until(|| self.api.list("Pod"), |pods| pods.len() == APPS.len() && pods.iter().all(is_calm))
    }
}
