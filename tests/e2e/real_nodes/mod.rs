//! Tests on two real nodes. They take minutes, so only `make test-nodes` runs them.

mod chart;
mod container;
mod drain;
mod pod;
mod traffic;

use std::{env, ops::Deref, path::PathBuf, time::Instant};

use crate::{
    fixture::{chart::helm, *},
    plane::{Guests, guests::Image},
};

const REPLICAS: &str = "Pod?labelSelector=app.kubernetes.io/component=controller";

/// A cluster whose nodes have an image of Trimtab, under the chart's default tag and under `next`.
struct RealNodes {
    guests: Guests,
    cluster: Cluster,
    started: Instant,
}

impl Deref for RealNodes {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl RealNodes {
    fn start() -> Self {
        let built = env::var_os("TRIMTAB_TEST_IMAGE_BINARY").map(PathBuf::from);
        let program = built.unwrap_or_else(|| trimtab().get_program().into());
        let names =
            &[concat!("docker.io/library/trimtab:", env!("CARGO_PKG_VERSION")), "docker.io/library/trimtab:next"];
        let started = Instant::now();
        let (cluster, guests) = Cluster::with_guests(&[Image { names, program: &program, arguments: &[] }]);
        let nodes = Self { guests, cluster, started };
        let node = nodes.get("Node/node-1")["status"]["nodeInfo"].take();
        nodes.show(&format!(
            "two nodes are Ready: kubelet {}, {}",
            node["kubeletVersion"], node["containerRuntimeVersion"]
        ));
        nodes
    }

    /// Prints what has been shown, with the time since the start.
    fn show(&self, result: &str) {
        println!("{:4} s  {}", self.started.elapsed().as_secs(), result.replace('"', ""));
    }

    fn own(&self) -> Api {
        self.within(OWN_NAMESPACE)
    }

    #[track_caller]
    fn on(&self, node: &str, script: &str) -> String {
        self.guests.run(node, script).unwrap()
    }

    /// Installs or upgrades the release, and returns once only the new replicas are left.
    #[track_caller]
    fn deploy(&self, values: &Value) -> Vec<Value> {
        helm(&self.plane, "upgrade --install --wait --timeout=5m", values);
        self.await_replicas()
    }

    #[track_caller]
    fn await_replicas(&self) -> Vec<Value> {
        let is_serving = |pod: &Value| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null();
        until_on_guests(|| self.own().list(REPLICAS), |pods| pods.len() == 2 && pods.iter().all(is_serving))
    }
}

impl Drop for RealNodes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let listed = self.try_kubectl("get pods,trimtab --all-namespaces --output=wide", &NULL).stdout;
            eprintln!("{}", String::from_utf8_lossy(&listed));
        }
    }
}

/// Whether to leave out the steps that mostly wait.
fn is_short() -> bool {
    env::var_os("TRIMTAB_TEST_SHORT").is_some_and(|it| !it.is_empty())
}
