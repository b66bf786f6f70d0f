//! Tests of the budgets that Trimtab creates.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    manifests::{annotated, budget, legacy_budget, name, pod, replica_set, web, workload},
    model::Model,
};
use crate::{
    testing::{NOW, object, with},
    workloads::{Budget, PARENT_HASH_LABEL, parent_hash},
};

fn names(model: &Model) -> Vec<&str> {
    model.budgets().into_iter().map(name).collect()
}

fn ready(workload: Value, replicas: u32) -> Value {
    with(workload, json!({"status": {"readyReplicas": replicas}}))
}

#[test]
fn version_1_of_the_ownership_record_is_read_and_written_exactly_so() {
    let text = r#"{"v":1,"name":"web-trimtab","resource":"deployments.apps","workload":"web","policy":"default","labels":["team"]}"#;
    let labels = json!({"team": "a", "app.kubernetes.io/instance": "x", "kustomize.toolkit.fluxcd.io/name": "x"});
    let model = Model::settled(json!({}), &[with(web(), json!({"metadata": {"labels": labels}}))]);
    let metadata = &model.budgets()[0]["metadata"];
    assert_eq!(metadata["annotations"], json!({"trimtab.dev/budget": text}));
    assert_eq!(metadata["labels"], json!({"team": "a", "app.kubernetes.io/managed-by": "trimtab"}));

    let read = |name| Budget::read(object(&annotated(budget(name, json!({})), "trimtab.dev/budget", text)));
    assert_eq!(read("web-trimtab").workload(), Some(&object(&web()).id));
    assert_eq!(read("web-trimtab").policy().unwrap().as_str(), "BudgetPolicy/default");
    assert!(!read("a-copy").is_ours());
}

#[test]
fn a_name_that_is_taken_gets_a_deterministic_other() {
    let namesake = workload("StatefulSet", "web", json!({"app": "web"}));
    assert_eq!(names(&Model::settled(json!({}), &[namesake, web()])), ["web-statefulset-trimtab", "web-trimtab"]);
    assert_eq!(names(&Model::settled(json!({"nameSuffix": ""}), &[web()])), ["web"]);
    let taken = ["web-trimtab", "web-deployment-trimtab"].map(|name| budget(name, json!({})));
    let model = Model::settled(json!({}), &[&taken[..], &[web()]].concat());
    assert_eq!(names(&model)[1], "web-deployment-trimtab-bba14de0");
}

#[test]
fn a_budget_comes_once_the_workload_has_been_fully_ready_and_goes_at_one_replica() {
    let mut model = Model::settled(json!({}), &[ready(web(), 2)]);
    assert_eq!(model.budgets().len(), 0);
    for (state, budgets) in [(web(), 1), (ready(web(), 0), 1), (with(web(), json!({"spec": {"replicas": 1}})), 0)] {
        model.put(state);
        model.settle();
        assert_eq!(model.budgets().len(), budgets);
    }
}

#[test]
fn the_ttl_never_ends_early_and_runs_on_across_a_restart() {
    let after = |millis| NOW + SignedDuration::from_millis(millis);
    let mut model = Model::settled(json!({"nonReadyTTL": "1m30s"}), &[web()]);
    model.now = after(200);
    model.put(ready(web(), 2));
    model.settle();
    assert_eq!(model.decide(&object(&web()).id).expires, Some(after(91_000)));
    for (millis, budgets) in [(90_999, 1), (91_000, 0), (200_000, 0)] {
        model.now = after(millis);
        model.restart();
        assert_eq!(model.budgets().len(), budgets, "after {millis} ms");
    }
    model.put(web());
    model.settle();
    assert_eq!(model.budgets()[0]["metadata"]["annotations"]["trimtab.dev/non-ready-since"], Value::Null);
}

#[test]
fn a_ttl_override_counts_unless_it_is_no_duration() {
    for (text, seconds, refusals) in [
        ("1h", Some(3600), 0),
        ("0s", None, 0),
        ("soon", Some(60), 1),
        ("-1m", Some(60), 1),
        ("99999999999999999999999h", Some(60), 1),
    ] {
        for name in ["trimtab.dev/non-ready-ttl", "pdb-controller.zalando.org/non-ready-ttl"] {
            let model = Model::settled(json!({"nonReadyTTL": "1m"}), &[annotated(ready(web(), 2), name, text)]);
            let decision = model.decide(&object(&web()).id);
            assert_eq!(decision.expires, seconds.map(|seconds| NOW + SignedDuration::from_secs(seconds)), "{text}");
            assert_eq!(decision.refusals.len(), refusals, "{text}");
        }
    }
}

#[test]
fn a_max_unavailable_override_counts_unless_it_is_zero_or_forbidden() {
    for (allowed, text, limit, refusals) in [
        (true, "2", json!(2), 0),
        (true, "50%", json!("50%"), 0),
        (true, "0", json!(1), 1),
        (true, "0%", json!(1), 1),
        (true, "101%", json!(1), 1),
        (false, "2", json!(1), 0),
    ] {
        let workload = annotated(web(), "trimtab.dev/max-unavailable", text);
        let model = Model::settled(json!({"allowOverrides": allowed}), &[workload]);
        assert_eq!(model.budgets()[0]["spec"]["maxUnavailable"], limit, "{text}");
        assert_eq!(model.decide(&object(&web()).id).refusals.len(), refusals, "{text}");
    }
}

#[test]
fn pdb_controllers_budget_is_someone_elses_until_it_is_adopted_in_place() {
    for (adopt, manager) in [(false, Value::Null), (true, json!("trimtab"))] {
        let model = Model::settled(json!({"adopt": adopt}), &[web(), legacy_budget(&web())]);
        assert_eq!(names(&model), ["web-pdb-controller"]);
        let labels = &model.budgets()[0]["metadata"]["labels"];
        assert_eq!(
            (&labels["app.kubernetes.io/managed-by"], &labels["heritage"]),
            (&manager, &json!("pdb-controller"))
        );
    }
}

#[test]
fn a_budget_moves_to_the_parent_hash_only_once_every_pod_has_it() {
    let (set, hash) = (replica_set("web-1", Some(&web())), parent_hash(&object(&web())));
    let pod = |hash: Option<&str>| {
        pod("a", json!({"app": "web", "pod-template-hash": "1", PARENT_HASH_LABEL: hash}), Some(&set))
    };
    let mut model = Model::settled(json!({"selectPodsBy": "ParentResourceHash"}), &[web(), set.clone(), pod(None)]);
    assert_eq!(model.budgets()[0]["spec"]["selector"]["matchLabels"], json!({"app": "web"}));
    model.put(pod(Some(&hash)));
    model.settle();
    assert_eq!(model.budgets()[0]["spec"]["selector"], json!({"matchLabels": {PARENT_HASH_LABEL: hash}}));
}

#[test]
fn a_rollout_takes_its_selector_from_the_deployment_that_it_refers_to_once_that_is_there() {
    let spec = json!({"selector": null, "template": null, "workloadRef": {"kind": "Deployment", "name": "web"}});
    let rollout = with(workload("Rollout", "web", json!({})), json!({"spec": spec}));
    let mut model = Model::settled(json!({"match": {"resources": ["rollouts.argoproj.io"]}}), &[rollout]);
    assert_eq!(model.budgets().len(), 0);
    model.put(with(web(), json!({"spec": {"replicas": 0}})));
    model.settle();
    assert_eq!(model.budgets()[0]["spec"]["selector"]["matchLabels"], json!({"app": "web"}));
}

#[test]
fn a_deployment_whose_workload_ref_names_itself_gets_its_budget() {
    let reference = json!({"spec": {"workloadRef": {"kind": "Deployment", "name": "web"}}});
    let model = Model::settled(json!({}), &[with(web(), reference)]);
    assert_eq!(names(&model), ["web-trimtab"]);
}

#[test]
fn a_suspended_policy_still_leaves_no_pod_under_two_of_our_budgets() {
    let twin = Model::settled(json!({"nameSuffix": "twin"}), &[web()]).budgets()[0].clone();
    let mut model = Model::settled(json!({}), &[web()]);
    model.set_policies(&[("default", json!({"suspend": true}))]);
    model.put(twin);
    model.settle();
    assert_eq!(names(&model), ["web-trimtab"]);
}

#[test]
fn no_second_budget_is_made_while_a_finalizer_keeps_the_first() {
    let mut model = Model::settled(json!({}), &[web()]);
    model.put(with(model.budgets()[0].clone(), json!({"metadata": {"deletionTimestamp": NOW}})));
    model.settle();
    assert_eq!(names(&model), ["web-trimtab"]);
    model.remove(|manifest| name(manifest) == "web-trimtab");
    model.settle();
    assert_eq!(names(&model), ["web-trimtab"]);
}

#[test]
fn a_held_budget_yields_to_one_of_pdb_controllers_that_a_lower_policy_cannot_adopt() {
    let mut model = Model::settled(json!({}), &[web()]);
    model.set_policies(&[("default", json!({"suspend": true})), ("lower", json!({"adopt": true}))]);
    model.put(legacy_budget(&web()));
    model.settle();
    assert_eq!(names(&model), ["web-pdb-controller"]);
}

#[test]
fn a_sibling_yields_to_one_of_pdb_controllers_that_is_not_adopted_after_all() {
    let canary = workload("Deployment", "canary", json!({"app": "web", "track": "canary"}));
    for seed in 0..20 {
        let mut model = Model::new(seed);
        model.set_policies(&[("default", json!({"adopt": true}))]);
        [web(), canary.clone(), legacy_budget(&web())].into_iter().for_each(|manifest| model.put(manifest));
        (0..5).for_each(|_| _ = model.turn());
        model.put(annotated(web(), "trimtab.dev/ignore", "true"));
        model.settle();
        assert_eq!(model.still_wanted(), [""; 0], "in order {seed}");
    }
}

#[test]
fn a_jobs_pods_are_excluded_before_there_are_any() {
    let model = Model::settled(json!({}), &[web()]);
    let requirement = json!([{"key": "pod-template-hash", "operator": "Exists"}]);
    assert_eq!(model.budgets()[0]["spec"]["selector"]["matchExpressions"], requirement);
}
