//! Measures a replica that has every feature on, among running Pods: at a restart, in a report, through a relist and
//! at rest.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::Bench;
use crate::{
    fixture::*,
    measure::*,
    objects::{Loader, REPLICAS, examples, node, team_label},
    plane::{AuditEvent, User, fleet::Fleet},
};

const FLAGS: &[&str] = &["--drains", "--placement"];
/// How long an idle Trimtab is observed. It is long enough for every watch to be renewed twice.
const QUIET: Duration = Duration::from_secs(45);
const LARGE_COLLECTIONS: [&str; 5] = [
    "/api/v1/pods",
    "/api/v1/nodes",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/policy/v1/poddisruptionbudgets",
];

impl Bench {
    pub fn among_pods(mut self) {
        self.fill();
        let trimtab = self.restart();
        self.report(&trimtab);
        self.relist(&trimtab);
        self.rest(&trimtab);
    }

    fn pods(&self) -> usize {
        self.size.deployments * REPLICAS
    }

    /// Adds a policy of every kind and a small fleet, and creates the Nodes and Pods while Trimtab admits them.
    fn fill(&self) {
        let (cluster, loader) = (&self.cluster, Loader::new(&self.cluster, User::Admin));
        cluster.permit_drains();
        cluster.install_placement();
        let fleet = Fleet { namespace: &cluster.namespace, clusters: 100, placements: 100, clusters_each: 10 };
        RUNTIME.block_on(fleet.create(&self.admin, &json!({}))).unwrap();
        let mut trimtab = self.trimtab(FLAGS).await_ready();
        let stagger = json!({"labels": {"pool": "general"}, "stagger": {"maxDelay": "5m", "spacing": "Stable"}});
        let seccomp = examples("defaults", "PodPolicy").into_iter().find(|policy| name(policy) == "seccomp").unwrap();
        let resources = json!({"spec": {"match": {"resources": ["pods", "deployments.apps"]}}});
        let policies = [
            ("MetadataPolicy/team", with(team_label("pods"), resources)),
            ("NodePolicy/all", json!({"spec": stagger})),
            ("DrainPolicy/all", json!({"spec": {}})),
            ("PodPolicy/seccomp", seccomp),
        ];
        for (policy, body) in policies {
            cluster.create(policy, body);
            patiently(|| cluster.get(policy)["status"]["observedGeneration"] == 1);
        }
        self.await_settled(&trimtab, "MetadataPolicy/team", self.size.deployments);
        self.size.create_nodes(&loader);
        self.size.create_pods(&loader);
        self.await_settled(&trimtab, "MetadataPolicy/team", self.pods() + self.size.deployments);
        row(&format!("admitting {} Pods and {} Nodes", self.pods(), self.size.nodes), usage(&trimtab.process));
        trimtab.process.terminate().unwrap();
        cluster.delete("TrimtabReport/cluster");
    }

    fn restart(&self) -> Replica {
        let loader = Loader::new(&self.cluster, User::Trimtab);
        let lists = join_all(LARGE_COLLECTIONS.map(|collection| loader.list(collection)));
        let bare = milliseconds(|| drop(RUNTIME.block_on(lists))) / 1000.0;
        row("a bare client lists them", format_args!("{bare:.1} s"));

        // This stands for Trimtab's own Deployment, of which no replica is ready.
        self.cluster.within("trimtab-system").create("Deployment/trimtab", workload(2, json!({"app": "trimtab"})));
        let (began, trimtab) = (Instant::now(), self.trimtab(FLAGS).await_ready());
        eventually(|| self.dry_run("team-0"), "team-0");
        row("a restart, until it is ready and answers", format_args!("{:.1} s", began.elapsed().as_secs_f64()));
        patiently(|| trimtab.metric("trimtab_caches_synced") == 1.0);
        let took = began.elapsed().as_secs_f64();
        let figures = format!("{took:.1} s, {:.2} times; {}", took / bare, usage(&trimtab.process));
        row("  until its caches are full", figures);
        trimtab
    }

    fn refresh_report(&self) {
        let mut report = trimtab();
        report.env("KUBECONFIG", self.cluster.plane.kubeconfig(User::Admin));
        let output = report.args(["report", "--refresh", "-o", "json"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn report(&self, trimtab: &Replica) {
        let counted = || self.cluster.get("TrimtabReport/cluster")["status"]["budgets"]["total"].take();
        patiently(|| counted() == self.size.deployments && trimtab.metric("trimtab_idle") == 1.0);
        row("  until it has reconciled everything, and reported", usage(&trimtab.process));
        let before = trimtab.process.cpu_seconds();
        self.refresh_report();
        let cpu = trimtab.process.cpu_seconds() - before;
        row("a report", format_args!("{cpu:.2} CPU s, {}", peak(&trimtab.process)));
    }

    fn requests_during(&mut self, act: impl FnOnce(&mut Self)) -> Vec<AuditEvent> {
        let before = self.cluster.requests().len();
        act(self);
        self.cluster.requests().split_off(before)
    }

    fn relist(&mut self, trimtab: &Replica) {
        let is_relist = |it: &AuditEvent| it.resource == "pods" && it.verb == "list" && it.code == 200;
        let requests = self.requests_during(|bench| {
            bench.cluster.plane.restart_api_server().unwrap();
            bench.cluster.within("team-0").delete("Pod/app-0-0000000000-00000");
            bench.await_settled(trimtab, "MetadataPolicy/team", bench.pods() + bench.size.deployments - 1);
        });
        assert!(requests.iter().any(is_relist), "the API server's restart caused no relist");
        row("a relist of everything", peak(&trimtab.process));
    }

    fn rest(&mut self, trimtab: &Replica) {
        let joined = self.requests_during(|bench| {
            bench.cluster.create("Node/newcomer", node("newcomer"));
            bench.await_settled(trimtab, "NodePolicy/all", bench.size.nodes + 4);
        });
        let written = joined.iter().filter(|it| it.resource == "nodes" && it.is_write() && it.name != "newcomer");
        row("a Node joins: other Nodes written", BTreeSet::from_iter(written.map(|it| &it.name)).len());

        self.refresh_report();
        let cpu = trimtab.process.cpu_seconds();
        let settled = self.requests_during(|_| thread::sleep(QUIET));
        let others = settled.iter().filter(|it| it.verb != "watch" && it.resource != "leases");
        let others = Vec::from_iter(others.map(|it| format!("{} {}", it.verb, it.uri)));
        let what = format!("settled for {QUIET:?}: requests but watches and the Lease");
        row(&what, format_args!("{} {:?}", others.len(), &others[..others.len().min(5)]));
        row("  CPU", format_args!("{:.2} s", trimtab.process.cpu_seconds() - cpu));
        row("in all", usage(&trimtab.process));
    }
}
