//! Tests startup taints, and the causes that are given for a Node that has no value.

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use crate::{
    features::{self, node::facts::NODE_FACTS},
    k8s::{Object, Snapshot, patch},
    keys::{Holds, tests::fixture::Outcome},
    ledger::Ledger,
    policy::Category,
    policy_set::PolicySet,
    testing::{NOW, check, object, policies, with, yaml},
};

const GATE: &str = "{% if facts.files.zone | default('') is not search('[A-Za-z0-9]') %}NoSchedule{% endif %}";

fn gate(adopt: bool, bootstrap_only: bool) -> Value {
    let taint = json!({"key": "example.com/gate", "effect": GATE, "bootstrapOnly": bootstrap_only});
    json!({"adopt": adopt, "allowDisruption": true, "labels": {"zone": "{{ facts.files.zone }}"}, "taints": [taint]})
}

fn node(effects: &[&str]) -> Value {
    let taints = Vec::from_iter(effects.iter().map(|effect| json!({"key": "example.com/gate", "effect": effect})));
    json!({"kind": "Node", "metadata": {"name": "a", "uid": "now"}, "spec": {"taints": taints}})
}

fn zone(zone: &str) -> Option<Value> {
    Some(json!({"spec": {"facts": {"files": {"zone": zone}}}}))
}

fn repair(specs: &[Value], manifest: &Value, facts: Option<Value>) -> Outcome {
    let policies = policies("NodePolicy", ["p", "q"].into_iter().zip(specs.iter().cloned()));
    let policy_set = PolicySet::new(1, policies, Ledger::default(), &[].into());
    let policy_set = PolicySet { cluster_uid: Some("secret".into()), ..policy_set };
    let (node, mut objects) = (object(manifest), Snapshot::default());
    objects.insert(node.clone());
    if let Some(facts) = facts {
        objects.insert(Object::from_manifest(NODE_FACTS, &with(facts, json!({"metadata": {"name": "a"}}))).into());
    }
    let (_, decision) =
        features::all(None).key_sources().decide_repair(&node, &policy_set, &objects, &Holds::new(), NOW);
    let mut manifest = manifest.clone();
    json_patch::patch(&mut manifest, &patch::operations(&node, &decision.edits)).unwrap();
    Outcome { manifest, decision }
}

fn effects(manifest: &Value) -> Vec<&str> {
    manifest["spec"]["taints"].as_array().into_iter().flatten().filter_map(|taint| taint["effect"].as_str()).collect()
}

fn unresolved(outcome: &Outcome) -> Vec<&str> {
    outcome.decision.findings.iter().filter(|it| it.category == Category::Unresolved).map(|it| &*it.message).collect()
}

#[test]
fn only_adopt_removes_a_named_taint_that_trimtab_never_wanted() {
    let registered = node(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    let left = |specs: &[Value]| effects(&repair(specs, &registered, zone("a")).manifest).join(" ");
    assert_eq!(left(&[gate(true, false)]), "PreferNoSchedule NoExecute");

    let printed = json!({"taints": [{"key": "example.com/gate", "effect": "{{ 'NoSchedule' if not facts else '' }}"}]});
    assert_eq!(left(&[with(gate(true, false), printed)]), "PreferNoSchedule NoExecute");

    let wanting = yaml("{priority: -1, taints: [{key: example.com/gate, effect: NoSchedule}]}");
    let unresolved = json!({"taints": [{"key": "example.com/gate", "effect": "{{ facts.effect }}"}]});
    for specs in [
        vec![gate(false, false)],
        vec![gate(true, false), wanting],
        vec![with(gate(true, false), unresolved)],
        vec![with(gate(true, false), json!({"dryRun": true}))],
        vec![with(gate(true, false), json!({"suspend": true}))],
        vec![with(gate(true, false), yaml("match: {selector: {matchLabels: {other: pool}}}"))],
    ] {
        assert_eq!(left(&specs), "NoSchedule PreferNoSchedule NoExecute", "{specs:?}");
    }
}

#[test]
fn a_bootstrap_only_taint_holds_until_there_is_a_zone_and_never_returns() {
    check(200, (any::<bool>(), vec(0..4, 1..8)), |(registers_with_taint, steps), reach| {
        let specs = [gate(true, true)];
        let (mut manifest, mut facts) = (node(if registers_with_taint { &["NoSchedule"] } else { &[] }), None);
        let mut is_released = false;
        for (index, step) in steps.into_iter().enumerate() {
            match step {
                0 => facts = None,
                1 => facts = zone(""),
                2 => (facts, is_released) = (zone("a"), true),
                _ if index > 0 => (manifest["spec"]["taints"], is_released) = (json!([]), true),
                _ => {}
            }
            manifest = repair(&specs, &manifest, facts.clone()).manifest;
            reach.note("a released Node has no zone", is_released && facts != zone("a"));
            prop_assert_eq!(effects(&manifest).is_empty(), is_released, "{}", manifest);
            prop_assert!(repair(&specs, &manifest, facts.clone()).decision.edits.is_empty());
        }
        Ok(())
    });
}

#[test]
fn without_bootstrap_only_the_taint_returns() {
    let released = repair(&[gate(true, false)], &node(&["NoSchedule"]), zone("a")).manifest;
    assert_eq!(effects(&repair(&[gate(true, false)], &released, None).manifest), ["NoSchedule"]);
}

#[test]
fn each_reason_for_a_missing_zone_has_its_own_cause() {
    let failing = "{spec: {}, status: {sources: {files.zone: {healthy: false, message: no such file}}}}";
    let earlier = yaml("metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: a, uid: before}]}");
    for (facts, cause) in [
        (None, "undefined: facts.files.zone, as the Node has no NodeFacts"),
        (Some(yaml("spec: {}")), "as the NodeFacts are empty"),
        (Some(yaml(failing)), "as the source files.zone is failing: no such file"),
        (Some(yaml("spec: {facts: {files: {zoen: a}, lldp: {}}}")), "as the NodeFacts have only files.zoen"),
        (Some(yaml("spec: {facts: {inventory: {zone: a}}}")), "as the NodeFacts have only inventory"),
        (zone("???"), "no letter or digit that a label may hold"),
        (zone(""), "label zone: facts.files.zone is empty"),
        (zone("a").map(|it| with(it, earlier)), "as the NodeFacts belong to an earlier Node of this name"),
    ] {
        let outcome = repair(&[gate(true, true)], &node(&[]), facts);
        assert!(matches!(unresolved(&outcome)[..], [only] if only.ends_with(cause)), "{:?}", unresolved(&outcome));
        assert_eq!((outcome.label("zone"), effects(&outcome.manifest)), (None, vec!["NoSchedule"]));
    }
}

#[test]
fn an_empty_fact_is_no_problem_for_a_template_that_expects_it() {
    let spec = json!({"labels": {"zone": "{% if facts.files.zone %}{{ facts.files.zone }}{% endif %}"}});
    assert_eq!(unresolved(&repair(&[spec], &node(&[]), zone(""))), [""; 0]);
}

#[test]
fn a_changed_label_is_noted_with_both_values() {
    let specs = [gate(true, true)];
    let first = repair(&specs, &node(&[]), zone("a"));
    let notes = |facts| repair(&specs, &first.manifest, facts).decision.relabellings;
    assert_eq!((first.decision.relabellings.len(), notes(zone("a")).len()), (0, 0));
    assert_eq!(notes(zone("b")), [r#"NodePolicy/p changed label zone from "a" to "b""#]);
    assert_eq!(notes(zone("")), [r#"NodePolicy/p removed label zone, which was "a""#]);
}
