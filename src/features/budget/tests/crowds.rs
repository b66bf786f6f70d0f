//! Tests of more than a hundred workloads that share a selector.

use serde_json::{Value, json};

use super::{
    manifests::{pod, workload},
    model::Model,
};
use crate::{
    features::budget::decide::NoBudget,
    k8s::Selector,
    testing::{object, with},
};

/// Returns Deployments that all select `app: shop`, and whose Pods have these further labels.
fn crowd(count: usize, labels: impl Fn(usize) -> Value) -> Vec<Value> {
    let template = |number| json!({"spec": {"template": {"metadata": {"labels": labels(number)}}}});
    (0..count).map(|it| with(workload("Deployment", &format!("w{it}"), json!({"app": "shop"})), template(it))).collect()
}

fn selector_of(model: &Model, workload: &str) -> String {
    let budget =
        model.budgets().into_iter().find(|it| it["metadata"]["name"] == format!("{workload}-trimtab")).unwrap();
    serde_json::from_value::<Selector>(budget["spec"]["selector"].clone()).unwrap().to_string()
}

#[test]
fn beside_more_than_a_hundred_others_a_budget_names_its_own_label_instead_of_theirs() {
    let workloads = crowd(102, |number| json!({"env": "live", "role": format!("r{number}")}));
    let mut model = Model::settled(json!({}), &workloads[..101]);
    assert!(selector_of(&model, "w7").starts_with("app=shop,pod-template-hash,role notin (r0,r1,r10,"));
    model.put(workloads[101].clone());
    model.settle();
    assert_eq!(selector_of(&model, "w7"), "app=shop,pod-template-hash,role=r7");
    assert_eq!((model.budgets().len(), model.still_wanted()), (102, vec![]));
}

#[test]
fn a_budget_on_hold_follows_a_rollout_that_changes_its_own_label() {
    let workloads = crowd(102, |number| json!({"role": format!("r{number}")}));
    let mut model = Model::settled(json!({}), &workloads);
    model.set_policies(&[("default", json!({"suspend": true}))]);
    model.put(with(workloads[7].clone(), json!({"spec": {"template": {"metadata": {"labels": {"role": "new"}}}}})));
    model.put(pod("new", json!({"app": "shop", "role": "new", "pod-template-hash": "1"}), Some(&workloads[7])));
    model.settle();
    assert_eq!(selector_of(&model, "w7"), "app=shop,pod-template-hash,role=new");
}

#[test]
fn a_workload_without_a_label_of_its_own_still_excludes_the_others() {
    let role = |number| if number == 0 { json!({}) } else { json!({"role": format!("r{number}")}) };
    let model = Model::settled(json!({}), &crowd(102, role));
    assert!(selector_of(&model, "w0").starts_with("app=shop,pod-template-hash,role notin (r1,r10,"));
}

#[test]
fn beside_more_than_a_hundred_others_with_the_same_labels_no_budget_is_added_and_none_is_lost() {
    let workloads = crowd(102, |_| json!({}));
    let mut model = Model::settled(json!({}), &workloads[..101]);
    model.put(workloads[101].clone());
    model.settle();
    assert!(matches!(model.decide(&object(&workloads[101]).id).no_budget, Some(NoBudget::Indistinguishable)));
    assert_eq!(model.budgets().len(), 101);
}
