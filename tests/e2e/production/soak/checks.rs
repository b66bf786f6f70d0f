//! The guarantees that the soak test checks. Each check returns a description of every violation that it finds.

use super::{
    Soak,
    churn::ELSEWHERE,
    neighbours::{FORBIDDEN, LEGACY, STEADY},
};
use crate::{fixture::*, plane::AuditEvent};

impl Soak {
    /// Runs the checks that need nothing to have settled.
    pub fn violations(&self) -> Vec<String> {
        let disruptions = [self.restarts(), self.lost_endpoints(), self.drains.outages.clone()].concat();
        [self.refusals(), self.foreign_changes(), disruptions, self.withdrawals()].concat()
    }

    /// The users write nothing that the validator forbids, so without Trimtab no write would be refused.
    pub fn refusals(&self) -> Vec<String> {
        self.churn.refused.clone()
    }

    /// An EndpointSlice's generation counts every change to its endpoints, however briefly that lasted.
    pub fn lost_endpoints(&self) -> Vec<String> {
        let versions = |slices: &[Value]| {
            Vec::from_iter(slices.iter().map(|it| json!([it["metadata"]["uid"], it["metadata"]["generation"]])))
        };
        let has_changed = versions(&self.production.endpoint_slices()) != versions(&self.neighbours.slices);
        Vec::from_iter(
            has_changed.then(|| format!("the endpoints changed, and {} are left", self.production.endpoints())),
        )
    }

    /// Finds labels and budgets that were removed, however briefly, while their policy wanted them.
    pub fn withdrawals(&self) -> Vec<String> {
        let requests = self.production.requests().split_off(self.earlier_requests);
        let deletes = requests.iter().filter(|it| it.verb == "delete" && it.name == format!("{STEADY}-trimtab"));
        deletes
            .map(|it| format!("Trimtab deleted {}", it.name))
            .chain(self.neighbours.withdrawals.lock().clone())
            .collect()
    }

    /// Finds changes that Trimtab must not make, in the audit log and by comparing objects with what users wrote.
    pub fn foreign_changes(&self) -> Vec<String> {
        let requests = self.production.requests().split_off(self.earlier_requests);
        let trespasses = requests.iter().filter(|it| it.is_write() && !may_write(it));
        let lost = self.churn.written.iter().filter(|(object, body)| !contains(&self.production.get(object), body));
        let bystander = self.production.within(ELSEWHERE).get("Deployment/bystander");
        (trespasses.map(|it| format!("Trimtab did {} {}", it.verb, it.uri)))
            .chain(lost.map(|(object, _)| format!("{object} is no longer as it was written")))
            .chain(bystander["metadata"].get("labels").map(|labels| format!("the bystander has {labels}")))
            .collect()
    }

    /// Finds workloads that were rolled out again. The users never edit a Pod template, so every template must be as
    /// they wrote it, and every Deployment at its first revision.
    pub fn restarts(&self) -> Vec<String> {
        let (deployments, sets) = (self.production.list("Deployment"), self.production.list("ReplicaSet"));
        let is_edited = |it: &&Value| {
            let template = &it["spec"]["template"]["metadata"];
            template["labels"] != it["spec"]["selector"]["matchLabels"] || template["annotations"].is_object()
        };
        // A Deployment that is recreated while its old ReplicaSet still exists can reach revision 2 without an edit.
        let is_later = |it: &&Value| {
            let revision = annotation(it, "deployment.kubernetes.io/revision");
            revision.as_str().is_some_and(|it| it != "1") && it["status"]["collisionCount"].is_null()
        };
        let restarted = deployments.iter().chain(&sets).filter(is_edited).chain(deployments.iter().filter(is_later));
        restarted.map(|it| format!("{} was rolled out anew: {}", name(it), it["status"])).collect()
    }

    pub fn differences_from_plan(&self) -> Vec<String> {
        let plan = yaml(&self.production.plan("--placement -o json", &[]));
        let each = |list: &str| plan[list].as_array().unwrap().iter();
        // Only a write can show what a neighbour does with it, and only a new Pod can get its defaults.
        let is_held = |object: &Value, change: &Value| {
            change["what"] == "default"
                || object["name"] == LEGACY
                || object["resource"] == "services" && change.to_string().contains(FORBIDDEN)
        };
        let objects =
            each("objects").filter(|it| it["changes"].as_array().unwrap().iter().any(|change| !is_held(it, change)));
        let placements = each("placements").filter(|it| it["pages"] != it["currentPages"]);
        objects.chain(placements).map(Value::to_string).collect()
    }
}

fn may_write(AuditEvent { verb, resource, subresource, namespace, name, .. }: &AuditEvent) -> bool {
    let is_status = subresource == "status" && verb != "delete";
    match &**resource {
        "events" | "selfsubjectaccessreviews" => true,
        _ if namespace == ELSEWHERE => false,
        "deployments" | "pods" | "services" | "nodes" => verb == "patch" && subresource.is_empty(),
        "poddisruptionbudgets" if name.starts_with("user-") => false,
        "poddisruptionbudgets" | "placementdecisions" | "trimtabreports" => true,
        "leases" | "secrets" | "configmaps" => namespace == OWN_NAMESPACE,
        "mutatingwebhookconfigurations" => name == "trimtab",
        _ => is_status,
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(members)) => members.iter().all(|(name, member)| contains(&whole[name], member)),
        (Value::Array(all), Value::Array(items)) => {
            all.len() == items.len() && all.iter().zip(items).all(|(a, b)| contains(a, b))
        }
        _ => whole == part,
    }
}

/// Compares memory in the last quarter of the run with the second quarter.
/// The first quarter is left out, because caches and code are still loading then.
pub fn growth(resident_mib: &[f64]) -> Vec<String> {
    let mean = |quarter: usize| {
        let samples = &resident_mib[quarter * resident_mib.len() / 4..(quarter + 1) * resident_mib.len() / 4];
        samples.iter().sum::<f64>() / samples.len() as f64
    };
    let (early, late) = (mean(1), mean(3));
    let is_flat = late <= early + 5.0;
    Vec::from_iter((!is_flat).then(|| format!("memory grew from {early:.1} to {late:.1} MiB")))
}
