//! Measures the reconcilers in a large cluster: on a cold start, under a backlog, during a relist and at rest.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::Deployment, policy::v1::PodDisruptionBudget};
use kube::{
    ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::PartialObjectMeta,
};

use crate::{
    fixture::*,
    measure::*,
    objects::{Loader, REPLICAS, Size, node, realistic_deployment},
    plane::{AuditEvent, User},
};

const ROUNDS: usize = 3;
const SAMPLES: usize = 200;
/// How long an idle Trimtab is observed. It is long enough for every watch to be renewed twice.
const QUIET: Duration = Duration::from_secs(45);

struct Bench {
    size: Size,
    cluster: Cluster,
    admin: kube::Client,
}

struct Cost {
    seconds: f64,
    servers_cpu: f64,
}

/// The results of one round, in which every budget is created three times: twice by a bare client, and once by Trimtab.
struct ColdStart {
    bare: Cost,
    /// The bare client's cost while Trimtab's webhook configuration exists, as it does for Trimtab's own writes.
    bare_registered: Cost,
    ours: Cost,
    cpu: f64,
    mib: f64,
    mib_with_report: f64,
}

pub fn run(size: Size) {
    let cluster = bare_cluster();
    let mut bench = Bench { size, admin: RUNTIME.block_on(cluster.plane.client(User::Admin)).unwrap(), cluster };
    size.create_deployments(&Loader::new(&bench.cluster, User::Admin));
    bench.cluster.create("BudgetPolicy/all", json!({"spec": {"maxUnavailable": 1}}));
    bench.cold_start();
    bench.repairs();
    bench.with_pods_and_nodes();
}

fn team_label(resource: &str) -> Value {
    json!({"spec": {"match": {"resources": [resource]}, "labels": {"team": "{{ namespace.metadata.name }}"}}})
}

impl Bench {
    fn trimtab(&self) -> Replica {
        spawn(&self.cluster, self.cluster.webhook_port, &[])
    }

    /// Returns the milliseconds from the start of `act` until a watch has seen `count` events that `awaited` accepts.
    fn time<K>(
        &self,
        api: kube::Api<K>,
        name: Option<&str>,
        count: usize,
        awaited: fn(&WatchEvent<PartialObjectMeta<K>>) -> bool,
        act: impl FnOnce(),
    ) -> f64
    where
        K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + Sync + 'static,
    {
        let fields = name.map(|name| format!("metadata.name={name}")).unwrap_or_default();
        let version = RUNTIME
            .block_on(api.list_metadata(&ListParams::default().fields(&fields).limit(1)))
            .unwrap()
            .metadata
            .resource_version;
        let events = RUNTIME
            .block_on(api.watch_metadata(&WatchParams::default().fields(&fields), &version.unwrap()))
            .unwrap()
            .boxed();
        let seen = RUNTIME.spawn(async move {
            let seen = events.try_filter(|event| std::future::ready(awaited(event))).take(count).count().await;
            assert_eq!(seen, count, "the watch ended early");
            Instant::now()
        });
        let started = Instant::now();
        act();
        (RUNTIME.block_on(seen).unwrap() - started).as_secs_f64() * 1000.0
    }

    fn cost_of_every_budget(&self, act: impl FnOnce()) -> Cost {
        let budgets = kube::Api::<PodDisruptionBudget>::all(self.admin.clone());
        let before = self.cluster.plane.api_server().cpu_seconds();
        let took = self.time(budgets, None, self.size.deployments, |event| matches!(event, WatchEvent::Added(_)), act);
        Cost { seconds: took / 1000.0, servers_cpu: self.cluster.plane.api_server().cpu_seconds() - before }
    }

    /// Deletes every budget, and returns manifests that create them again.
    fn take_budgets(&self) -> Vec<Value> {
        let mut budgets = Vec::new();
        for namespace in (0..self.size.namespaces).map(|number| self.cluster.within(&self.size.namespace_of(number))) {
            budgets.extend(namespace.list("PodDisruptionBudget"));
            namespace.delete("PodDisruptionBudget");
        }
        let as_new = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "status": null, "metadata": {"resourceVersion": null, "uid": null, "managedFields": null}});
        budgets.into_iter().map(|budget| with(budget, as_new.clone())).collect()
    }

    /// Creates these budgets as fast as the API server takes them, and removes them again.
    fn create_bare(&self, budgets: &[Value]) -> Cost {
        let bare = Loader::new(&self.cluster, User::Trimtab);
        let create = async |budget: &Value| {
            let namespace = budget["metadata"]["namespace"].as_str().unwrap();
            let path =
                format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets?fieldManager=trimtab-controller");
            bare.send("POST", &path, budget).await;
        };
        let cost = self.cost_of_every_budget(|| bare.each(budgets, create));
        self.take_budgets();
        cost
    }

    fn cold_start_once(&self) -> ColdStart {
        let mut trimtab = None;
        let ours = self.cost_of_every_budget(|| trimtab = Some(self.trimtab()));
        let process = &mut trimtab.as_mut().unwrap().process;
        let (mib, cpu) = (process.memory_mib("VmHWM"), process.cpu_seconds());
        until(|| self.cluster.get("TrimtabReport/cluster")["status"]["budgets"]["total"].take(), Value::is_number);
        let mib_with_report = process.memory_mib("VmHWM");
        process.terminate().unwrap();

        let budgets = self.take_budgets();
        let bare_registered = self.create_bare(&budgets);
        [CONFIGURATION, "TrimtabReport/cluster"].iter().for_each(|object| self.cluster.delete(object));
        ColdStart { bare: self.create_bare(&budgets), bare_registered, ours, cpu, mib, mib_with_report }
    }

    fn cold_start(&self) {
        let rounds = [(); ROUNDS].map(|()| self.cold_start_once());
        let of = |figure: &dyn Fn(&ColdStart) -> f64| median(rounds.iter().map(figure));
        let compared = |what: &str, cost: fn(&ColdStart) -> &Cost| {
            let (seconds, ratio) = (of(&|it| cost(it).seconds), of(&|it| cost(it).seconds / it.bare.seconds));
            let servers_cpu = of(&|it| cost(it).servers_cpu);
            row(what, format_args!("{seconds:.2} s, {ratio:.2} times; {servers_cpu:.1} CPU s of the API server"));
        };
        compared(&format!("{} budgets by a bare client", self.size.deployments), |it| &it.bare);
        compared("the same, past Trimtab's match condition", |it| &it.bare_registered);
        compared("the same by Trimtab, from its start", |it| &it.ours);
        row("  its own use", format_args!("{:.1} MiB peak, {:.2} CPU s", of(&|it| it.mib), of(&|it| it.cpu)));
        row("  with its first report", format_args!("{:.1} MiB peak", of(&|it| it.mib_with_report)));
    }

    fn budget_returns(&self, number: usize) -> f64 {
        let (namespace, name) = (self.size.namespace_of(number), format!("app-{number}-trimtab"));
        let budgets = kube::Api::<PodDisruptionBudget>::namespaced(self.admin.clone(), &namespace);
        let delete = || self.cluster.within(&namespace).delete(&format!("PodDisruptionBudget/{name}"));
        self.time(budgets, Some(&name), 1, |event| matches!(event, WatchEvent::Added(_)), delete)
    }

    fn label_returns(&self, number: usize) -> f64 {
        let (namespace, name) = (self.size.namespace_of(number), format!("app-{number}"));
        let deployments = kube::Api::<Deployment>::namespaced(self.admin.clone(), &namespace);
        let remove = || {
            drop(
                self.cluster
                    .within(&namespace)
                    .patch_unseen(&format!("Deployment/{name}"), labelled(json!({"team": null}))),
            )
        };
        self.time(
            deployments,
            Some(&name),
            1,
            |event| matches!(event, WatchEvent::Modified(it) if it.labels().contains_key("team")),
            remove,
        )
    }

    fn admission(&self) -> f64 {
        let (within, deployment) =
            (self.cluster.within("team-0"), manifest("Deployment/new", realistic_deployment("new")));
        milliseconds(|| {
            assert_eq!(
                label(&within.call("POST", "Deployment?dryRun=All", "json", &deployment).unwrap(), "team"),
                "team-0"
            )
        })
    }

    /// Times a create for which Trimtab is not called, which shows how busy the API server is.
    fn bare_write(&self) -> f64 {
        let (within, deployment) =
            (self.cluster.within("kube-system"), manifest("Deployment/new", realistic_deployment("new")));
        milliseconds(|| drop(within.call("POST", "Deployment?dryRun=All", "json", &deployment).unwrap()))
    }

    /// Waits until the policy's status counts `matched` objects and Trimtab has no work left.
    fn await_settled(&self, trimtab: &Replica, policy: &str, matched: usize) {
        patiently(|| {
            let status = self.cluster.get(policy)["status"].take();
            status["matched"] == matched && status["pending"] == 0 && trimtab.metric("trimtab_queue_depth") == 0.0
        });
    }

    fn repairs(&self) {
        let (mut trimtab, count) = (self.trimtab().await_ready(), self.size.deployments);
        self.cluster.create("MetadataPolicy/workloads", team_label("deployments.apps"));
        ["MetadataPolicy/workloads", "BudgetPolicy/all"]
            .iter()
            .for_each(|policy| self.await_settled(&trimtab, policy, count));
        row(
            "a deleted budget is back",
            spread(&Vec::from_iter((0..SAMPLES).map(|number| self.budget_returns(number)))),
        );
        row("a removed label is back", spread(&Vec::from_iter((0..SAMPLES).map(|number| self.label_returns(number)))));
        row("a dry-run create", spread(&[(); SAMPLES].map(|()| self.admission())));

        let reviews = || ["sum", "count"].map(|it| trimtab.metric(&format!("trimtab_admission_duration_seconds_{it}")));
        let before = reviews();
        row("  of which in Trimtab", format_args!("mean {:.2} ms", before[0] / before[1] * 1000.0));

        let relabel = json!({"spec": {"labels": {"tier": "gold"}}});
        let (began, mut samples) = (Instant::now(), [const { Vec::new() }; 4]);
        self.cluster.patch("MetadataPolicy/workloads", relabel);
        until(|| trimtab.metric("trimtab_queue_depth"), |depth| *depth > count as f64 / 4.0);
        for number in (SAMPLES..count).take_while(|_| trimtab.metric("trimtab_queue_depth") > count as f64 / 10.0) {
            let figures = [
                self.budget_returns(number),
                self.label_returns(count - 1 - number),
                self.admission(),
                self.bare_write(),
            ];
            samples.iter_mut().zip(figures).for_each(|(samples, figure)| samples.push(figure));
        }
        let during = [0, 1].map(|figure| reviews()[figure] - before[figure]);
        self.await_settled(&trimtab, "MetadataPolicy/workloads", count);
        row(
            "a backlog: a new label on each Deployment and its budget",
            format_args!("{:.1} s", began.elapsed().as_secs_f64()),
        );
        for (what, samples) in
            ["a deleted budget is back", "a removed label is back", "a dry-run create", "one with no admission"]
                .iter()
                .zip(samples)
        {
            row(&format!("  meanwhile, {what}"), spread(&samples));
        }
        row("  meanwhile, a review in Trimtab", format_args!("mean {:.2} ms", during[0] / during[1] * 1000.0));
        trimtab.process.terminate().unwrap();
    }

    fn requests_during(&mut self, act: impl FnOnce(&mut Self)) -> Vec<AuditEvent> {
        let before = self.cluster.requests().len();
        act(self);
        self.cluster.requests().split_off(before)
    }

    fn refresh_report(&self) -> f64 {
        let mut report = trimtab();
        report.env("KUBECONFIG", self.cluster.plane.kubeconfig(User::Admin)).args([
            "report",
            "--refresh",
            "-o",
            "json",
        ]);
        let made = || self.cluster.get("TrimtabReport/cluster")["status"].take();
        // Wait for the first report, so that the measured refresh does not queue behind it.
        patiently(|| made().is_object());
        milliseconds(|| assert!(report.output().unwrap().status.success())) / 1000.0
    }

    fn with_pods_and_nodes(&mut self) {
        let (size, loader) = (self.size, Loader::new(&self.cluster, User::Admin));
        let pods = size.deployments * REPLICAS;
        let mut trimtab = self.trimtab().await_ready();
        self.cluster.create("MetadataPolicy/pods", team_label("pods"));
        let stagger = json!({"labels": {"pool": "general"}, "stagger": {"maxDelay": "5m", "spacing": "Stable"}});
        self.cluster.create("NodePolicy/all", json!({"spec": stagger}));
        ["MetadataPolicy/pods", "NodePolicy/all"].iter().for_each(|policy| drop(self.cluster.observed(policy)));
        size.create_nodes(&loader);
        size.create_pods(&loader);
        self.await_settled(&trimtab, "MetadataPolicy/pods", pods);
        row(&format!("admitting {pods} Pods and {} Nodes", size.nodes), usage(&trimtab.process));
        trimtab.process.terminate().unwrap();
        self.cluster.delete("TrimtabReport/cluster");

        let began = Instant::now();
        let trimtab = self.trimtab();
        patiently(|| trimtab.admin("/readyz").starts_with("HTTP/1.0 200"));
        row(
            "a restart among them, until ready",
            format_args!("{:.1} s, {}", began.elapsed().as_secs_f64(), usage(&trimtab.process)),
        );
        row(
            "  then its first report and another",
            format_args!("{:.1} s, {}", self.refresh_report(), usage(&trimtab.process)),
        );

        let is_relist = |it: &AuditEvent| it.resource == "pods" && it.verb == "list" && it.code == 200;
        let relist = self.requests_during(|bench| {
            bench.cluster.plane.restart_api_server().unwrap();
            bench.cluster.within("team-0").delete("Pod/app-0-0000000000-00000");
            bench.await_settled(&trimtab, "MetadataPolicy/pods", pods - 1);
        });
        assert!(relist.iter().any(is_relist), "the API server's restart caused no relist");
        row("  then a relist of everything", usage(&trimtab.process));

        let joined = self.requests_during(|bench| {
            bench.cluster.create("Node/newcomer", node("newcomer"));
            bench.await_settled(&trimtab, "NodePolicy/all", size.nodes + 4);
        });
        let written = joined.iter().filter(|it| it.resource == "nodes" && it.is_write() && it.name != "newcomer");
        row("a Node joins: other Nodes written", BTreeSet::from_iter(written.map(|it| &it.name)).len());

        patiently(|| trimtab.metric("trimtab_queue_depth") == 0.0);
        self.refresh_report();
        let cpu = trimtab.process.cpu_seconds();
        let settled = self.requests_during(|_| thread::sleep(QUIET));
        let others = settled.iter().filter(|it| it.verb != "watch" && it.resource != "leases");
        let others = Vec::from_iter(others.map(|it| format!("{} {}", it.verb, it.uri)));
        row(
            &format!("settled for {QUIET:?}: requests but watches and the Lease"),
            format_args!("{} {others:?}", others.len()),
        );
        row("  CPU", format_args!("{:.2} s", trimtab.process.cpu_seconds() - cpu));
        row("  in all", usage(&trimtab.process));
    }
}
