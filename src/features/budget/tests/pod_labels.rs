//! Tests of the label that `selectPodsBy: ParentResourceHash` puts on Pods.

use serde_json::{Value, json};

use super::manifests::{budget, pod, replica_set, workload};
use crate::{
    features::budget::pod_label::PodLabel,
    k8s::{Key, Snapshot},
    keys::{Holds, Input, KeySource, Phase},
    ledger::Ledger,
    policy_set::PolicySet,
    testing::{NOW, decide_keys, object, policies},
};

/// Returns the parent hash that admission gives to a new Pod of `skipper-ingress` under these policies.
fn hash_under(specs: &[(&str, Value)], is_deployment_known: bool) -> Option<String> {
    let deployment = workload("Deployment", "skipper-ingress", json!({"app": "skipper"}));
    let set = replica_set("skipper-ingress-1", Some(&deployment));
    let around = Vec::from_iter([object(&set)].into_iter().chain(is_deployment_known.then(|| object(&deployment))));
    let policy_set = PolicySet::new(1, policies("BudgetPolicy", specs.to_vec()), Ledger::default(), &[].into());
    let pod = object(&pod("", json!({"app": "skipper"}), Some(&set)));
    let input = Input::gather(&pod, &policy_set, NOW, |id| around.iter().find(|other| other.id == *id).cloned());
    let mut decision = decide_keys(&input, &policy_set, Phase::Admission { stored: None, by_kubelet: false });
    decision.edits.remove(&Key::label("parent-resource-hash"))?
}

fn by_hash() -> (&'static str, Value) {
    ("b", json!({"selectPodsBy": "ParentResourceHash"}))
}

#[test]
fn a_pod_gets_the_same_hash_as_from_pdb_controller() {
    assert_eq!(hash_under(&[by_hash()], true).as_deref(), Some("71556441059f2d033fb06b1e73df03598c7ecaa6"));
}

#[test]
fn a_pod_gets_no_hash_if_its_workload_is_unknown_or_goes_to_another_policy() {
    assert_eq!(hash_under(&[by_hash()], false), None);
    assert_eq!(hash_under(&[("a", json!({})), by_hash()], true), None);
}

#[test]
fn the_hash_stays_while_a_budget_selects_the_pod_by_it_though_its_workload_is_unknown() {
    let set = replica_set("web-1", None);
    let pod = object(&pod("web-1-a", json!({"parent-resource-hash": "abc"}), Some(&set)));
    let policy_set = PolicySet::new(1, policies("BudgetPolicy", []), Ledger::default(), &[].into());
    let is_relied_on = |hash: &str| {
        let mut objects = Snapshot::default();
        objects.insert(object(&budget("web", json!({"selector": {"matchLabels": {"parent-resource-hash": hash}}}))));
        let mut input = Input::gather(&pod, &policy_set, NOW, |_| None);
        PodLabel.prepare(&mut input, &policy_set, &objects, Phase::Repair { holds: &Holds::default() });
        !input.relied_on.is_empty()
    };
    assert!(is_relied_on("abc"));
    assert!(!is_relied_on("of-another-workload"));
}
