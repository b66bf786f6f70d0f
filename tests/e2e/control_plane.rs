//! Tests the local control plane that the other tests run on.

use std::{
    fs,
    net::Ipv4Addr,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Command,
};

use k8s_openapi::api::core::v1::Node;
use kube::Api;

use crate::plane::{AuditEvent, Plane, Process, User};

/// These checks share one test, because a control plane takes seconds to start.
#[tokio::test]
async fn a_plane_runs_workloads_on_loopback_and_leaves_nothing_behind() {
    let plane = Plane::start().unwrap();

    a_deployment_becomes_ready(&plane);
    pods_follow_their_annotations_and_can_be_deleted(&plane);
    users_have_their_own_rights_and_are_audited(&plane).await;
    every_listener_is_on_loopback(&plane);

    let mut traces: Vec<_> = plane.pids().into_iter().map(proc_dir).collect();
    traces.push(plane.dir().to_owned());
    drop(plane);
    traces.retain(|trace| trace.exists());
    assert!(traces.is_empty(), "left behind: {traces:?}");
}

#[test]
fn a_terminated_process_gives_its_exit_status() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut process = Process::spawn(Command::new("sleep").arg("600"), log.path()).unwrap();
    assert_eq!(process.exited(), None);

    let status = process.terminate().unwrap();

    assert_eq!(status.signal(), Some(15));
    assert_eq!(process.exited(), Some(status));
}

fn a_deployment_becomes_ready(plane: &Plane) {
    kubectl(plane, "create deployment web --image=web --replicas=3");
    kubectl(plane, "rollout status deployment/web --timeout=60s");
}

fn pods_follow_their_annotations_and_can_be_deleted(plane: &Plane) {
    kubectl(plane, "run solo --image=solo");
    for (annotation, outcome) in [
        ("ready=false", "condition=Ready=false"),
        ("ready-", "condition=Ready"),
        ("ready=false", "condition=Ready=false"),
        ("phase=Succeeded", "jsonpath={.status.phase}=Succeeded"),
    ] {
        kubectl(plane, &format!("annotate pod/solo kubelet.test/{annotation}"));
        kubectl(plane, &format!("wait pod/solo --for={outcome}"));
    }
    kubectl(plane, "delete deployment/web --cascade=foreground --timeout=60s");
}

async fn users_have_their_own_rights_and_are_audited(plane: &Plane) {
    for (user, allowed) in [(User::Admin, true), (User::Trimtab, false), (User::Kubelet, false)] {
        let nodes = Api::<Node>::all(plane.client(user).await.unwrap());
        assert_eq!(nodes.get("node-1").await.is_ok(), allowed, "{user:?}");
    }

    let (writes, reads): (Vec<_>, Vec<_>) = plane.audit().unwrap().into_iter().partition(AuditEvent::is_write);
    assert!(!writes.is_empty());
    assert!(writes.iter().all(|it| it.user == "admin"), "{writes:#?}");
    let refused = AuditEvent {
        user: User::Trimtab.name().into(),
        verb: "get".into(),
        resource: "nodes".into(),
        subresource: String::new(),
        namespace: String::new(),
        name: "node-1".into(),
        uri: "/api/v1/nodes/node-1".into(),
        code: 403,
    };
    assert_eq!(reads, [refused]);
}

fn every_listener_is_on_loopback(plane: &Plane) {
    let loopback = format!("{:08X}:", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets()));
    let listeners: Vec<_> = plane.pids().into_iter().flat_map(listeners).collect();

    assert_eq!(listeners.len(), 3, "etcd has two, the API server one");
    assert!(listeners.iter().all(|it| it.starts_with(&loopback)), "{listeners:?}");
}

fn kubectl(plane: &Plane, arguments: &str) {
    let output = plane.kubectl().args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "kubectl {arguments}: {output:?}");
}

fn proc_dir(pid: u32) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

/// Returns the addresses that a process listens on, in the kernel's hexadecimal notation.
fn listeners(pid: u32) -> Vec<String> {
    let dir = proc_dir(pid);
    let open: Vec<_> =
        fs::read_dir(dir.join("fd")).unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();

    let mut addresses = Vec::new();
    for (table, listening) in [("tcp", "0A"), ("tcp6", "0A"), ("udp", "07"), ("udp6", "07")] {
        // A kernel without IPv6 has no tables for it.
        let rows = fs::read_to_string(dir.join("net").join(table)).unwrap_or_default();
        for row in rows.lines().skip(1) {
            let columns: Vec<_> = row.split_whitespace().collect();
            let (address, state, inode) = (columns[1], columns[3], columns[9]);
            if state == listening && open.contains(&format!("socket:[{inode}]").into()) {
                addresses.push(address.to_owned());
            }
        }
    }
    // The tables change while they are read, which can repeat a row.
    addresses.sort();
    addresses.dedup();
    addresses
}
