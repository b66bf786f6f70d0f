//! Tests how the modes `Default` and `Enforce` treat a key in each situation.

use super::*;
use crate::fixture::*;

const MODES: [&str; 2] = ["Default", "Enforce"];

fn team_policy(cluster: &Cluster, mode: &str, team: &str) {
    cluster.policy(POLICY, &for_config_maps(&format!("mode: {mode}, labels: {{team: \"{team}\"}}")));
}

#[test]
fn a_key_that_is_absent_or_removed_later_is_set() {
    let cluster = Cluster::running();
    for mode in MODES {
        cluster.delete(NOTES);
        team_policy(&cluster, mode, "blue");

        assert_eq!(label(&cluster.create(NOTES, json!({})), "team"), "blue");
        assert_eq!(label(&cluster.patch(NOTES, labelled(json!({"team": null}))), "team"), "blue");

        assert_eq!(label(&cluster.patch_unseen(NOTES, labelled(json!({"team": null}))), "team"), NULL);
        cluster.await_label(NOTES, "team", "blue");
    }
}

#[test]
fn our_key_follows_its_template() {
    let cluster = Cluster::running();
    for mode in MODES {
        cluster.delete(NOTES);
        team_policy(&cluster, mode, "{{ object.data.team }}");
        cluster.create(NOTES, json!({"data": {"team": "blue"}}));

        assert_eq!(label(&cluster.patch(NOTES, json!({"data": {"team": "red"}})), "team"), "red");

        team_policy(&cluster, mode, "{{ object.data.team | upper }}");
        cluster.await_label(NOTES, "team", "RED");
    }
}

#[test]
fn under_default_a_key_that_someone_changes_is_theirs_from_then_on() {
    let cluster = Cluster::running();
    team_policy(&cluster, "Default", "blue");
    cluster.create(NOTES, json!({}));

    let changed = cluster.patch(NOTES, labelled(json!({"team": "red"})));
    assert_eq!((label(&changed, "team"), annotation(&changed, RECORD)), (json!("red"), NULL));

    // The key stays the user's even after the user sets it back to the policy's value.
    cluster.patch(NOTES, labelled(json!({"team": "blue"})));
    team_policy(&cluster, "Default", "green");
    cluster.settle();
    assert_eq!(label(&cluster.get(NOTES), "team"), "blue");
}

#[test]
fn under_enforce_another_value_is_overwritten() {
    let cluster = Cluster::running();
    team_policy(&cluster, "Enforce", "blue");

    assert_eq!(label(&cluster.create(NOTES, labelled(json!({"team": "red"}))), "team"), "blue");
    assert_eq!(label(&cluster.patch(NOTES, labelled(json!({"team": "red"}))), "team"), "blue");

    cluster.patch_unseen(NOTES, labelled(json!({"team": "red"})));
    cluster.await_label(NOTES, "team", "blue");
}

#[test]
fn our_key_is_removed_for_each_way_of_no_longer_wanting_it() {
    let cluster = Cluster::running();
    for mode in MODES {
        let spec = |more: &str| {
            let labels = format!("kept: a, empty: \"{{{{ object.data.word | default('') }}}}\", {more}");
            for_config_maps(&format!("mode: {mode}, deletionPolicy: Withdraw, labels: {{{labels}}}"))
        };
        cluster.delete(NOTES);
        cluster.policy(POLICY, &spec("dropped: a"));
        let created = cluster.create(NOTES, json!({"data": {"word": "a"}}));
        assert_eq!(created["metadata"]["labels"], json!({"kept": "a", "empty": "a", "dropped": "a"}));

        cluster.patch(NOTES, json!({"data": null}));
        cluster.await_label(NOTES, "empty", NULL);
        cluster.policy(POLICY, &spec(""));
        cluster.await_label(NOTES, "dropped", NULL);
        cluster.patch(NOTES, labelled(json!({"unmatched": "yes"})));
        cluster.await_label(NOTES, "kept", NULL);

        assert_eq!(label(&cluster.patch(NOTES, labelled(json!({"unmatched": null}))), "kept"), "a");
        cluster.delete(POLICY);
        assert_eq!(cluster.await_label(NOTES, "kept", NULL)["metadata"]["annotations"], NULL);
    }
}

#[test]
fn under_enforce_a_key_that_replaced_someones_value_is_not_removed() {
    let cluster = Cluster::running();
    cluster.create(NOTES, labelled(json!({"team": "red"})));
    cluster.policy(POLICY, &for_config_maps("mode: Enforce, labels: {team: blue, tier: gold}"));
    cluster.await_label(NOTES, "team", "blue");

    cluster.policy(POLICY, &for_config_maps("mode: Enforce"));

    let notes = cluster.await_label(NOTES, "tier", NULL);
    assert_eq!((label(&notes, "team"), annotation(&notes, RECORD)), (json!("blue"), NULL));
}

#[test]
fn a_key_that_already_had_the_value_is_ours_only_under_adopt() {
    let cluster = Cluster::running();
    cluster.create(NOTES, labelled(json!({"team": "blue", "tier": "gold"})));
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue}"));
    cluster.policy("MetadataPolicy/adopter", &for_config_maps("adopt: true, labels: {tier: gold}"));
    until(|| annotation(&cluster.get(NOTES), RECORD), Value::is_string);

    cluster.policy(POLICY, &for_config_maps(""));
    cluster.policy("MetadataPolicy/adopter", &for_config_maps("adopt: true"));

    assert_eq!(label(&cluster.await_label(NOTES, "tier", NULL), "team"), "blue");
}

#[test]
fn a_key_that_its_owner_comes_to_declare_is_theirs() {
    let cluster = Cluster::running();
    cluster.policy(POLICY, &for_config_maps("labels: {team: blue, tier: gold}"));
    cluster.apply(NOTES, json!({"data": {"a": "b"}}));

    cluster.apply(NOTES, labelled(json!({"team": "blue"})));
    cluster.policy(POLICY, &for_config_maps(""));

    assert_eq!(label(&cluster.await_label(NOTES, "tier", NULL), "team"), "blue");
}
