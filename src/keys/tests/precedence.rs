//! Tests what happens when several policies match one object.

use serde_json::{Value, json};

use super::fixture::{Cluster, config_map};
use crate::{
    policy::{Category, api::RECORD},
    testing::with,
};

fn team(value: &str, more: Value) -> Value {
    with(json!({"labels": {"team": value}}), more)
}

/// Returns a spec that sets `label` on the objects whose label `when` meets the operator.
fn setting(label: &str, when: &str, operator: &str) -> Value {
    json!({"labels": {label: "yes"}, "match": {"selector": {"matchExpressions": [{"key": when, "operator": operator}]}}})
}

#[test]
fn the_higher_priority_wins_a_key_and_then_the_name_that_sorts_first() {
    let high = || json!({"priority": 1});
    let cluster = Cluster::new(&[("a", team("a", json!({}))), ("c", team("c", high())), ("b", team("b", high()))]);
    let outcome = cluster.admit(&config_map(Value::Null));
    assert_eq!(outcome.label("team"), Some("b"));
    assert_eq!(outcome.messages(Category::Overridden), ["label team goes to MetadataPolicy/b"; 2].join("\n"));
}

#[test]
fn a_policy_that_replaces_another_inherits_its_keys_in_place() {
    let old = Cluster::new(&[("old", team("a", json!({})))]);
    let new = old.then(&[("new", team("a", json!({})))]);
    let inherited = new.repair(&old.admit(&config_map(Value::Null)).manifest);
    assert_eq!(inherited.messages(Category::Pending), "record label team");
    assert_eq!(new.then(&[]).repair(&inherited.manifest).label("team"), None);
}

#[test]
fn a_key_is_handed_over_while_its_new_value_is_unknown() {
    let old = Cluster::new(&[("old", team("a", json!({})))]);
    let kept = ("old", json!({"labels": {"other": "a"}}));
    let split = old.then(&[kept, ("new", team("{{ namespace.metadata.labels.team }}", json!({})))]);
    let inherited = split.repair(&old.admit(&config_map(Value::Null)).manifest);
    assert_eq!(inherited.label("team"), Some("a"));
    assert!(inherited.annotation(RECORD).unwrap().contains("MetadataPolicy/new"));
    assert!(split.repair(&inherited.manifest).is_quiet());
}

#[test]
fn a_key_stays_for_a_matching_policy_that_waits_for_approval() {
    let old = Cluster::new(&[("old", team("a", json!({})))]);
    let ours = old.admit(&config_map(Value::Null)).manifest;
    let waiting = team("b", json!({"maxChanges": 0}));
    let outcome = old.then_unapproved("new", waiting.clone()).repair(&ours);
    assert!(outcome.is_quiet());
    assert_eq!(outcome.messages(Category::Unresolved), "label team stays until MetadataPolicy/new is in force");

    let elsewhere = with(waiting, json!({"match": {"selector": {"matchLabels": {"app": "other"}}}}));
    assert_eq!(old.then_unapproved("new", elsewhere).repair(&ours).label("team"), None);
}

#[test]
fn a_dry_run_wins_nothing_and_counts_what_it_would_change() {
    let cluster = Cluster::new(&[("a", team("a", json!({"dryRun": true}))), ("b", team("b", json!({})))]);
    let ours = cluster.admit(&config_map(Value::Null));
    assert_eq!(ours.label("team"), Some("b"));
    let repaired = cluster.repair(&ours.manifest);
    assert!(repaired.is_quiet());
    assert_eq!(repaired.messages(Category::Pending), "update label team");
}

#[test]
fn a_suspended_or_invalid_policy_holds_its_keys_against_a_lower_one() {
    let cluster = Cluster::new(&[("a", team("a", json!({})))]);
    let ours = cluster.admit(&config_map(Value::Null)).manifest;
    for spec in [team("new", json!({"suspend": true})), team("{{", json!({}))] {
        assert!(cluster.then(&[("a", spec), ("b", team("b", json!({})))]).repair(&ours).is_quiet());
    }
}

#[test]
fn one_decision_follows_a_chain_of_policies_that_select_by_each_others_labels() {
    let first = json!({"labels": {"one": "yes"}});
    let cluster =
        Cluster::new(&[("a", setting("three", "two", "Exists")), ("b", setting("two", "one", "Exists")), ("c", first)]);
    assert_eq!(cluster.admit(&config_map(Value::Null)).label("three"), Some("yes"));
}

#[test]
fn a_policy_does_not_unmatch_itself_by_the_label_that_it_adds() {
    let cluster = Cluster::of(setting("team", "team", "DoesNotExist"));
    let ours = cluster.admit(&config_map(Value::Null));
    assert_eq!(ours.label("team"), Some("yes"));
    assert!(cluster.repair(&ours.manifest).is_quiet());
}

#[test]
fn policies_that_undo_each_other_change_nothing_and_say_so() {
    let cluster = Cluster::new(&[("a", setting("one", "two", "DoesNotExist")), ("b", setting("two", "one", "Exists"))]);
    let outcome = cluster.admit(&config_map(Value::Null));
    assert!(outcome.is_quiet());
    assert!(outcome.messages(Category::Unresolved).starts_with("label one: policies keep undoing each other"));
    assert_eq!(outcome.decision.warnings.len(), 1);
}

#[test]
fn policies_that_undo_each_other_harm_no_third() {
    let looping = [("a", setting("one", "two", "DoesNotExist")), ("b", setting("two", "one", "Exists"))];
    let cluster = Cluster::new(&[&looping[..], &[("c", team("c", json!({})))]].concat());
    let outcome = cluster.admit(&config_map(Value::Null));
    assert_eq!(outcome.manifest["metadata"]["labels"], json!({"team": "c"}));
    assert!(cluster.repair(&outcome.manifest).is_quiet());
}
