//! Two real nodes in virtual machines, each with a kubelet, containerd and kube-proxy. None of those runs on the host.
//!
//! QEMU emulates the processor, so it needs no privilege. The host has only ports on loopback, and these addresses
//! exist only inside the guests:
//!
//! | Addresses | What they are |
//! |---|---|
//! | 10.0.2.0/24 | QEMU's own network, which leads to the API server and nowhere else |
//! | 10.0.3.N | the node `node-N`, on a link between the two guests |
//! | 10.244.N.0/24 | that node's Pods |
//! | 10.96.0.0/24 | Services |

mod disk;
mod egress;
mod qemu;

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::{egress::Egress, qemu::Ports};
use super::{Plane, Process, startup::Nodes};

pub const NAMES: [&str; 2] = ["node-1", "node-2"];
/// The address at which the guests reach the API server, and the cluster IP of the Service `kubernetes`.
pub(super) const API_ADDRESSES: [&str; 2] = ["10.0.2.100", "10.96.0.1"];
const API_PORT: u16 = 6443;

pub(super) const API_SERVER_FLAGS: [&str; 3] = [
    "--service-cluster-ip-range=10.96.0.0/24",
    "--kubelet-preferred-address-types=InternalIP",
    // Without this, the API server would send what is meant for Services and kubelets to the host's network.
    "--egress-selector-config-file=egress.json",
];
/// An emulated kubelet that shares a core with others can be late with its heartbeats.
pub(super) const CONTROLLER_MANAGER_FLAGS: [&str; 2] =
    ["--node-monitor-grace-period=120s", "--node-startup-grace-period=120s"];

const BOOT_LIMIT: Duration = Duration::from_secs(420);
const SCRIPT_LIMIT: Duration = Duration::from_secs(60);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// An image that both guests have. Its entrypoint is the program, followed by the arguments.
pub struct Image<'a> {
    pub names: &'a [&'a str],
    pub program: &'a Path,
    pub arguments: &'a [&'a str],
}

/// The running guests. Dropping them, or exiting in any way, ends them.
pub struct Guests {
    guests: [(Process, Ports); 2],
    _egress: Egress,
}

impl Guests {
    /// Starts a control plane with the guests as its only nodes, and returns once both are Ready. Besides these
    /// images, they have `localhost/busybox:1`.
    pub fn start(images: &[Image]) -> Result<(Plane, Self)> {
        let plane = Plane::start_with(Nodes::Guests)?;
        let cache = PathBuf::from(plane.programs().run_script("guests/fetch.sh", &[])?);
        let disk = disk::write(&plane, &cache, images)?;
        publish_api_server(&plane)?;

        let ports = [Ports::free()?, Ports::free()?];
        let _egress = Egress::listen(plane.dir(), ports[0].proxy)?;
        let start = |index: usize| {
            let guest = qemu::start(&plane, &cache, &disk, index + 1, ports[index], ports[1 - index])?;
            anyhow::Ok((guest, ports[index]))
        };
        let mut guests = Self { guests: [start(0)?, start(1)?], _egress };
        guests.await_ready(&plane)?;
        Ok((plane, guests))
    }

    pub(super) fn prepare(dir: &Path) -> Result<()> {
        Egress::write_configuration(dir)
    }

    fn await_ready(&mut self, plane: &Plane) -> Result<()> {
        let started = Instant::now();
        for (index, name) in NAMES.into_iter().enumerate() {
            let state = r#"jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}"#;
            while plane.kubectl().args(["get", "node", name, "--output", state]).output()?.stdout != b"True" {
                let guest = &mut self.guests[index].0;
                if let Some(status) = guest.exited() {
                    return Err(guest.failure(&format!("stopped while starting {name} ({status})")));
                } else if started.elapsed() > BOOT_LIMIT {
                    return Err(guest.failure(&format!("has not made {name} Ready after {BOOT_LIMIT:?}")));
                }
                thread::sleep(Duration::from_secs(2));
            }
        }
        Ok(())
    }

    /// Runs a shell script as root on a node, and returns its output. It fails if any of its commands does.
    pub fn run(&self, node: &str, script: &str) -> Result<String> {
        let (_, ports) = &self.guests[NAMES.iter().position(|name| *name == node).context("there is no such node")?];
        let mut shell = TcpStream::connect((Ipv4Addr::LOCALHOST, ports.shell))?;
        shell.set_read_timeout(Some(SCRIPT_LIMIT))?;
        writeln!(shell, "(set -e\n{script}\n) </dev/null 2>&1; echo \" status $?\"; exit")?;
        let mut output = String::new();
        shell.read_to_string(&mut output)?;
        let text = output.strip_suffix(" status 0\n");
        Ok(text.with_context(|| format!("`{script}` failed on {node}: {output}"))?.trim().into())
    }

    /// Asks for `/` at an address that exists only in the cluster, through the proxy on `node-1`. It fails unless the
    /// answer is 200.
    pub fn get(&self, address: &str) -> Result<()> {
        let mut proxy = TcpStream::connect((Ipv4Addr::LOCALHOST, self.guests[0].1.proxy))?;
        proxy.set_read_timeout(Some(REQUEST_LIMIT))?;
        write!(proxy, "GET http://{address}/ HTTP/1.0\r\n\r\n")?;
        let mut answer = String::new();
        proxy.read_to_string(&mut answer)?;
        ensure!(answer.split(' ').nth(1) == Some("200"), "{address} has answered: {answer}");
        Ok(())
    }

    pub fn pids(&self) -> [u32; 2] {
        self.guests.each_ref().map(|(guest, _)| guest.id())
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        for name in NAMES.into_iter().filter(|_| thread::panicking()) {
            let logs = self.run(name, "tail -n 15 /var/log/*.log /var/log/pods/*/*/*.log | cut -c 1-300");
            eprintln!("The logs of {name} end:\n{}", logs.unwrap_or_else(|error| error.to_string()));
        }
    }
}

/// Gives the Service `kubernetes` the endpoint at which the guests reach the API server.
fn publish_api_server(plane: &Plane) -> Result<()> {
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "guests", "namespace": "default", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [API_ADDRESSES[0]]}],
        "ports": [{"name": "https", "port": API_PORT}],
    });
    let file = plane.dir().join("api-server.json");
    std::fs::write(&file, slice.to_string())?;
    let output = plane.kubectl().args(["create", "--filename"]).arg(file).output()?;
    ensure!(output.status.success(), "{output:?}");
    Ok(())
}
