//! Compares the time from Trimtab's start until every budget exists with that of a client that only creates them.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::WatchEvent;

use super::Bench;
use crate::{fixture::*, measure::*, objects::Loader, plane::User};

const ROUNDS: usize = 3;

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

impl Bench {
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
        let ours = self.cost_of_every_budget(|| trimtab = Some(self.trimtab(&[])));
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

    pub fn cold_start(&self) {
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
}
