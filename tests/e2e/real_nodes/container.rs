//! Looks at a Pod's process from its node, where the kernel says what the container was really given.

use super::RealNodes;
use crate::fixture::*;

pub struct Container<'a> {
    nodes: &'a RealNodes,
    pub node: String,
    pid: String,
}

impl<'a> Container<'a> {
    pub fn of(nodes: &'a RealNodes, pod: &Value) -> Self {
        let node = pod["spec"]["nodeName"].as_str().unwrap().to_owned();
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().replace("containerd://", "");
        let pid = nodes.on(&node, &format!("cat /run/containerd/*/k8s.io/{id}/init.pid"));
        Self { nodes, node, pid }
    }

    /// Runs a script on the node, with the process's id in `$pid` and its cgroup's directory in `$cgroup`.
    #[track_caller]
    pub fn inspect(&self, script: &str) -> String {
        let cgroup = "/sys/fs/cgroup$(cut -d : -f 3 /proc/$pid/cgroup)";
        self.nodes.on(&self.node, &format!("pid={}; cgroup={cgroup}; {script}", self.pid))
    }

    /// Asserts that the process is as confined as the chart says, and returns the most memory it has used, in MiB.
    #[track_caller]
    pub fn assert_confined(&self, user: u32, limit_mib: u64) -> u64 {
        let status = self.inspect("cat /proc/$pid/status");
        let (user, none) = (format!("Uid:\t{user}\t{user}"), "0".repeat(16));
        let (effective, bounding) = (format!("CapEff:\t{none}"), format!("CapBnd:\t{none}"));
        assert_mentions(status, &[&user, &effective, &bounding, "NoNewPrivs:\t1", "Seccomp:\t2"]);
        assert_mentions(self.inspect("touch /proc/$pid/root/file || true"), &["Read-only file system"]);
        assert_eq!(self.inspect("cat $cgroup/memory.max"), (limit_mib << 20).to_string());
        assert_mentions(self.inspect("cat $cgroup/memory.events"), &["oom 0\n", "oom_kill 0"]);
        self.inspect("awk '/^VmHWM/ { print $2 }' /proc/$pid/status").parse::<u64>().unwrap() >> 10
    }
}

pub fn restarts(pod: &Value) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap()
}
