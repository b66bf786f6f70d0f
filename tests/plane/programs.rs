//! Fetches the control plane's programs, and starts each one with its flags.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;

use super::{
    Process,
    access::{ADMISSION, SERVING_CERT, SERVING_KEY, SIGNING_KEY, TOKENS, VERIFYING_KEY},
    audit,
};

/// Returns a command that inherits no settings (`ETCD_*`, proxies, `~/.kube`) from the environment.
pub fn command(bin: &Path, program: &str, home: &Path) -> Command {
    let mut command = Command::new(bin.join(program));
    command.env_clear().env("HOME", home).env("TMPDIR", home);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

pub struct Programs<'a> {
    pub bin: PathBuf,
    /// The programs' working directory. The file names in their flags are relative to it.
    pub dir: &'a Path,
}

impl<'a> Programs<'a> {
    pub fn fetch(dir: &'a Path) -> Result<Self> {
        let bin = Self { bin: PathBuf::new(), dir }.run_script("fetch.sh", &[])?.into();
        Ok(Self { bin, dir })
    }

    /// Runs one of the scripts beside this file, and returns the last line of its output.
    pub fn run_script(&self, name: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(format!("{}/tests/plane/{name}", env!("CARGO_MANIFEST_DIR")));
        let mut script = Process::spawn(command.args(arguments), self.dir.join("script.log"))?;
        // No limit is needed here, because the scripts that download have their own deadlines.
        if !script.wait(Duration::MAX)?.success() {
            return Err(script.failure("failed"));
        }
        Ok(script.log().lines().last().unwrap_or_default().into())
    }

    /// Returns the major and minor version of `kubernetes` or `helm`, which `fetch.sh` puts in the directory's name.
    pub fn version(&self, project: &str) -> (u32, u32) {
        let bin = self.bin.to_string_lossy();
        let mut numbers = bin.rsplit(&format!("{project}-")).next().unwrap_or_default().split('.').flat_map(str::parse);
        numbers.next().zip(numbers.next()).expect("the directory's name has the version")
    }

    pub fn etcd(&self, port: u16, peer_port: u16) -> Result<Process> {
        self.spawn(
            "etcd",
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                // The largest benchmark stores more than the default of 2 GiB.
                "--quota-backend-bytes=8000000000",
                &format!("--listen-client-urls=http://127.0.0.1:{port}"),
                &format!("--advertise-client-urls=http://127.0.0.1:{port}"),
                &format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
                &format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer_port}"),
                &format!("--initial-cluster=default=http://127.0.0.1:{peer_port}"),
                // Even a single member waits for an election, so short timeouts make etcd start sooner.
                "--heartbeat-interval=50",
                "--election-timeout=250",
            ],
        )
    }

    pub fn etcdctl(&self, arguments: &[&str]) -> Result<()> {
        let mut etcdctl = self.spawn("etcdctl", arguments)?;
        if etcdctl.wait(Duration::from_secs(60))?.success() { Ok(()) } else { Err(etcdctl.failure("failed")) }
    }

    pub fn api_server(&self, port: u16, etcd_port: u16, more_flags: &[&str]) -> Result<Process> {
        audit::write_policy(self.dir)?;
        // The benchmarks compare Trimtab with this feature.
        let mutating_admission_policy: &[&str] = match self.version("kubernetes") {
            (1, ..34) => &[],
            _ => &[
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ],
        };
        self.spawn_with(
            "kube-apiserver",
            &[
                &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // The reconciler would publish the API server's loopback address, which Endpoints may not hold.
                "--endpoint-reconciler-type=none",
                // The API server connects to a webhook Service's cluster IP, so the range must be on loopback.
                "--service-cluster-ip-range=127.1.0.0/24",
                &format!("--tls-cert-file={SERVING_CERT}"),
                &format!("--tls-private-key-file={SERVING_KEY}"),
                &format!("--token-auth-file={TOKENS}"),
                "--authorization-mode=Node,RBAC",
                // OpenShift has the second plugin, which asks for more permissions of those who write owner references.
                "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
                &format!("--admission-control-config-file={ADMISSION}"),
                "--allow-privileged",
                "--service-account-issuer=https://kubernetes.default.svc",
                &format!("--service-account-signing-key-file={SIGNING_KEY}"),
                &format!("--service-account-key-file={VERIFYING_KEY}"),
                &format!("--audit-policy-file={}", audit::POLICY),
                &format!("--audit-log-path={}", audit::LOG),
                "--audit-log-mode=blocking",
                // The limit, in megabytes, is never reached. Rotation would hide events from `Plane::audit`.
                "--audit-log-maxsize=100000",
            ],
            &[mutating_admission_policy, more_flags].concat(),
        )
    }

    pub fn controller_manager(&self, kubeconfig: &Path, more_flags: &[&str]) -> Result<Process> {
        self.spawn_with(
            "kube-controller-manager",
            &[
                &format!("--kubeconfig={}", kubeconfig.display()),
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=1000",
                "--kube-api-burst=2000",
                &format!("--root-ca-file={SERVING_CERT}"),
                &format!("--service-account-private-key-file={SIGNING_KEY}"),
                // The Nodes send no heartbeats. Their controller must still run, because it manages taints.
                "--node-monitor-grace-period=8760h",
                "--node-startup-grace-period=8760h",
                // By default, the controller manager creates this directory under /usr.
                "--flex-volume-plugin-dir=volume-plugins",
            ],
            more_flags,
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
        self.spawn_with(program, flags, &[])
    }

    fn spawn_with(&self, program: &str, flags: &[&str], more_flags: &[&str]) -> Result<Process> {
        let mut command = command(&self.bin, program, self.dir);
        command.args(flags).args(more_flags).current_dir(self.dir);
        if cfg!(target_arch = "aarch64") {
            // etcd 3.4 refuses to start on arm64 without this variable.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        Process::spawn(&mut command, self.dir.join(format!("{program}.log")))
    }
}
