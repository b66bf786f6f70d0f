//! Starts the control plane's programs in order, each one after its dependencies are ready.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, core::Request};
use tokio::time::{sleep, timeout};

use super::{
    Plane, Ports, Process,
    access::{Access, CONTROLLER_MANAGER, SCHEDULER, STAND_IN},
    free_port,
    guests::{self, Guests},
    kubelet::Kubelet,
    nodes,
    programs::Programs,
    scratch::Scratch,
};

/// Each step takes seconds at most, but several planes may be starting on a small, busy machine.
const STEP_LIMIT: Duration = Duration::from_secs(90);
/// The time limit of one readiness check.
/// If another process took the port, it may accept a connection and never answer.
const CHECK_LIMIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(25);
const PORT_RETRIES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nodes {
    Simulated,
    /// The control plane starts with no Node, and the guests register themselves.
    Guests,
}

impl Nodes {
    fn api_server_flags(self) -> &'static [&'static str] {
        if self == Self::Guests { &guests::API_SERVER_FLAGS } else { &[] }
    }

    fn controller_manager_flags(self) -> &'static [&'static str] {
        if self == Self::Guests { &guests::CONTROLLER_MANAGER_FLAGS } else { &[] }
    }
}

/// Starts a control plane. It tries again if another process takes a chosen port before the program has bound it.
pub async fn start(nodes: Nodes) -> Result<Plane> {
    for _ in 0..PORT_RETRIES {
        match attempt(nodes).await {
            Err(error) if error.to_string().contains("address already in use") => {}
            outcome => return outcome,
        }
    }
    attempt(nodes).await
}

async fn attempt(nodes: Nodes) -> Result<Plane> {
    let scratch = Scratch::create()?;
    let programs = Programs::fetch(scratch.path())?;
    let (etcd_port, api_port) = (free_port(), free_port());
    let access = Access::create(scratch.path(), api_port)?;
    let client = Client::try_from(access.config(STAND_IN)?)?;

    // The check reads the log, because a request to the port could reach another control plane's etcd.
    let mut etcd = programs.etcd(etcd_port, free_port())?;
    wait_for(&mut etcd, async |etcd| logged(etcd, "ready to serve client")).await?;

    if nodes == Nodes::Guests {
        Guests::prepare(scratch.path())?;
    }
    let mut api_server = programs.api_server(api_port, etcd_port, nodes.api_server_flags())?;
    wait_for(&mut api_server, async |_| is_ready(&client).await).await?;

    let mut controllers =
        programs.controller_manager(&access.kubeconfig(CONTROLLER_MANAGER), nodes.controller_manager_flags())?;
    let mut scheduler = programs.scheduler(&access.kubeconfig(SCHEDULER))?;
    let mut kubelet = None;
    if nodes == Nodes::Simulated {
        kubelet = Some(Kubelet::start(access.config(STAND_IN)?)?);
        nodes::register(&client).await?;
        wait_for(&mut controllers, async |_| admits_pods(&client).await).await?;
    }
    wait_for(&mut scheduler, async |it| logged(it, "Starting Kubernetes")).await?;

    Ok(Plane {
        bin: programs.bin,
        access,
        ports: Ports { etcd: etcd_port, api: api_port },
        nodes,
        kubelet,
        processes: [scheduler, controllers, api_server, etcd],
        scratch,
    })
}

pub async fn restart_api_server(plane: &mut Plane, flags: &[&str]) -> Result<()> {
    let programs = Programs { bin: plane.bin.clone(), dir: plane.scratch.path() };
    let [_, _, api_server, _] = &mut plane.processes;
    api_server.kill();
    *api_server =
        programs.api_server(plane.ports.api, plane.ports.etcd, &[plane.nodes.api_server_flags(), flags].concat())?;
    let client = Client::try_from(plane.access.config(STAND_IN)?)?;
    wait_for(api_server, async |_| is_ready(&client).await).await
}

/// Kills the API server and etcd, and returns once a new etcd serves the snapshot on the same port.
pub async fn restore_etcd(plane: &mut Plane, snapshot: &Path) -> Result<()> {
    let programs = Programs { bin: plane.bin.clone(), dir: plane.scratch.path() };
    let [_, _, api_server, etcd] = &mut plane.processes;
    api_server.kill();
    etcd.kill();
    fs::remove_dir_all(programs.dir.join("etcd"))?;
    let peer_port = free_port();
    programs.etcdctl(&[
        "snapshot",
        "restore",
        &snapshot.to_string_lossy(),
        "--data-dir=etcd",
        &format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer_port}"),
        &format!("--initial-cluster=default=http://127.0.0.1:{peer_port}"),
    ])?;
    *etcd = programs.etcd(plane.ports.etcd, peer_port)?;
    wait_for(etcd, async |etcd| logged(etcd, "ready to serve client")).await
}

/// Polls `check` until it passes, giving up early if `process` exits.
async fn wait_for(process: &mut Process, check: impl AsyncFn(&Process) -> Result<()>) -> Result<()> {
    let started = Instant::now();
    loop {
        if let Some(status) = process.exited() {
            return Err(process.failure(&format!("stopped while starting ({status})")));
        }
        let outcome = timeout(CHECK_LIMIT, check(process)).await;
        let Err(reason) = outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) else {
            return Ok(());
        };
        if started.elapsed() > STEP_LIMIT {
            return Err(process.failure(&format!("is not ready after {STEP_LIMIT:?}: {reason:#}")));
        }
        sleep(POLL).await;
    }
}

fn logged(process: &Process, text: &str) -> Result<()> {
    ensure!(process.log().contains(text), "it has not logged {text:?}");
    Ok(())
}

async fn is_ready(client: &Client) -> Result<()> {
    let request = Request::new("").get("readyz", &Default::default())?;
    client.request_text(request).await?;
    Ok(())
}

/// Fails until a Pod can run, which needs the namespace's ServiceAccount and an untainted Node.
async fn admits_pods(client: &Client) -> Result<()> {
    let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
    accounts.get("default").await?;
    nodes::ensure_untainted(client).await
}
