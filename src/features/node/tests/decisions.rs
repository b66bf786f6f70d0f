//! Tests NodePolicy's taints, facts, seals and staggered delays.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use crate::{
    features::node::{facts::facts_variable, positions::Positions, source::NodeKeys},
    k8s::{Digest, Object, Snapshot, patch},
    keys::{Holds, Input, KeySource, Phase, tests::fixture::Outcome},
    ledger::Ledger,
    policy::{Category, Related, State, api::RECORD},
    policy_set::PolicySet,
    testing::{NOW, check, decide_keys, edited, object, policies, with},
};

const DELAY: &str = "node-agent.gardener.cloud/reconciliation-delay";

fn policy_set(spec: Value) -> PolicySet {
    let policy_set = PolicySet::new(1, policies("NodePolicy", [("p", spec)]), Ledger::default(), &[].into());
    PolicySet { cluster_uid: Some("secret".into()), ..policy_set }
}

fn node(name: &str, taints: Value) -> Value {
    json!({"kind": "Node", "metadata": {"name": name}, "spec": {"taints": taints}})
}

fn facts(facts: Value) -> Related {
    Related::Known(
        Object::from_manifest("nodefacts.trimtab.dev", &json!({"metadata": {}, "spec": {"facts": facts}})).into(),
    )
}

fn decide(policy_set: &PolicySet, manifest: &Value, facts: Related, positions: &Positions, phase: Phase) -> Outcome {
    let object = object(manifest);
    let mut input = Input::gather(&object, policy_set, NOW, |_| None);
    input.target.variables.extend(facts_variable(&facts));
    input.values = positions.delays(&input, phase);
    let (decision, mut manifest) = (decide_keys(&input, policy_set, phase), manifest.clone());
    json_patch::patch(&mut manifest, &patch::operations(&object, &decision.edits)).unwrap();
    Outcome { manifest, decision }
}

fn repair(policy_set: &PolicySet, manifest: &Value, facts: Related) -> Outcome {
    decide(policy_set, manifest, facts, &Positions::default(), Phase::Repair { holds: &Holds::new() })
}

fn taints(outcome: &Outcome) -> Vec<String> {
    let taints = outcome.manifest["spec"]["taints"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    taints.map(|it| format!("{}={}:{}", text(&it["key"]), text(&it["value"]), text(&it["effect"]))).collect()
}

fn templated() -> PolicySet {
    policy_set(
        json!({"taints": [{"key": "edge", "value": "{{ facts.rack }}", "effect": "{{ facts.effect }}"}], "labels": {"a": "b"}}),
    )
}

#[test]
fn our_taint_follows_its_facts_and_theirs_stay_exactly_as_they_are() {
    let theirs = json!({"key": "edge", "effect": "PreferNoSchedule", "timeAdded": "2030-01-01T00:00:00Z", "later": 1});
    let (policy_set, mut manifest) = (templated(), node("a", json!([theirs])));
    for (known, ours) in [
        (facts(json!({"rack": "r 1", "effect": "NoSchedule"})), Some("edge=r_1:NoSchedule")),
        (facts(json!({"rack": "", "effect": " NoExecute\n"})), Some("edge=:NoExecute")),
        (facts(json!({"rack": "r2", "effect": "Sometimes"})), Some("edge=:NoExecute")),
        (facts(json!({"effect": "NoSchedule"})), Some("edge=:NoExecute")),
        (Related::Absent, Some("edge=:NoExecute")),
        (Related::Unknown, Some("edge=:NoExecute")),
        (facts(json!({"effect": ""})), None),
    ] {
        let outcome = repair(&policy_set, &manifest, known.clone());
        assert_eq!(outcome.manifest["spec"]["taints"][0], theirs);
        assert_eq!(taints(&outcome)[1..], Vec::from_iter(ours), "{known:?}");
        assert!(repair(&policy_set, &outcome.manifest, known).is_quiet());
        manifest = outcome.manifest;
    }
}

#[test]
fn a_bad_effect_is_named_once_and_costs_no_other_key() {
    let outcome = repair(&templated(), &node("a", json!([])), facts(json!({"rack": "r", "effect": "Sometimes"})));
    assert_eq!((outcome.label("a"), outcome.decision.warnings.len()), (Some("b"), 1));
    assert!(outcome.messages(Category::Unresolved).contains("\"Sometimes\" is none of"));
}

#[test]
fn one_key_has_two_effects_and_a_node_without_facts_is_not_one_with_unknown_facts() {
    let until_facts = "{% if not facts %}NoExecute{% endif %}";
    let policy_set =
        policy_set(json!({"taints": [{"key": "k", "effect": "NoSchedule"}, {"key": "k", "effect": until_facts}]}));
    let bare = node("a", json!(null));
    assert_eq!(taints(&repair(&policy_set, &bare, Related::Unknown)), ["k=:NoSchedule"]);
    let waiting = repair(&policy_set, &bare, Related::Absent);
    assert_eq!(taints(&waiting), ["k=:NoExecute", "k=:NoSchedule"]);
    assert_eq!(taints(&repair(&policy_set, &waiting.manifest, facts(json!({"a": 1})))), ["k=:NoSchedule"]);
}

#[test]
fn a_template_does_not_see_our_own_taint() {
    let policy_set =
        policy_set(json!({"taints": [{"key": "k", "effect": "{% if not object.spec.taints %}NoSchedule{% endif %}"}]}));
    let tainted = repair(&policy_set, &node("a", json!([])), Related::Absent);
    assert_eq!(taints(&tainted), ["k=:NoSchedule"]);
    assert!(repair(&policy_set, &tainted.manifest, Related::Absent).is_quiet());
}

#[test]
fn a_record_that_is_forged_or_copied_from_another_node_removes_nothing() {
    let (policy_set, unwanted) = (templated(), || facts(json!({"effect": ""})));
    let genuine = repair(&policy_set, &node("a", json!([])), facts(json!({"rack": "gpu", "effect": "NoSchedule"})));
    assert!(taints(&repair(&policy_set, &genuine.manifest, unwanted())).is_empty());

    let claim =
        json!({"v": 1, "owners": {"NodePolicy/p": {"taints": {"edge:NoSchedule": Digest::of("gpu").to_string()}}}});
    for record in [claim.to_string(), genuine.annotation(RECORD).unwrap().into()] {
        let other = node("b", genuine.manifest["spec"]["taints"].clone());
        let forged = with(other, json!({"metadata": {"annotations": {RECORD: record}}}));
        assert_eq!(taints(&repair(&policy_set, &forged, unwanted())), ["edge=gpu:NoSchedule"]);
    }
}

#[test]
fn an_invalid_policy_names_the_field() {
    for (spec, field) in [
        (json!({"taints": [{"key": "a b", "effect": ""}]}), "spec.taints[0].key"),
        (json!({"taints": [{"key": "a", "effect": "{{ namespace }}"}]}), "spec.taints[0].effect"),
        (json!({"evictionPause": "0s"}), "spec.evictionPause"),
        (json!({"stagger": {"minDelay": "-1s"}}), "spec.stagger.minDelay"),
        (json!({"stagger": {"minDelay": "6m"}}), "spec.stagger.maxDelay"),
        (json!({"stagger": {"annotation": RECORD}}), "spec.stagger.annotation"),
        (json!({"stagger": {}, "annotations": {DELAY: "1s"}}), "spec.stagger.annotation"),
    ] {
        let state = policy_set(spec).policies.metas().next().unwrap().state.clone();
        assert!(matches!(&state, State::Invalid(invalid) if invalid.field == field), "{state:?}");
    }
}

/// Nodes leave, and join in batches. Admission sees the same positions for a whole batch, so it gives out one slot
/// several times.
#[test]
fn stable_delays_end_apart_and_a_settled_node_is_never_rewritten() {
    let policy_set = policy_set(json!({"stagger": {}}));
    check(40, vec((vec(0..12u8, 0..4), vec(0..12u8, 0..3), any::<bool>()), 1..8), |rounds, reach| {
        let (mut nodes, mut positions) =
            (BTreeMap::<String, Value>::new(), Positions::of(&policy_set.policies, [].into_iter()));
        let observe = |positions: &mut Positions, name: &str, manifest: Option<&Value>| {
            let object = manifest.map(object);
            positions.update(
                &name.into(),
                object.as_ref().map(|object| Input::gather(object, &policy_set, NOW, |_| None)).as_ref(),
            )
        };
        for (round, (joining, leaving, is_admitted)) in rounds.into_iter().enumerate() {
            for name in leaving.iter().map(u8::to_string) {
                nodes.remove(&name);
                prop_assert!(observe(&mut positions, &name, None).is_empty());
            }
            let settled = nodes.clone();
            let joining =
                BTreeSet::from_iter(joining.iter().map(u8::to_string).filter(|name| !settled.contains_key(name)));
            for name in &joining {
                let (bare, at_creation) = (node(name, json!([])), Phase::Admission { stored: None, by_kubelet: true });
                let stored = if is_admitted {
                    decide(&policy_set, &bare, Related::Absent, &positions, at_creation).manifest
                } else {
                    bare
                };
                let created = format!("2030-01-01T00:00:0{round}Z");
                nodes.insert(name.clone(), with(stored, json!({"metadata": {"creationTimestamp": created}})));
            }
            reach.note("a collision", is_admitted && joining.len() > 1);
            let mut queue =
                Vec::from_iter(joining.iter().rev().flat_map(|name| observe(&mut positions, name, nodes.get(name))));
            while let Some(name) = queue.pop() {
                let outcome = decide(
                    &policy_set,
                    &nodes[&*name],
                    Related::Absent,
                    &positions,
                    Phase::Repair { holds: &Holds::new() },
                );
                queue.extend(observe(&mut positions, &name, Some(&outcome.manifest)));
                nodes.insert(name.to_string(), outcome.manifest);
            }

            prop_assert!(settled.iter().all(|(name, before)| nodes[name] == *before));
            let delays =
                BTreeSet::from_iter(nodes.values().filter_map(|node| node["metadata"]["annotations"][DELAY].as_str()));
            prop_assert_eq!(delays.len(), nodes.len());
            let objects = Vec::from_iter(nodes.values().map(object));
            let afresh = Positions::of(
                &policy_set.policies,
                objects.iter().map(|node| Input::gather(node, &policy_set, NOW, |_| None)),
            );
            let delays = |positions: &Positions, node| {
                positions
                    .delays(&Input::gather(node, &policy_set, NOW, |_| None), Phase::Repair { holds: &Holds::new() })
            };
            prop_assert!(objects.iter().all(|node| delays(&afresh, node) == delays(&positions, node)));
        }
        Ok(())
    });
}

#[test]
fn a_node_that_moves_while_another_node_policy_changes_is_requeued_and_other_kinds_cost_nothing() {
    let even = || ("NodePolicy", "p", json!({"stagger": {"spacing": "Even"}}));
    let (old, mut objects, source) = (policy_set(even().2), Snapshot::default(), NodeKeys::default());
    objects.insert(object(&node("b", json!([]))));
    source.resync(&old, &objects, NOW);
    let requeued = |kind, objects: &Snapshot| {
        let policies = edited(&old.policies, [even(), (kind, "other", json!({}))]);
        let new = PolicySet::new(2, policies, old.ledger.clone(), &[].into());
        Vec::from_iter(source.map_policies(&new.changes_since(&old), objects, NOW).iter().map(|id| id.name.to_string()))
    };
    assert_eq!(requeued("NodePolicy", &objects), [""; 0]);

    // The cache has the new Node, and its event has not arrived.
    objects.insert(object(&node("a", json!([]))));
    assert_eq!(requeued("BudgetPolicy", &objects), [""; 0]);
    assert_eq!(requeued("NodePolicy", &objects), ["a", "b"]);
}
