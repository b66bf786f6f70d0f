//! Tests the defaults and warnings that admission gives to budgets that users write.

use super::*;

const DEFAULTS: &str = "{maxUnavailable: 2, unhealthyPodEvictionPolicy: AlwaysAllow}";

fn for_web(limits: Value) -> Value {
    selecting(json!({"app": "web"}), limits)
}

impl Cluster {
    fn warnings_on(&self, object: &str, body: Value) -> Vec<String> {
        let printed = self.kubectl("apply --server-side -f -", &manifest(object, body));
        printed.lines().filter_map(|line| line.strip_prefix("Warning: trimtab: ")).map(Into::into).collect()
    }
}

#[test]
fn what_a_budget_leaves_out_is_filled_in_with_a_warning_each() {
    let (cluster, _) = Cluster::protecting_web(DEFAULTS);

    let warnings = cluster.warnings_on(THEIRS, for_web(json!({})));

    assert_eq!(
        warnings,
        [
            r#"BudgetPolicy/b set spec.unhealthyPodEvictionPolicy to "AlwaysAllow""#,
            "BudgetPolicy/b set spec.maxUnavailable to 2"
        ]
    );
    cluster.await_budgets(&["theirs"]);
    assert_eq!(cluster.evictable("app=web"), 2);
}

#[test]
fn the_default_makes_way_for_min_available_even_after_its_policy_is_gone() {
    let (cluster, _) = Cluster::protecting_web(DEFAULTS);
    cluster.apply(THEIRS, for_web(json!({})));
    cluster.create("PodDisruptionBudget/edited", selecting(json!({"app": "api"}), json!({})));

    let applied = cluster.apply(THEIRS, for_web(json!({"minAvailable": 2})));
    assert_eq!((&applied["spec"]["maxUnavailable"], &applied["metadata"]["annotations"]), (&NULL, &NULL));
    cluster.await_budgets(&["edited", "theirs"]);
    assert_eq!(cluster.evictable("app=web"), 1);

    // The marker policy is deleted together with the real one.
    // Once the marker has left the ledger, Trimtab has had time to forget the real policy too.
    cluster.policy("BudgetPolicy/marker", "{priority: -1}");
    cluster.delete("BudgetPolicy");
    eventually(|| cluster.ledger()["BudgetPolicy/marker"].take(), NULL);
    cluster.settle();
    let edited = cluster.patch("PodDisruptionBudget/edited", json!({"spec": {"minAvailable": 1}}));
    assert_eq!(edited["spec"]["maxUnavailable"], NULL);
    eventually(|| cluster.ledger(), json!({}));
}

#[test]
fn the_values_come_from_the_policy_that_wins_the_workload_or_else_the_namespace() {
    let (cluster, _) = Cluster::protecting_web(DEFAULTS);
    cluster.patch(WEB, labelled(json!({"tier": "gold"})));
    cluster.policy(
        "BudgetPolicy/gold",
        "{priority: 1, maxUnavailable: 10%, match: {selector: {matchLabels: {tier: gold}}}}",
    );

    assert_eq!(cluster.create(THEIRS, for_web(json!({})))["spec"]["maxUnavailable"], "10%");
    assert_eq!(
        cluster.create("PodDisruptionBudget/early", selecting(json!({"app": "api"}), json!({})))["spec"]["maxUnavailable"],
        2
    );
}

#[test]
fn a_controllers_budget_is_left_as_it_is_and_so_is_any_when_defaults_are_off() {
    let (cluster, _) = Cluster::protecting_web(DEFAULTS);
    let operator = cluster.create("ConfigMap/operator", json!({}));
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": uid(&operator), "controller": true});
    let bare = for_web(json!({}));

    let owned = cluster
        .create("PodDisruptionBudget/owned", with(bare.clone(), json!({"metadata": {"ownerReferences": [owner]}})));
    cluster.policy(POLICY, "{defaultUserBudgets: false}");

    assert_eq!([&owned["spec"], &cluster.create(THEIRS, bare.clone())["spec"]], [&bare["spec"]; 2]);
}

#[test]
fn a_budget_that_would_block_overlap_or_select_nothing_gets_a_warning() {
    let (cluster, _) = Cluster::protecting_web("{}");

    assert_eq!(cluster.warnings_on(THEIRS, for_web(json!({"minAvailable": 2}))), [""; 0]);
    assert_eq!(
        cluster.warnings_on(THEIRS, for_web(json!({"minAvailable": "75%"}))),
        ["this budget allows no eviction, so it would block every drain"]
    );
    cluster.await_budgets(&["theirs"]);
    assert_eq!(cluster.evictable("app=web"), 0);

    let second = cluster.warnings_on("PodDisruptionBudget/second", for_web(json!({"maxUnavailable": 1})));
    assert_mentions(second.concat(), &["overlaps budget \"theirs\""]);
    let typo =
        cluster.warnings_on("PodDisruptionBudget/typo", selecting(json!({"app": "wbe"}), json!({"maxUnavailable": 1})));
    assert_eq!(typo, ["this budget selects no workload in its namespace"]);
}

#[test]
fn an_edit_of_our_budget_and_a_limit_that_jobs_cannot_have_are_warned_of() {
    let (cluster, _) = Cluster::protecting_web("{}");
    assert_mentions(
        cluster.kubectl(r#"patch pdb web-trimtab -p {"spec":{"maxUnavailable":2}}"#, &NULL),
        &["undoes edits"],
    );
    assert!(!cluster.kubectl("label pdb web-trimtab a=b", &NULL).contains("Warning"));

    let template = with(pod(json!({"app": "web"})), json!({"spec": {"restartPolicy": "Never"}}));
    cluster.create("Job/migrate", json!({"spec": {"template": template}}));
    let warnings = |limits: &Value| cluster.warnings_on(THEIRS, for_web(limits.clone())).concat();
    until(|| warnings(&json!({"maxUnavailable": 1})), |warnings| warnings.contains("selects a Job's pods"));
    assert!(!warnings(&json!({"minAvailable": 1})).contains("Job"));
}
