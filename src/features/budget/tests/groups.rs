//! Tests of `groupBy`.

use serde_json::{Value, json};

use super::{
    manifests::{annotated, budget, name, pod, workload},
    model::Model,
};
use crate::{
    k8s::Selector,
    policy::Category,
    testing::{object, with},
};

const ZONES: [&str; 3] = ["a", "b", "c"];

fn labels(zone: &str) -> Value {
    json!({"app": "db", "zone": zone, "statefulset.kubernetes.io/pod-name": zone})
}

fn db(zone: &str) -> Value {
    workload("StatefulSet", zone, json!({"app": "db", "zone": zone}))
}

fn quorum() -> Vec<Value> {
    ZONES.into_iter().flat_map(|zone| [db(zone), pod(zone, labels(zone), Some(&db(zone)))]).collect()
}

fn by_app() -> Value {
    json!({"groupBy": ["app"]})
}

/// Lists the budgets that select each zone's Pod.
fn budgets_by_zone(model: &Model) -> [String; 3] {
    ZONES.map(|zone| {
        let pod = object(&pod(zone, labels(zone), None));
        let selector = |budget: &Value| serde_json::from_value::<Selector>(budget["spec"]["selector"].clone()).unwrap();
        let selecting = model.budgets().into_iter().filter(|budget| selector(budget).matches(pod.labels()));
        Vec::from_iter(selecting.map(|budget| name(budget).trim_end_matches("-trimtab"))).join("+")
    })
}

#[test]
fn in_whatever_order_events_arrive_budgets_merge_without_a_gap_and_split_again() {
    for seed in 0..40 {
        let mut model = Model::new(seed);
        model.set_policies(&[("default", json!({}))]);
        quorum().into_iter().for_each(|manifest| model.put(manifest));
        model.settle();
        model.set_policies(&[("default", by_app())]);
        while model.turn() {
            assert!(budgets_by_zone(&model).iter().all(|budgets| !budgets.is_empty()), "seed {seed}");
        }
        assert_eq!(budgets_by_zone(&model), ["a"; 3]);
        model.set_policies(&[("default", json!({}))]);
        model.settle();
        assert_eq!(budgets_by_zone(&model), ZONES);
    }
}

#[test]
fn a_new_group_ends_with_one_budget_and_keeps_one_when_its_owner_goes() {
    for seed in 0..40 {
        let mut model = Model::new(seed);
        model.set_policies(&[("default", by_app())]);
        quorum().into_iter().for_each(|manifest| model.put(manifest));
        model.settle();
        let [owner, others @ ..] = budgets_by_zone(&model);
        assert!(model.budgets().len() == 1 && others.iter().all(|other| *other == owner), "seed {seed}");
        model.remove(|manifest| name(manifest) == owner);
        model.settle();
        assert_eq!((model.budgets().len(), model.still_wanted()), (1, vec![]), "seed {seed}");
    }
}

#[test]
fn single_replicas_count_together_once_all_have_been_ready() {
    let single =
        |zone, ready: u32| with(db(zone), json!({"spec": {"replicas": 1}, "status": {"readyReplicas": ready}}));
    let mut model = Model::settled(by_app(), &[single("a", 1), single("b", 1), single("c", 0)]);
    assert!(model.budgets().is_empty());
    model.remove(|manifest| name(manifest) == "c");
    model.settle();
    assert_eq!(budgets_by_zone(&model), ["a"; 3]);
}

#[test]
fn a_workload_stays_out_if_it_opts_out_has_a_users_budget_or_goes_to_another_policy() {
    let mut model = Model::settled(by_app(), &quorum());
    model.put(annotated(db("c"), "trimtab.dev/ignore", "true"));
    model.settle();
    assert_eq!(budgets_by_zone(&model), ["a", "a", ""]);

    model.put(db("c"));
    model.put(budget("theirs", json!({"selector": {"matchLabels": {"zone": "a"}}})));
    model.settle();
    assert_eq!(budgets_by_zone(&model), ["theirs", "b", "b"]);

    model.remove(|manifest| name(manifest) == "theirs");
    model.put(with(db("c"), json!({"metadata": {"labels": {"own": "yes"}}})));
    let own = json!({"priority": 1, "match": {"selector": {"matchLabels": {"own": "yes"}}}});
    model.set_policies(&[("default", with(by_app(), json!({"suspend": true}))), ("own", own.clone())]);
    model.settle();
    assert_eq!(budgets_by_zone(&model), ["", "b", "c"]);
    model.set_policies(&[("default", by_app()), ("own", own)]);
    model.settle();
    assert_eq!(budgets_by_zone(&model), ["b", "b", "c"]);
}

#[test]
fn a_shared_budget_goes_on_selecting_the_group_after_its_policy_is_suspended_or_deleted_with_keep() {
    let kept = with(by_app(), json!({"deletionPolicy": "Keep"}));
    let mut model = Model::settled(kept.clone(), &quorum());
    for policies in [&[("default", with(kept, json!({"suspend": true})))][..], &[]] {
        model.set_policies(policies);
        model.restart();
        assert_eq!(budgets_by_zone(&model), ["a"; 3]);
    }
}

#[test]
fn an_override_in_a_group_and_a_label_that_the_pods_lack_are_reported() {
    let unresolved = |spec, manifests: &[Value]| {
        let findings = Model::settled(spec, manifests).decide(&object(&manifests[0]).id).findings;
        findings.into_iter().find(|it| it.category == Category::Unresolved).unwrap().message
    };
    let greedy = annotated(db("a"), "trimtab.dev/max-unavailable", "3");
    assert!(unresolved(by_app(), &[greedy, db("b")]).contains("the workload shares its budget"));
    let labelled = with(db("a"), json!({"metadata": {"labels": {"quorum": "x"}}}));
    assert!(
        unresolved(json!({"groupBy": ["quorum"]}), &[labelled]).contains("its Pod template lacks the label quorum")
    );
}

#[test]
fn a_degraded_group_keeps_a_budget_when_its_owner_goes_after_a_restart() {
    let mut model = Model::settled(by_app(), &quorum());
    model.put(with(db("c"), json!({"status": {"readyReplicas": 1}})));
    model.settle();
    model.restart();
    model.remove(|manifest| name(manifest) == "a");
    model.settle();
    assert_eq!(model.budgets().len(), 1);
}
