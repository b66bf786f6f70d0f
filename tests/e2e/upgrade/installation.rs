//! A Helm installation of Trimtab in which each version can run one replica.
//!
//! All waiting here uses only what the release shows too: the Lease, the report and its metrics.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    ops::Deref,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

use super::probes::PROBE;
use crate::{
    fixture::*,
    plane::{Process, Relay, User, free_port},
};

pub const REPORT: &str = "TrimtabReport/cluster";
/// An agent runs for each of these Nodes, and publishes the fact `files.zone`.
const AGENT_NODES: [&str; 2] = ["node-1", PROBE];

/// `make test` has already built it, so the script only prints its path.
static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release.sh"));
    let output = script.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "tests/release.sh failed");
    str::from_utf8(&output.stdout).unwrap().trim_end().into()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// The commit that `tests/release.sh` names.
    Release,
    /// The version under test.
    Current,
}

impl Version {
    fn command(self) -> Command {
        match self {
            Self::Current => trimtab(),
            Self::Release => {
                let mut command = Command::new(&*RELEASE);
                command.env_clear().env("HOME", "/nonexistent");
                command
            }
        }
    }

    fn chart(self) -> PathBuf {
        match self {
            Self::Current => format!("{}/chart", chart::DEPLOY).into(),
            Self::Release => RELEASE.with_file_name("chart"),
        }
    }
}

struct Pod {
    replica: Replica,
    webhook: SocketAddr,
}

pub struct Installation {
    pods: BTreeMap<Version, Pod>,
    agents: Vec<Process>,
    /// It listens on the address of the chart's Service.
    proxy: Option<Relay>,
    values: Value,
    /// The version whose chart was applied last.
    chart: Version,
    cluster: Cluster,
}

impl Deref for Installation {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Installation {
    /// The release's chart is always installed first, so that Helm can roll back to it.
    pub fn running(version: Version) -> Self {
        // If the release has to be built, no control plane is held meanwhile.
        LazyLock::force(&RELEASE);
        let values = chart::values(json!({
            "service": {"port": free_port()},
            "placement": {"enabled": true, "alone": true},
            "agent": {"enabled": true, "config": {"files": {"zone": {"path": "/etc/site/zone"}}}},
        }));
        let (pods, agents, cluster) = (BTreeMap::new(), Vec::new(), Cluster::empty());
        let mut trimtab = Self { pods, agents, proxy: None, values, chart: Version::Release, cluster };
        trimtab.apply_chart("install", Version::Release);
        trimtab.create(&format!("Node/{PROBE}"), json!({}));
        AGENT_NODES.iter().for_each(|node| trimtab.set_zone(node, "east"));
        trimtab.deploy(version);
        trimtab.await_leader(version);
        trimtab
    }

    /// Upgrades or rolls back the chart, replaces the agents, and starts a replica beside any that is running.
    pub fn deploy(&mut self, version: Version) {
        self.deploy_with(version, &[]);
    }

    pub fn deploy_with(&mut self, version: Version, flags: &[&str]) {
        match (self.chart, version) {
            (Version::Release, Version::Current) => self.apply_chart("upgrade", version),
            (Version::Current, Version::Release) => succeeds(self.helm("rollback").arg("1")),
            _ => {}
        }
        self.chart = version;
        self.agents.clear();
        self.agents = AGENT_NODES.map(|node| self.start_agent(version, node)).into();
        let pod = self.start_pod(version, flags);
        assert!(self.pods.insert(version, pod).is_none(), "{version:?} was already running");
        self.route_to(version);
    }

    pub fn stop(&mut self, version: Version) {
        let mut pod = self.pods.remove(&version).unwrap();
        if let Some(&other) = self.pods.keys().next() {
            self.route_to(other);
        }
        assert!(pod.replica.process.terminate().unwrap().success());
    }

    /// Sends all admission requests to this version's replica.
    pub fn route_to(&mut self, version: Version) {
        let service = self.within(OWN_NAMESPACE).get("Service/trimtab")["spec"].take();
        let address = format!("{}:{}", service["clusterIP"].as_str().unwrap(), service["ports"][0]["port"]);
        // The listener is kept. A process that another test is starting may hold a copy of it, and block a new one.
        let proxy = self.proxy.get_or_insert_with(|| Relay::listen(address.parse().unwrap(), &[]).unwrap());
        assert_eq!(proxy.address.to_string(), address, "the Service's address changed");
        proxy.route_to(vec![self.pods[&version].webhook]);
        // The API server reuses its connections, so they have to be closed.
        proxy.close_connections();
    }

    /// The versions that have a replica running.
    pub fn versions(&self) -> Vec<Version> {
        self.pods.keys().copied().collect()
    }

    pub fn metric(&self, version: Version, prefix: &str) -> f64 {
        self.pods[&version].replica.metric(prefix)
    }

    /// Returns the HTTP status with which this version's replica answers a POST to the path that has no token.
    pub fn status_of_plain_path(&self, version: Version) -> String {
        let mut curl = Command::new("curl");
        curl.args("-q -s -k --noproxy * --max-time 30 -X POST -o /dev/null -w %{http_code}".split(' '));
        curl.arg(format!("https://{}/mutate", self.pods[&version].webhook));
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    }

    /// Changes the file that this Node's agent reads.
    pub fn set_zone(&self, node: &str, zone: &str) {
        fs::write(self.file(&format!("{node}.zone")), zone).unwrap();
    }

    /// A new leader writes its first report once it has reconciled every object.
    pub fn await_leader(&self, version: Version) {
        eventually(|| self.metric(version, "trimtab_leader"), 1.0);
        let holder = self.lease()["holderIdentity"].take();
        eventually(|| self.get(REPORT)["status"]["operator"]["leader"].take(), holder);
    }

    /// Returns once the work queues are empty, and a write that the leader delays has had time to happen.
    pub fn await_idle(&self) {
        // Trimtab waits 3 s before it withdraws anything. Three renewals of the Lease take at least 4 s.
        for _ in 0..3 {
            let before = self.lease()["renewTime"].take();
            until(|| self.lease()["renewTime"].take(), |now| *now != before);
        }
        for version in self.versions() {
            eventually(|| self.metric(version, "trimtab_queue_depth"), 0.0);
        }
    }

    fn lease(&self) -> Value {
        self.within(OWN_NAMESPACE).get("Lease/trimtab")["spec"].take()
    }

    /// The CRDs go first, as the installation guide says. A rollback leaves the newer ones in place.
    fn apply_chart(&self, action: &str, version: Version) {
        let (crds, values) = (self.file("crds.yaml"), self.file("values.json"));
        succeeds(version.command().args(["crds", "--placement"]).stdout(fs::File::create(&crds).unwrap()));
        succeeds(self.plane.kubectl().args(["apply", "--server-side", "--force-conflicts", "-f"]).arg(crds));
        self.kubectl("wait --for=condition=Established crd --all", &NULL);
        fs::write(&values, self.values.to_string()).unwrap();
        let mut helm = self.helm(action);
        succeeds(helm.arg(version.chart()).args(["--create-namespace", "--skip-crds", "--values"]).arg(values));
    }

    fn helm(&self, action: &str) -> Command {
        let mut helm = self.plane.helm();
        helm.args([action, "--namespace", OWN_NAMESPACE, "trimtab"]);
        helm
    }

    fn start_pod(&self, version: Version, flags: &[&str]) -> Pod {
        let deployment = self.within(OWN_NAMESPACE).get("Deployment/trimtab");
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        // The proxy lets go of a replica at once, so the delay would only slow the test down.
        let args = args.iter().filter_map(Value::as_str).filter(|arg| !arg.starts_with("--shutdown-delay"));
        let webhook = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let mut run = version.command();
        run.args(args).args(flags).env("TRIMTAB_WEBHOOK_LISTEN", webhook.to_string());
        run.env("KUBECONFIG", self.plane.kubeconfig(User::Trimtab));
        Pod { replica: Replica::of(&self.plane, &mut run).await_ready(), webhook }
    }

    fn start_agent(&self, version: Version, node: &str) -> Process {
        let bound = format!("--bound-object-kind=Node --bound-object-name={node}");
        let token = self.kubectl(&format!("create token trimtab-agent --namespace={OWN_NAMESPACE} {bound}"), &NULL);
        let kubeconfig = self.plane.kubeconfig_with(token.trim(), self.plane.api_address().port()).unwrap();
        let config = self.file(&format!("{node}.json"));
        fs::write(&config, json!({"files": {"zone": {"path": config.with_extension("zone")}}}).to_string()).unwrap();
        let mut agent = version.command();
        agent.args(["agent", "--node-name", node, "--config"]).arg(&config).env("KUBECONFIG", kubeconfig);
        Process::spawn(&mut agent, self.plane.dir().join(format!("agent-{node}.log"))).unwrap()
    }

    /// The agents watch this directory, so it is apart from the busy logs.
    fn file(&self, name: &str) -> PathBuf {
        let dir = self.plane.dir().join("upgrade");
        fs::create_dir_all(&dir).unwrap();
        dir.join(name)
    }
}

#[track_caller]
fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
