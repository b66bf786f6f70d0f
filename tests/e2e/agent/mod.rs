//! Tests `trimtab agent`, and the migration to it from Topomatik.

mod chart;
mod files;
mod machine;
mod network;
mod policies;
mod server;
mod urls;
mod writers;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::NamedTempFile;

use crate::{
    fixture::{chart::render, *},
    plane::{Process, User},
};

/// Creates a Node that is deleted when the test ends, and returns its name.
fn join(cluster: &Cluster, suffix: &str) -> String {
    let node = format!("{}-{suffix}", cluster.namespace);
    let room = json!({"status": {"capacity": {"cpu": "1", "memory": "1Gi", "pods": "10"}}});
    let labels = labelled(json!({"test": cluster.namespace, "kubernetes.io/os": "linux"}));
    cluster.create(&format!("Node/{node}"), with(labels, room));
    node
}

/// Renders the chart with these values under `agent`, and returns the agent's objects.
fn rendered(cluster: &Cluster, values: &str) -> Vec<Value> {
    let objects = render(&cluster.plane, &json!({"agent": with(yaml(values), json!({"enabled": true}))}));
    objects.into_iter().filter(|object| name(object) == "trimtab-agent").collect()
}

struct Agent {
    process: Process,
    api: Api,
    /// The agent's NodeFacts object, as `NodeFacts/<node>`.
    object: String,
    config: NamedTempFile,
}

impl Agent {
    /// Starts an agent as [`User::Trimtab`], because the audit log records that user's reads as well as its writes.
    fn start(cluster: &Cluster, node: &str, config: &str) -> Self {
        Self::start_as(trimtab(), &Self::kubeconfig(cluster), cluster, node, config)
    }

    fn kubeconfig(cluster: &Cluster) -> PathBuf {
        let objects = rendered(cluster, "{config: {hostname: {enabled: true}}}");
        let role = objects.into_iter().find(|object| object["kind"] == "ClusterRole").unwrap();
        cluster.apply("ClusterRole/agent", json!({"rules": role["rules"]}));
        cluster.bind_to_trimtab("agent");
        let may = format!("auth can-i update nodefacts --as={}", User::Trimtab.name());
        eventually(|| cluster.try_kubectl(&may, &NULL).status.success(), true);
        cluster.plane.kubeconfig(User::Trimtab)
    }

    fn start_as(mut trimtab: Command, kubeconfig: &Path, cluster: &Cluster, node: &str, config: &str) -> Self {
        let file = NamedTempFile::new_in(cluster.plane.dir()).unwrap();
        fs::write(&file, config).unwrap();
        trimtab.args(["agent", "--config"]).arg(file.path()).env("NODE_NAME", node).env("KUBECONFIG", kubeconfig);
        let process = Process::spawn(&mut trimtab, file.path().with_extension("log")).unwrap();
        Self { process, api: Api::clone(cluster), object: format!("NodeFacts/{node}"), config: file }
    }

    fn facts(&self) -> Value {
        self.api.get(&self.object)["spec"]["facts"].clone()
    }

    /// Waits until the value at this JSON pointer matches, and returns all of the Node's facts.
    #[track_caller]
    fn await_fact(&self, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        until(|| self.facts(), |facts| facts.pointer(pointer) == Some(&value))
    }

    /// Waits for a log line that contains all of `parts`.
    #[track_caller]
    fn await_log(&self, parts: &[&str]) {
        until(|| self.process.log(), |log| log.lines().any(|line| parts.iter().all(|part| line.contains(part))));
    }

    fn stop(mut self) {
        assert!(self.process.terminate().unwrap().success());
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The agent's log:\n{}", self.process.log());
        }
    }
}

/// Waits until the audit log has this many writes of a node's facts, and fails if it has more.
#[track_caller]
fn assert_writes(cluster: &Cluster, node: &str, expected: usize) {
    let count = || {
        let requests = cluster.requests().into_iter();
        requests.filter(|it| it.is_write() && it.resource == "nodefacts" && it.name == node).count()
    };
    assert_eq!(until(count, |count| *count >= expected), expected);
}
