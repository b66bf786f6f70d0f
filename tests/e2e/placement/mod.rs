//! Tests multi-cluster placement, with the permissions that the chart grants.
//!
//! If `TRIMTAB_TEST_OCM_CRDS` names a directory with Open Cluster Management's CRDs, they replace Trimtab's.

mod alone;
mod beside_ocm;
mod moves;
mod schemas;
mod tenants;

use std::ops::Deref;

use crate::{
    fixture::*,
    plane::{AuditEvent, User},
};

const GROUP: &str = "cluster.open-cluster-management.io";
const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";
const PLACEMENT_LABEL: &str = "cluster.open-cluster-management.io/placement";

struct Hub {
    cluster: Cluster,
    /// The chart's objects for placement.
    chart: Vec<Value>,
    /// The placement flag that the chart's Deployment passes to Trimtab.
    flag: String,
}

impl Deref for Hub {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Hub {
    fn new(mut cluster: Cluster, alone: bool) -> Self {
        cluster.discard_afterwards();
        let rendered = chart::render(&cluster.plane, &json!({"placement": {"enabled": true, "alone": alone}}));
        let deployment = rendered.iter().find(|object| object["kind"] == "Deployment").unwrap();
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let flag = args.iter().filter_map(Value::as_str).find(|arg| arg.starts_with("--placement")).unwrap().into();
        let chart = Vec::from_iter(rendered.into_iter().filter(|object| name(object) == "trimtab-placement"));
        for kind in ["ClusterRole", "ClusterRoleBinding"] {
            cluster.apply(
                &format!("{kind}/trimtab-placement"),
                chart.iter().find(|it| it["kind"] == kind).unwrap().clone(),
            );
        }
        Self { cluster, chart, flag }
    }

    fn install_crds(&self) {
        ocms_crds().unwrap_or_else(our_crds).iter().for_each(|crd| self.install_crd(name(crd), crd.clone()));
    }

    fn start(&mut self) {
        let args = ["run".into(), format!("--webhook-listen=:{}", self.webhook_port), self.flag.clone()];
        self.cluster.replica = Some(Replica::spawn(&self.plane, &args).await_ready());
    }

    fn place(&self, placement: &str, spec: &str) -> Value {
        self.apply(&format!("Placement/{placement}"), json!({"spec": yaml(spec)}))
    }

    fn pages(&self, placement: &str) -> Vec<Value> {
        self.list(&format!("PlacementDecision?labelSelector={PLACEMENT_LABEL}={placement}"))
    }

    /// Waits until the Placement's pages list these clusters.
    /// `expected` has spaces between clusters and `|` between pages.
    #[track_caller]
    fn await_pages(&self, placement: &str, expected: &str) {
        eventually(
            || Vec::from_iter(self.pages(placement).iter().map(|page| clusters(page).join(" "))).join("|"),
            expected,
        );
    }

    #[track_caller]
    fn await_reason(&self, object: &str, type_: &str, reason: &str) -> Value {
        until(|| condition(&self.get(object), type_), |condition| condition["reason"] == reason)
    }

    /// Returns Trimtab's writes to Open Cluster Management's resources.
    fn writes(&self) -> Vec<AuditEvent> {
        self.requests().into_iter().filter(|request| request.is_write() && request.uri.contains(GROUP)).collect()
    }

    fn admin(&self) -> kube::Client {
        RUNTIME.block_on(self.plane.client(User::Admin)).unwrap()
    }
}

fn our_crds() -> Vec<Value> {
    crds_in(&[trimtab().args(["crds", "--placement"]).output().unwrap().stdout])
}

fn ocms_crds() -> Option<Vec<Value>> {
    let paths = std::fs::read_dir(std::env::var_os("TRIMTAB_TEST_OCM_CRDS")?).unwrap().map(|it| it.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "yaml"));
    Some(crds_in(&Vec::from_iter(paths.map(|path| std::fs::read(path).unwrap()))))
}

fn crds_in(files: &[Vec<u8>]) -> Vec<Value> {
    let crds = files.iter().flat_map(|it| serde_saphyr::from_multiple::<Value>(str::from_utf8(it).unwrap()).unwrap());
    let crds = Vec::from_iter(crds.filter(|crd| crd["spec"]["group"] == GROUP));
    assert_eq!(crds.len(), 6);
    crds
}

fn clusters(page: &Value) -> Vec<&str> {
    page["status"]["decisions"].as_array().into_iter().flatten().map(|it| it["clusterName"].as_str().unwrap()).collect()
}

fn in_set(set: &str) -> Value {
    labelled(json!({SET_LABEL: set}))
}

fn binding_of(set: &str) -> Value {
    json!({"spec": {"clusterSet": set}})
}

fn tainted(taints: Value) -> Value {
    json!({"spec": {"taints": taints}})
}
