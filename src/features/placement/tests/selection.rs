//! Tests of filtering by sets, predicates and taints, and of the conditions that report the result.

use jiff::SignedDuration;

use super::world::*;
use crate::features::placement::{HubMode, write::Write};

const SATISFIED: &str = "True AllDecisionsScheduled All cluster decisions scheduled";

pub fn tainted(taints: &str) -> Value {
    json!({"spec": {"taints": yaml(taints)}})
}

#[test]
fn each_reason_for_selecting_nothing_is_told_apart() {
    let mut world = World::empty(HubMode::WithOcm);
    assert_eq!(world.place("{}"), "");
    assert_eq!(
        world.satisfied(),
        "False NoManagedClusterSetBindings No valid ManagedClusterSetBindings found in placement namespace"
    );
    let group = yaml("{decisionGroupIndex: 0, decisionGroupName: '', decisions: [p-decision-1], clusterCount: 0}");
    assert_eq!(world.get(PLACEMENT)["status"]["decisionGroups"], json!([group]));
    assert_eq!(world.get("PlacementDecision/ns/p-decision-1")["status"], Value::Null);

    world.place("{clusterSets: [z, a]}");
    world.bind("s", []);
    assert_eq!(
        world.satisfied(),
        "False NoIntersection None of ManagedClusterSets [z,a] is bound to placement namespace"
    );
    world.bind("z", []);
    world.bind("a", []);
    assert_eq!(
        world.satisfied(),
        "False AllManagedClusterSetsEmpty All ManagedClusterSets [a,z] have no member ManagedCluster"
    );

    world.place("{predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {a: b}}}}]}");
    world.bind("a", [1]);
    let unmatched = "False NoManagedClusterMatched No ManagedCluster matches any of the cluster predicate";
    assert_eq!(world.satisfied(), unmatched);
    world.place("{numberOfClusters: 0}");
    assert_eq!(world.satisfied(), unmatched);
}

#[test]
fn the_number_of_clusters_is_met_as_far_as_the_fleet_allows() {
    let mut world = World::of(5);
    assert_eq!(world.place("{numberOfClusters: 10}"), "c1 c2 c3 c4 c5");
    assert_eq!(world.satisfied(), "False NotAllDecisionsScheduled 5 cluster decisions unscheduled");
    world.bind("t", 6..=8);
    assert_eq!(world.count(), 8);
    world.cluster(1, json!({"metadata": {"deletionTimestamp": NOW}}));
    assert_eq!(world.count(), 7);
    assert_eq!(world.place("{numberOfClusters: 10, clusterSets: [t]}"), "c6 c7 c8");

    assert_eq!(world.place("{numberOfClusters: 4}"), "c2 c6 c7 c8");
    assert_eq!(world.satisfied(), SATISFIED);
    world.place("{numberOfClusters: 10}");
    world.bind("s", 9..=13);
    assert_eq!((world.count(), world.satisfied()), (10, SATISFIED.into()));
}

#[test]
fn a_set_and_its_binding_are_both_needed() {
    let mut world = World::of(5);
    world.place("{}");
    for object in ["ManagedClusterSet/s", "ManagedClusterSetBinding/ns/s"] {
        world.delete(object);
        assert_eq!((world.count(), world.pages().len()), (0, 1));
        world.bind("s", []);
        assert_eq!(world.count(), 5);
    }
}

#[test]
fn a_sets_selector_matches_nothing_if_absent_and_is_not_guessed_at_if_invalid() {
    let mut world = World::of(2);
    let select = |world: &mut World, labels: &str| {
        let selector = json!({"selectorType": "LabelSelector", "labelSelector": yaml(labels)});
        world.patch("ManagedClusterSet/s", json!({"spec": {"clusterSelector": selector}}));
    };
    world.cluster(3, labelled(json!({"vendor": "openShift"})));
    select(&mut world, "null");
    assert_eq!(world.place("{}"), "");
    select(&mut world, "{}");
    assert_eq!(world.selected(), "c1 c2 c3");
    select(&mut world, "{matchLabels: {vendor: openShift}}");
    assert_eq!(world.selected(), "c3");

    select(&mut world, "{matchExpressions: [{key: a, operator: Like}]}");
    assert!(
        matches!(&world.settle()[..], [Write::Warnings(_, notices)] if notices[0].note.contains("\"Like\" is not a valid"))
    );
    assert_eq!(world.selected(), "c3");

    // The invalid set does not affect a Placement that does not use it.
    world.bind("t", [4]);
    assert_eq!(world.place("{clusterSets: [t]}"), "c4");
    world.delete("ManagedCluster/c4");
    assert_eq!(world.selected(), "");
}

#[test]
fn predicates_are_alternatives_and_the_selectors_of_one_must_all_match() {
    let mut world = World::of(5);
    for (number, cloud) in (1..).zip(["Azure", "Azure", "Amazon", "Amazon", "Amazon"]) {
        let claims =
            json!([{"name": "zone", "value": "shadowed"}, {"name": "zone", "value": format!("z{}", number % 2)}]);
        world.cluster(number, with(labelled(json!({"cloud": cloud})), json!({"status": {"clusterClaims": claims}})));
    }
    let (amazon, azure) =
        ("labelSelector: {matchLabels: {cloud: Amazon}}", "labelSelector: {matchLabels: {cloud: Azure}}");
    let odd = "claimSelector: {matchExpressions: [{key: zone, operator: In, values: [z1]}]}";
    let absent = "labelSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [a]}]}";
    for (predicates, selected) in [
        (vec![amazon], "c3 c4 c5"),
        (vec![azure], "c1 c2"),
        (vec![odd], "c1 c3 c5"),
        (vec![&format!("{amazon}, {odd}")], "c3 c5"),
        (vec![azure, odd], "c1 c2 c3 c5"),
        (vec![absent], "c1 c2 c3 c4 c5"),
    ] {
        let predicates = Vec::from_iter(predicates.iter().map(|it| format!("{{requiredClusterSelector: {{{it}}}}}")));
        assert_eq!(world.place(&format!("predicates: [{}]", predicates.join(", "))), selected);
    }
}

#[test]
fn every_taint_must_be_tolerated_unless_its_effect_spares_the_cluster() {
    let mut world = World::of(3);
    for (number, (key, value)) in (1..).zip([("key1", "value1"), ("key2", "value2"), ("key2", "value3")]) {
        world.cluster(number, tainted(&format!("[{{key: {key}, value: {value}, effect: NoSelect}}]")));
    }
    assert_eq!(world.place("tolerations: [{key: key1, operator: Exists}, {key: key2, value: value2}]"), "c1 c2");
    assert_eq!(world.place("tolerations: [{operator: Exists}]"), "c1 c2 c3");
    assert_eq!(world.place("tolerations: [{key: key1, operator: Near, value: value1}]"), "");

    world.bind("s", [4]);
    for (number, effect) in (1..).zip(["NoSelect", "NoSelectIfNew", "PreferNoSelect"]) {
        world.cluster(number, tainted(&format!("[{{key: k{number}, effect: {effect}}}]")));
    }
    assert_eq!(world.place("tolerations: [{key: k1, effect: NoSelectIfNew}, {key: k2, effect: NoSelect}]"), "c3 c4");
    world.cluster(4, tainted("[{key: k4, effect: NoSelectIfNew}]"));
    assert_eq!(world.selected(), "c3 c4");
}

#[test]
fn a_timed_toleration_counts_from_when_the_taint_was_added() {
    let mut world = World::of(3);
    let seconds = SignedDuration::from_secs;
    world.cluster(1, tainted(&format!("[{{key: k, effect: NoSelect, timeAdded: '{}'}}]", NOW - seconds(4))));
    world.cluster(2, tainted("[{key: k, effect: NoSelect}]"));
    assert_eq!(world.place("tolerations: [{key: k, tolerationSeconds: 1}, {key: k, tolerationSeconds: 10}]"), "c1 c3");
    assert_eq!(world.scheduler.expires(&id(PLACEMENT)), Some(NOW + seconds(6)));
    world.now = NOW + seconds(5);
    assert_eq!(world.selected(), "c1 c3");
    world.now = NOW + seconds(6);
    assert_eq!(world.selected(), "c3");
    assert_eq!(world.scheduler.expires(&id(PLACEMENT)), None);
    for (seconds, selected) in [(i64::MAX, "c1 c3"), (i64::MIN, "c3")] {
        assert_eq!(world.place(&format!("tolerations: [{{key: k, tolerationSeconds: {seconds}}}]")), selected);
    }
}

#[test]
fn a_mistake_selects_nothing_when_new_and_keeps_the_last_good_decisions_when_live() {
    let selector = |it: &str| format!("predicates: [{{requiredClusterSelector: {{{it}}}}}]");
    let coordinate = |it: &str| format!("prioritizerPolicy: {{configurations: [{it}]}}");
    let groups = |it: &str| format!("decisionStrategy: {{groupStrategy: {{{it}}}}}");
    let valueless = "labelSelector: {matchExpressions: [{key: a, operator: In}]}";
    for (spec, message) in [
        (selector(valueless), "Predicate:In and NotIn need values"),
        (
            selector("claimSelector: {matchExpressions: [{key: a, operator: In, values: ['a://b']}]}"),
            "Predicate:\"a://b\" is not a valid label value",
        ),
        (selector("celSelector: {celExpressions: [xxxx.expression]}"), "Predicate:compilation failed: undeclared"),
        ("tolerations: [{value: v}]".into(), "TaintToleration:If the key is empty, operator must be Exists."),
        (
            "tolerations: [{key: k, operator: Exists, value: v}]".into(),
            "TaintToleration:If the operator is Exists, the value should be empty.",
        ),
        ("prioritizerPolicy: {mode: Best}".into(), ":incorrect prioritizer policy mode: Best"),
        (coordinate("{weight: 1}"), ":scoreCoordinate field is required"),
        (coordinate("{scoreCoordinate: {builtIn: Spread}}"), ":incorrect builtin prioritizer: Spread"),
        (coordinate("{scoreCoordinate: {type: AddOn}}"), ":addOn should not be empty"),
        (groups("clustersPerDecisionGroup: '5'"), ":5 invalid type: string is not a percentage"),
        (
            groups(&format!("decisionGroups: [{{groupName: aa, groupClusterSelector: {{{valueless}}}}}]")),
            ":In and NotIn",
        ),
        ("numberOfClusters: -1".into(), ":numberOfClusters must not be negative"),
        ("numberOfClusters: many".into(), ":cannot read the spec"),
    ] {
        let mut world = World::of(3);
        assert_eq!((world.place(&spec), world.pages().len()), (String::new(), 1));
        assert!(
            world.misconfigured().starts_with(&format!("True Misconfigured {message}")),
            "{}",
            world.misconfigured()
        );
        assert!(world.satisfied().starts_with("False NoManagedClusterMatched"));

        world.place("{numberOfClusters: 2, decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: 1}}}");
        assert_eq!(world.misconfigured(), "False Succeedconfigured Placement configurations check pass");
        let groups = world.get(PLACEMENT)["status"]["decisionGroups"].take();
        world.submit(yaml(&spec));
        assert!(matches!(world.settle()[..], [Write::Status(..)]), "{spec}");
        world.restart();
        assert!(world.settle().is_empty(), "{spec}");
        assert_eq!(world.get(PLACEMENT)["status"]["decisionGroups"], groups);
        assert!(world.satisfied().starts_with("False NotAllDecisionsScheduled"));
    }
}

#[test]
fn a_name_that_fits_no_label_is_misconfigured() {
    let (mut world, placement) = (World::of(1), format!("Placement/ns/{}", "p".repeat(64)));
    world.patch(&placement, json!({"spec": {}}));
    assert!(matches!(world.settle()[..], [Write::Status(..)]));
    assert!(world.condition(&placement, "PlacementMisconfigured").contains("at most 63 characters"));
}

#[test]
fn fields_without_effect_are_named_once_but_not_the_defaults_of_ocms_crd() {
    let mut world = World::of(1);
    world.place("{}");
    world.submit(yaml("{sortBy: ClusterName, scoreRateLimit: 1m, spreadPolicy: {}, predicates: null}"));
    assert!(matches!(world.settle()[..], [Write::Status(..)]));
    world.submit(yaml("{sortBy: Score, scoreRateLimit: 5m}"));
    let writes = world.settle();
    assert!(
        matches!(&writes[..], [Write::Status(..), Write::Warnings(_, it)] if it[0].note.ends_with(": sortBy, scoreRateLimit"))
    );
}

#[test]
fn an_explanation_names_what_each_filter_dropped() {
    let mut world = World::of(4);
    world.place("{numberOfClusters: 1}");
    world.cluster(5, json!({}));
    world.cluster(1, labelled(json!({"old": "yes"})));
    world.cluster(2, tainted("[{key: k, effect: NoSelect}]"));
    world.foreign_page("a", "c3");
    let selector = "{labelSelector: {matchExpressions: [{key: old, operator: DoesNotExist}]}}";

    let explanation =
        world.explain(yaml(&format!("{{numberOfClusters: 1, predicates: [{{requiredClusterSelector: {selector}}}]}}")));

    let expected = "
        namespace: ns
        name: p
        reason: AllDecisionsScheduled
        message: All cluster decisions scheduled
        warnings: []
        filters:
          - {name: ClusterSets, dropped: [c5], causes: {is not in the set s: [c5]}}
          - {name: Predicate, dropped: [c1], causes: {'does not match the label selector !old': [c1]}}
          - {name: TaintToleration, dropped: [c2], causes: {has the untolerated taint k: [c2]}}
          - {name: Spread, dropped: [], causes: {}}
        prioritizers:
          - {name: Balance, weight: 1, scores: {c3: -100, c4: 100}}
          - {name: Steady, weight: 1, scores: {c3: 0, c4: 0}}
        totals: {c3: -100, c4: 100}
        selected: [c4]
        current: [c1]
        currentPages: [{name: p-decision-1, groupIndex: 0, groupName: '', clusters: [c1]}]
        pages: [{name: p-decision-1, groupIndex: 0, groupName: '', clusters: [c4]}]";
    assert_eq!(json!(explanation), yaml(expected));
}
