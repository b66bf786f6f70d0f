//! Tests what Default and Enforce do to a key, and the ownership record that both rely on.

use serde_json::{Value, json};

use super::fixture::{Cluster, annotated, config_map, declared, labelled};
use crate::{
    k8s::{Digest, Key, patch},
    keys::phase::Phase,
    policy::{IGNORE, api::RECORD},
    testing::{object, with},
};

const MODES: [&str; 2] = ["Default", "Enforce"];

fn team(mode: &str, value: &str) -> Value {
    json!({"mode": mode, "labels": {"team": value}})
}

/// Returns a cluster whose policy wants `team: a`, and an object that got the label from that policy.
fn owned(mode: &str) -> (Cluster, Value) {
    let cluster = Cluster::of(team(mode, "a"));
    let manifest = cluster.admit(&config_map(json!({"app": "web"}))).manifest;
    (cluster, manifest)
}

#[test]
fn a_key_that_is_absent_or_removed_later_is_set() {
    for (cluster, ours) in MODES.map(owned) {
        assert_eq!(ours["metadata"]["labels"], json!({"app": "web", "team": "a"}));
        assert_eq!(cluster.repair(&labelled(ours.clone(), json!({"team": null}))).manifest, ours);
    }
}

#[test]
fn our_key_follows_the_policys_value() {
    for mode in MODES {
        let (cluster, ours) = owned(mode);
        assert_eq!(cluster.then(&[("p", team(mode, "b"))]).admit(&ours).label("team"), Some("b"));
    }
}

#[test]
fn under_default_a_key_given_another_value_is_theirs_from_then_on() {
    let (cluster, ours) = owned("Default");
    let theirs = cluster.repair(&labelled(ours, json!({"team": "mine"})));
    assert_eq!((theirs.label("team"), theirs.has_record()), (Some("mine"), false));
    let changed_back = cluster.repair(&labelled(theirs.manifest, json!({"team": "a"})));
    assert_eq!(cluster.then(&[]).repair(&changed_back.manifest).label("team"), Some("a"));
}

#[test]
fn under_enforce_another_value_is_overwritten_and_the_key_then_outlives_the_policy() {
    let (cluster, ours) = owned("Enforce");
    let overwritten = cluster.admit(&labelled(ours, json!({"team": "mine"})));
    assert_eq!(overwritten.label("team"), Some("a"));
    let withdrawn = cluster.then(&[]).repair(&overwritten.manifest);
    assert_eq!((withdrawn.label("team"), withdrawn.has_record()), (Some("a"), false));
}

#[test]
fn our_key_is_removed_once_it_is_not_wanted_but_not_at_admission() {
    for mode in MODES {
        let (cluster, ours) = owned(mode);
        let unmatched = with(team(mode, "a"), json!({"match": {"selector": {"matchLabels": {"app": "db"}}}}));
        let specs = [Some(unmatched), Some(json!({"mode": mode})), Some(team(mode, "{{ '' }}")), None];
        for spec in specs {
            let cluster = cluster.then(&Vec::from_iter(spec.map(|spec| ("p", spec))));
            assert!(cluster.admit(&ours).is_quiet());
            let repaired = cluster.repair(&ours);
            assert_eq!((repaired.label("team"), repaired.has_record()), (None, false));
        }
    }
}

#[test]
fn a_key_that_had_the_wanted_value_is_ours_only_under_adopt() {
    for (adopt, left) in [(false, Some("a")), (true, None)] {
        let cluster = Cluster::of(json!({"labels": {"team": "a"}, "adopt": adopt}));
        let seen = cluster.repair(&declared(config_map(json!({"team": "a"})), "team"));
        assert_eq!(cluster.then(&[]).repair(&seen.manifest).label("team"), left);
    }
}

#[test]
fn a_key_that_another_field_manager_comes_to_declare_is_theirs() {
    for (cluster, ours) in MODES.map(owned) {
        assert_eq!(cluster.then(&[]).repair(&declared(ours, "team")).label("team"), Some("a"));
    }
}

#[test]
fn a_write_that_drops_the_record_does_not_make_our_keys_the_users() {
    let (cluster, ours) = owned("Default");
    let phase = Phase::Admission { stored: Some(&object(&ours)), by_kubelet: false };
    assert_eq!(cluster.decide(&annotated(ours.clone(), json!({RECORD: null})), phase).manifest, ours);
}

#[test]
fn a_forged_record_cannot_remove_a_key_that_no_policy_has_named() {
    let owned = json!({"labels": {"quarantined": Digest::of("yes").to_string()}});
    let record = json!({"v": 1, "owners": {"MetadataPolicy/p": owned}}).to_string();
    let forged = annotated(config_map(json!({"quarantined": "yes"})), json!({RECORD: record}));
    let cluster = Cluster::of(team("Enforce", "a"));
    for cluster in [cluster.then(&[]), cluster] {
        assert_eq!(cluster.repair(&forged).label("quarantined"), Some("yes"));
    }
}

#[test]
fn a_later_releases_record_is_not_rewritten() {
    let newer = annotated(config_map(Value::Null), json!({RECORD: r#"{"v":2}"#}));
    let repaired = Cluster::of(team("Default", "a")).repair(&newer);
    assert_eq!((repaired.label("team"), repaired.annotation(RECORD)), (Some("a"), Some(r#"{"v":2}"#)));
}

#[test]
fn only_enforce_overrules_the_ignore_annotation() {
    let ignored = annotated(config_map(Value::Null), json!({IGNORE: "true"}));
    assert!(Cluster::of(team("Default", "a")).repair(&ignored).is_quiet());
    assert_eq!(Cluster::of(team("Enforce", "a")).repair(&ignored).label("team"), Some("a"));
}

#[test]
fn a_patch_escapes_slashes_and_tildes() {
    let mut manifest = config_map(Value::Null);
    let operations = patch::operations(&object(&manifest), &[(Key::annotation("a/~1"), Some("b".into()))].into());
    json_patch::patch(&mut manifest, &operations).unwrap();
    assert_eq!(manifest["metadata"]["annotations"], json!({"a/~1": "b"}));
}

#[test]
fn a_replaced_value_comes_back_when_a_default_policy_wins_the_key() {
    let default = json!({"labels": {"team": "blue"}, "deletionPolicy": "Restore"});
    let enforcing = Cluster::of(with(default.clone(), json!({"mode": "Enforce"})));
    let stored = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}});
    let replaced = enforcing.repair(&with(config_map(json!({"team": "before"})), stored));
    assert_eq!(replaced.label("team"), Some("blue"));

    for successor in ["p", "q"] {
        let cluster = enforcing.then(&[(successor, default.clone())]);
        let restored = cluster.repair(&replaced.manifest);
        assert_eq!((restored.label("team"), restored.has_record()), (Some("before"), false), "{successor}");
        assert!(cluster.repair(&restored.manifest).is_quiet());
    }
}

#[test]
fn a_write_over_an_enforced_key_whose_change_is_pending_keeps_the_stored_value() {
    let enforcing = |team: &str| json!({"mode": "Enforce", "labels": {"team": team}});
    let before = Cluster::of(enforcing("b"));
    let stored = before.admit(&config_map(json!({"team": "a"}))).manifest;
    let cluster = before.then(&[("p", enforcing("c"))]);

    for (written, admitted) in [("a", "b"), ("c", "c")] {
        let phase = Phase::Admission { stored: Some(&object(&stored)), by_kubelet: false };
        let outcome = cluster.decide(&labelled(stored.clone(), json!({"team": written})), phase);
        assert_eq!(outcome.label("team"), Some(admitted));
    }
}

#[test]
fn a_restored_key_that_a_team_then_applies_is_not_withdrawn() {
    let cluster = Cluster::of(json!({"labels": {"team": "blue"}}));
    let fields = json!({"f:metadata": {"f:labels": {"f:team": {}}, "f:annotations": {format!("f:{RECORD}"): {}}}});
    let managed = json!([{"manager": "velero", "operation": "Apply", "fieldsV1": fields}]);
    let restored =
        with(cluster.admit(&config_map(json!({}))).manifest, json!({"metadata": {"managedFields": managed}}));
    assert_eq!(cluster.then(&[]).repair(&restored).label("team"), None);

    let applied = config_map(json!({"team": "blue"})).to_string();
    let applied = annotated(restored, json!({"kubectl.kubernetes.io/last-applied-configuration": applied}));
    assert_eq!(cluster.then(&[]).repair(&applied).label("team"), Some("blue"));
}
