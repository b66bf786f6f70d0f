//! Tests the migration from pdb-controller. The tests make the writes that pdb-controller would make.

use jiff::{SignedDuration, Timestamp};

use super::*;

const IMPORTED: &str = "BudgetPolicy/pdb-controller";
const INHERITED: &str = "PodDisruptionBudget/web-pdb-controller";

fn import(flags: &[&str]) -> (Value, String) {
    let output = trimtab().args(["import", "pdb-controller"]).args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (yaml(str::from_utf8(&output.stdout).unwrap()), String::from_utf8(output.stderr).unwrap())
}

fn as_pdb_controller_writes_it() -> Value {
    with(
        selecting(json!({"app": "web"}), json!({"maxUnavailable": 1})),
        labelled(json!({"heritage": "pdb-controller", "team": "blue"})),
    )
}

impl Cluster {
    fn with_pdb_controllers_budget() -> (Self, Value) {
        let cluster = Self::running();
        let web = cluster.deploy(WEB, with(web(3), labelled(json!({"team": "blue"}))));
        let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid(&web)});
        let budget = cluster
            .create(INHERITED, with(as_pdb_controller_writes_it(), json!({"metadata": {"ownerReferences": [owner]}})));
        (cluster, budget)
    }

    fn apply_imported(&self, flags: &[&str]) {
        self.policy(IMPORTED, &import(flags).0["spec"].to_string());
    }
}

#[test]
fn each_flag_has_its_field_or_its_note() {
    let (plain, notes) = import(&[]);
    assert_eq!(notes, "");
    let expected = "{adopt: true, deletionPolicy: Keep, defaultUserBudgets: false, maxUnavailable: 1, nameSuffix: pdb-controller,
        selectPodsBy: Selector, match: {includeSystemNamespaces: true, resources: [deployments.apps, statefulsets.apps]}}";
    assert_eq!(with(plain["spec"].clone(), yaml(expected)), plain["spec"]);
    assert_eq!(plain["spec"]["nonReadyTTL"], NULL);

    let flags = "--max-unavailable 25% --pdb-name-suffix= --non-ready-ttl=1h30m --use-parent-resource-hash --enable-rollouts \
        --interval=1m --apiserver=http://127.0.0.1:8001 --debug";
    let (full, notes) = import(&Vec::from_iter(flags.split(' ')));
    let expected = "{maxUnavailable: 25%, nameSuffix: '', nonReadyTTL: 1h30m, selectPodsBy: ParentResourceHash,
        match: {resources: [deployments.apps, statefulsets.apps, rollouts.argoproj.io]}}";
    assert_eq!(full["spec"], with(plain["spec"].clone(), yaml(expected)));
    assert_mentions(notes, &["--interval is not needed", "--apiserver is not needed", "--debug is not needed"]);
    assert_eq!(import(&["--enable-rollouts", "--no-enable-rollouts", "--use-parent-resource-hash=false"]).0, plain);
    Cluster::stopped().kubectl("apply --dry-run=server -f -", &full);
}

#[test]
fn adoption_keeps_name_uid_and_labels_and_new_budgets_can_be_taken_back() {
    let (cluster, before) = Cluster::with_pdb_controllers_budget();
    cluster.deploy("Deployment/api", workload(2, json!({"app": "api"})));

    cluster.apply_imported(&["--max-unavailable=2"]);

    let adopted = cluster.await_label(INHERITED, "app.kubernetes.io/managed-by", "trimtab");
    assert_eq!(
        (uid(&adopted), label(&adopted, "team"), label(&adopted, "heritage")),
        (uid(&before), json!("blue"), json!("pdb-controller"))
    );
    cluster.await_label("PodDisruptionBudget/api-pdb-controller", "heritage", "pdb-controller");
    assert_eq!(cluster.evictable("app=web"), 2);

    cluster.delete(IMPORTED);
    cluster.settle();
    cluster.await_budgets(&["api-pdb-controller", "web-pdb-controller"]);
    assert_eq!(cluster.budget_writes("delete"), 0);
}

#[test]
fn without_adopt_its_budgets_are_someone_elses() {
    let (cluster, before) = Cluster::with_pdb_controllers_budget();

    cluster.policy(POLICY, "{maxUnavailable: 2}");
    cluster.settle();

    cluster.await_budgets(&["web-pdb-controller"]);
    assert_eq!(cluster.get(INHERITED)["spec"], before["spec"]);
}

#[test]
fn its_annotations_for_the_ttl_are_honoured() {
    let (cluster, _) = Cluster::with_pdb_controllers_budget();
    cluster.set_ready(&cluster.pods("app=web")[0], false);
    eventually(|| cluster.get(WEB)["status"]["readyReplicas"].take(), 2);
    let two_hours_ago = Timestamp::now() - SignedDuration::from_hours(2);
    cluster.patch(INHERITED, annotated(json!({"pdb-controller.zalando.org/non-ready-since": two_hours_ago})));

    cluster.apply_imported(&["--non-ready-ttl=3h"]);
    cluster.await_label(INHERITED, "app.kubernetes.io/managed-by", "trimtab");

    cluster.patch(WEB, annotated(json!({"pdb-controller.zalando.org/non-ready-ttl": "1h"})));
    cluster.await_budgets(&[]);
}

#[test]
fn an_adoption_that_keeps_being_reverted_stalls_the_policy() {
    let (cluster, _) = Cluster::with_pdb_controllers_budget();
    cluster.apply_imported(&[]);
    let theirs = as_pdb_controller_writes_it();
    let revert = json!([
        {"op": "add", "path": "/metadata/labels", "value": theirs["metadata"]["labels"]},
        {"op": "add", "path": "/metadata/annotations", "value": {}},
        {"op": "add", "path": "/spec", "value": theirs["spec"]},
    ]);

    for _ in 0..7 {
        cluster.await_label(INHERITED, "app.kubernetes.io/managed-by", "trimtab");
        cluster.call("PATCH", &format!("{INHERITED}?fieldManager=pdb-controller"), "json-patch+json", &revert).unwrap();
    }

    let stalled = until(|| condition(&cluster.get(IMPORTED), "Stalled"), |stalled| stalled["status"] == "True");
    assert_mentions(stalled, &["stop pdb-controller"]);
    assert_eq!(cluster.evictable("app=web"), 1);
}
