//! Where the control plane's programs are, and how each is started.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    Process,
    access::{ADMISSION, SERVING_CERT, SERVING_KEY, SIGNING_KEY, TOKENS, VERIFYING_KEY},
    audit,
};

/// A command that inherits no settings (`ETCD_*`, proxies, `~/.kube`) from the environment.
pub fn command(bin: &Path, program: &str, home: &Path) -> Command {
    let mut command = Command::new(bin.join(program));
    command.env_clear().env("HOME", home).env("TMPDIR", home);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

pub struct Programs<'a> {
    pub bin: PathBuf,
    /// Their working directory, which the file names in their flags are relative to.
    pub dir: &'a Path,
}

impl<'a> Programs<'a> {
    pub fn fetch(dir: &'a Path) -> Result<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plane/fetch.sh");
        let mut fetch = Process::spawn(&mut Command::new(script), dir.join("fetch.log"))?;
        // The script keeps its own deadline.
        if !fetch.wait(Duration::MAX)?.success() {
            return Err(fetch.failure("failed"));
        }
        let log = fetch.log();
        let bin = log.lines().last().context("fetch.sh printed nothing")?;
        Ok(Self { bin: bin.into(), dir })
    }

    pub fn etcd(&self, port: u16, peer_port: u16) -> Result<Process> {
        self.spawn(
            "etcd",
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                &format!("--listen-client-urls=http://127.0.0.1:{port}"),
                &format!("--advertise-client-urls=http://127.0.0.1:{port}"),
                &format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
                &format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer_port}"),
                &format!("--initial-cluster=default=http://127.0.0.1:{peer_port}"),
                // Even a lone member waits for an election.
                "--heartbeat-interval=50",
                "--election-timeout=250",
            ],
        )
    }

    pub fn api_server(&self, port: u16, etcd_port: u16) -> Result<Process> {
        audit::write_policy(self.dir)?;
        self.spawn(
            "kube-apiserver",
            &[
                &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // Endpoints may not hold a loopback address.
                "--endpoint-reconciler-type=none",
                // It dials a webhook Service's cluster IP, which must stay on this machine.
                "--service-cluster-ip-range=127.1.0.0/24",
                &format!("--tls-cert-file={SERVING_CERT}"),
                &format!("--tls-private-key-file={SERVING_KEY}"),
                &format!("--token-auth-file={TOKENS}"),
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
                &format!("--admission-control-config-file={ADMISSION}"),
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
                "--allow-privileged",
                "--service-account-issuer=https://kubernetes.default.svc",
                &format!("--service-account-signing-key-file={SIGNING_KEY}"),
                &format!("--service-account-key-file={VERIFYING_KEY}"),
                &format!("--audit-policy-file={}", audit::POLICY),
                &format!("--audit-log-path={}", audit::LOG),
                "--audit-log-mode=blocking",
                // In megabytes. Rotation would hide events from `Plane::audit`.
                "--audit-log-maxsize=100000",
            ],
        )
    }

    pub fn controller_manager(&self, kubeconfig: &Path) -> Result<Process> {
        self.spawn(
            "kube-controller-manager",
            &[
                &format!("--kubeconfig={}", kubeconfig.display()),
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=1000",
                "--kube-api-burst=2000",
                &format!("--root-ca-file={SERVING_CERT}"),
                &format!("--service-account-private-key-file={SIGNING_KEY}"),
                // Nodes send no heartbeats, yet their controller still has taints to look after.
                "--node-monitor-grace-period=8760h",
                "--node-startup-grace-period=8760h",
                // By default it creates one under /usr.
                "--flex-volume-plugin-dir=volume-plugins",
            ],
        )
    }

    pub fn scheduler(&self, kubeconfig: &Path) -> Result<Process> {
        self.spawn(
            "kube-scheduler",
            &[
                &format!("--kubeconfig={}", kubeconfig.display()),
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=1000",
                "--kube-api-burst=2000",
            ],
        )
    }

    fn spawn(&self, program: &str, flags: &[&str]) -> Result<Process> {
        let mut command = command(&self.bin, program, self.dir);
        command.args(flags).current_dir(self.dir);
        if cfg!(target_arch = "aarch64") {
            // Without it, etcd 3.4 refuses to start.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        Process::spawn(&mut command, self.dir.join(format!("{program}.log")))
    }
}
