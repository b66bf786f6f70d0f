//! Tests of the defaults and warnings for budgets that users write.

use serde_json::{Value, json};

use super::{
    manifests::{annotated, budget, web},
    model::Model,
};
use crate::{
    features::budget::decide::{admit_budget, defaulted_by},
    k8s::patch,
    testing::{controlled_by, object, with},
};

fn for_web(spec: Value) -> Value {
    budget("mine", with(json!({"selector": {"matchLabels": {"app": "web"}}}), spec))
}

/// Admits a budget, and returns it as it would be stored, with the warnings.
fn write(model: Option<&Model>, manifest: &Value, stored: Option<&Value>) -> (Value, Vec<String>) {
    let written = object(manifest);
    let admitted = admit_budget(&written, stored.map(object).as_deref(), model.map(Model::context).as_ref());
    let mut manifest = manifest.clone();
    json_patch::patch(
        &mut manifest,
        &[patch::operations(&written, &admitted.edits), admitted.operations.clone()].concat(),
    )
    .unwrap();
    (manifest, admitted.warnings())
}

#[test]
fn what_a_budget_leaves_out_is_filled_in_once_with_a_warning_each() {
    let workload = annotated(web(), "trimtab.dev/max-unavailable", "2");
    let model = Model::settled(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}), &[workload]);
    let (stored, warnings) = write(Some(&model), &for_web(json!({})), None);
    assert_eq!(
        stored["spec"],
        for_web(json!({"maxUnavailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}))["spec"]
    );
    assert_eq!(
        warnings,
        [
            r#"trimtab: BudgetPolicy/default set spec.unhealthyPodEvictionPolicy to "AlwaysAllow""#,
            "trimtab: BudgetPolicy/default set spec.maxUnavailable to 2",
        ]
    );
    assert_eq!(
        stored["metadata"]["annotations"]["trimtab.dev/defaulted"],
        r#"{"v":1,"policy":"default","maxUnavailable":2}"#
    );
    assert_eq!(write(Some(&model), &stored, Some(&stored)), (stored, Vec::new()));
}

#[test]
fn our_default_goes_when_the_user_sets_min_available_even_with_no_caches() {
    let (stored, _) = write(Some(&Model::settled(json!({}), &[web()])), &for_web(json!({})), None);
    let edited = with(stored.clone(), json!({"spec": {"minAvailable": 1}}));
    for edited in [with(edited.clone(), json!({"metadata": {"annotations": null}})), edited] {
        let (updated, _) = write(None, &edited, Some(&stored));
        assert_eq!(updated["spec"], for_web(json!({"minAvailable": 1}))["spec"]);
        assert_eq!(defaulted_by(&object(&updated)), None);
    }
}

#[test]
fn a_budget_with_no_spec_gets_its_namespaces_default() {
    let (stored, warnings) = write(Some(&Model::settled(json!({}), &[])), &budget("mine", Value::Null), None);
    assert_eq!(stored["spec"], json!({"maxUnavailable": 1}));
    assert_eq!(warnings[1], "trimtab: this budget selects no workload in its namespace");
}

#[test]
fn a_budget_that_would_block_every_drain_gets_a_warning() {
    let model = Model::settled(json!({}), &[web()]);
    for (limit, blocks) in [
        (json!({"maxUnavailable": 0}), true),
        (json!({"maxUnavailable": "0%"}), true),
        (json!({"maxUnavailable": "1%"}), false),
        (json!({"minAvailable": 3}), true),
        (json!({"minAvailable": 2}), false),
        (json!({"minAvailable": "67%"}), true),
        (json!({"minAvailable": "66%"}), false),
    ] {
        let expected =
            Vec::from_iter(blocks.then_some("trimtab: this budget allows no eviction, so it would block every drain"));
        assert_eq!(write(Some(&model), &for_web(limit.clone()), None).1, expected, "{limit}");
    }
}

#[test]
fn a_budget_that_overlaps_another_users_gets_a_warning() {
    let model = Model::settled(json!({}), &[web(), budget("all", json!({"selector": {}}))]);
    let (_, warnings) = write(Some(&model), &for_web(json!({"minAvailable": 1})), None);
    assert_eq!(
        warnings,
        [r#"trimtab: this budget overlaps budget "all", and a pod under two budgets cannot be evicted"#]
    );
}

#[test]
fn nothing_is_filled_in_for_a_controller_or_where_defaults_are_off() {
    let bare = for_web(json!({}));
    for (policy, manifest) in [
        (json!({}), with(bare.clone(), json!({"metadata": {"ownerReferences": controlled_by(&web())}}))),
        (json!({}), annotated(bare.clone(), "trimtab.dev/ignore", "true")),
        (json!({"defaultUserBudgets": false}), bare.clone()),
        (json!({"dryRun": true}), bare),
    ] {
        assert_eq!(write(Some(&Model::settled(policy, &[web()])), &manifest, None), (manifest, Vec::new()));
    }
}

#[test]
fn an_update_gets_back_what_it_drops_but_nothing_that_the_stored_budget_lacks() {
    let model = Model::settled(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}), &[web()]);
    let bare = for_web(json!({}));
    assert_eq!(write(Some(&model), &bare, Some(&bare)).0, bare);

    let (stored, _) = write(Some(&model), &bare, None);
    assert_eq!(write(Some(&model), &bare, Some(&stored)).0, stored);
}
