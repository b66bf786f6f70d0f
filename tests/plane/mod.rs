//! A real Kubernetes control plane on loopback, shared by the tests, the demo and the benchmarks.
//!
//! etcd, the API server, the controller manager and the scheduler are the real programs. The kubelet is a
//! stand-in and no container runs, unless the control plane is started with [`Guests`] as its nodes.

mod access;
mod audit;
pub mod fleet;
pub mod guests;
mod kubelet;
mod nodes;
mod port;
mod process;
mod programs;
mod proxy;
mod relay;
mod scratch;
mod startup;
mod watchdog;

use std::{
    net::{Ipv4Addr, SocketAddr},
    panic,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::Result;

use self::{access::Access, kubelet::Kubelet, scratch::Scratch, startup::Nodes};
pub use self::{
    access::{User, WEBHOOK_CLIENT_CERT},
    audit::AuditEvent,
    guests::Guests,
    port::free_port,
    process::Process,
    proxy::Proxy,
    relay::Relay,
};

/// A running control plane. Dropping it, or exiting in any way, removes every trace of it.
pub struct Plane {
    bin: PathBuf,
    access: Access,
    ports: Ports,
    nodes: Nodes,
    // Fields are dropped in order, so the clients stop first and the directory that they write to is removed last.
    kubelet: Option<Kubelet>,
    processes: [Process; 4],
    scratch: Scratch,
}

struct Ports {
    etcd: u16,
    api: u16,
}

impl Plane {
    /// Starts a control plane with the Ready nodes `node-1` to `node-3`.
    /// It fetches the programs if they are not cached.
    pub fn start() -> Result<Self> {
        Self::start_with(Nodes::Simulated)
    }

    fn start_with(nodes: Nodes) -> Result<Self> {
        // The caller may be inside a runtime, where blocking on another one panics.
        thread::spawn(move || runtime()?.block_on(startup::start(nodes)))
            .join()
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Returns the path of a kubeconfig that signs in as `user`.
    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.access.kubeconfig(user.name())
    }

    /// Writes a kubeconfig that signs in with `token`, and returns its path.
    /// `port` is the loopback port of the API server or of a relay to it.
    pub fn kubeconfig_with(&self, token: &str, port: u16) -> Result<PathBuf> {
        let name = format!("token-{}", free_port());
        self.access.write_kubeconfig(&name, token, port)?;
        Ok(self.access.kubeconfig(&name))
    }

    pub fn api_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.api).into()
    }

    /// Kills the API server, and returns once a new one is ready on the same port with the same data.
    pub fn restart_api_server(&mut self) -> Result<()> {
        self.restart_api_server_with(&[])
    }

    /// Restarts the API server with more flags. Paths in them are relative to [`Self::dir`].
    pub fn restart_api_server_with(&mut self, flags: &[&str]) -> Result<()> {
        runtime()?.block_on(startup::restart_api_server(self, flags))
    }

    /// Saves a snapshot of etcd, and returns its path.
    pub fn save_snapshot(&self) -> Result<PathBuf> {
        let (path, endpoint) = (self.dir().join("snapshot.db"), format!("--endpoints=127.0.0.1:{}", self.ports.etcd));
        self.programs().etcdctl(&["snapshot", "save", &path.to_string_lossy(), &endpoint])?;
        Ok(path)
    }

    /// Replaces etcd's data with a snapshot, and restarts etcd and the API server. The resourceVersions go back.
    pub fn restore_snapshot(&mut self, snapshot: &Path) -> Result<()> {
        runtime()?.block_on(startup::restore_etcd(self, snapshot))?;
        self.restart_api_server()
    }

    /// Returns the minor version of Kubernetes, such as 34.
    pub fn kubernetes_minor(&self) -> u32 {
        self.programs().version("kubernetes").1
    }

    pub fn helm_major(&self) -> u32 {
        self.programs().version("helm").0
    }

    fn programs(&self) -> programs::Programs<'_> {
        programs::Programs { bin: self.bin.clone(), dir: self.dir() }
    }

    /// Stops everything except etcd and the API server, so that objects stay as they are written.
    pub fn stop_controllers(&mut self) {
        let [scheduler, controllers, ..] = &mut self.processes;
        scheduler.kill();
        controllers.kill();
        self.kubelet = None;
    }

    /// Returns a client that never retries. The client works for as long as the caller's runtime exists.
    pub async fn client(&self, user: User) -> Result<kube::Client> {
        Ok(self.access.config(user.name())?.try_into()?)
    }

    /// Returns a `kubectl` command for the admin, which ignores the developer's own clusters, cache and preferences.
    pub fn kubectl(&self) -> Command {
        self.as_admin("kubectl")
    }

    /// Returns a `helm` command that is set up in the same way as [`Self::kubectl`].
    pub fn helm(&self) -> Command {
        self.as_admin("helm")
    }

    /// Returns a command for any of the control plane's programs, which is set up in the same way.
    pub fn as_admin(&self, program: &str) -> Command {
        let mut command = programs::command(&self.bin, program, self.dir());
        command.env("KUBECONFIG", self.kubeconfig(User::Admin));
        command
    }

    /// Returns a temporary directory that is removed with the control plane. It holds the programs' logs.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// Returns every finished request by [`User::Trimtab`] and every write by other users, oldest first.
    /// Requests by the control plane's own components are left out.
    pub fn audit(&self) -> Result<Vec<AuditEvent>> {
        audit::read(self.dir())
    }

    pub fn api_server(&self) -> &Process {
        &self.processes[2]
    }

    /// Returns the process ids of the control plane's four programs.
    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(Process::id).collect()
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
