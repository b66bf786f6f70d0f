//! Tests of `spreadPolicy`.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*, sample::select};

use super::{scores::exact, selection::tainted, world::*};
use crate::testing::check;

const HARD: &str = "DoNotSchedule";
const SOFT: &str = "ScheduleAnyway";

/// Returns a spec that ranks by the add-on score, and spreads by these labels.
fn spread(count: usize, terms: &[(&str, &str, u32)]) -> Value {
    let terms = terms.iter().map(|(key, when, skew)| {
        json!({"topologyKey": key, "topologyKeyType": "Label", "whenUnsatisfiable": when, "maxSkew": skew})
    });
    with(exact(count, &[("AddOn", 1)]), json!({"spreadPolicy": {"spreadConstraints": Vec::from_iter(terms)}}))
}

fn in_zones(zones: &[&str]) -> World {
    let mut world = World::of(zones.len());
    (1..).zip(zones).for_each(|(number, zone)| drop(world.cluster(number, labelled(json!({"zone": zone})))));
    world
}

fn selected(mut world: World, spec: Value) -> String {
    world.submit(spec);
    world.selected()
}

fn in_two_regions() -> World {
    let mut world = in_zones(&["a", "a", "b", "c", "c"]);
    for (number, (region, score)) in (1..).zip([("east", 50), ("east", 50), ("east", 0), ("west", 0), ("west", 50)]) {
        world.cluster(number, labelled(json!({"region": region})));
        world.score(number, score, None);
    }
    world
}

#[test]
fn the_least_used_domain_comes_first_and_scores_decide_the_rest() {
    assert_eq!(selected(in_two_regions(), spread(2, &[])), "c1 c2");
    assert_eq!(selected(in_two_regions(), spread(2, &[("region", SOFT, 1)])), "c1 c5");
    assert_eq!(selected(in_two_regions(), spread(3, &[("region", SOFT, 1)])), "c1 c2 c5");
    assert_eq!(selected(in_two_regions(), spread(3, &[("region", SOFT, 1), ("zone", SOFT, 1)])), "c1 c3 c5");
    assert_eq!(selected(in_two_regions(), spread(4, &[("region", SOFT, 1), ("zone", SOFT, 1)])), "c1 c3 c4 c5");
}

#[test]
fn a_hard_constraint_leaves_a_vacancy_and_a_soft_one_fills_it() {
    let mut world = in_zones(&["a", "a", "a", "b"]);
    world.submit(spread(4, &[("zone", HARD, 1)]));
    assert_eq!(world.selected(), "c1 c2 c4");
    assert_eq!(
        world.satisfied(),
        "False NotAllDecisionsScheduled spreadPolicy allows only 3 clusters, because of the label zone"
    );
    assert_eq!(selected(in_zones(&["a", "a", "a", "b"]), spread(4, &[("zone", HARD, 2)])), "c1 c2 c3 c4");
    assert_eq!(selected(in_zones(&["a", "a", "a", "b"]), spread(4, &[("zone", SOFT, 1)])), "c1 c2 c3 c4");
}

#[test]
fn a_region_in_which_no_cluster_can_be_chosen_holds_nothing_back() {
    let mut world = in_two_regions();
    world.bind("s", [6]);
    world.cluster(6, labelled(json!({"region": "new"})));
    assert_eq!(selected(world, spread(4, &[("region", HARD, 1), ("zone", HARD, 1)])), "c1 c3 c4 c5");
}

#[test]
fn a_placement_that_wants_every_cluster_says_if_the_spread_rules_one_out() {
    let mut world = in_zones(&["a", "a", "a", "b"]);
    world.submit(with(spread(1, &[("zone", HARD, 1)]), json!({"numberOfClusters": null})));
    assert!(world.satisfied().starts_with("False NotAllDecisionsScheduled spreadPolicy allows only 3"));
}

#[test]
fn a_takeover_during_a_misconfiguration_spreads_anew_only_for_an_edit() {
    for (is_edited, expected) in [(false, "c1 c2"), (true, "c1 c3")] {
        let mut world = in_zones(&["a", "b", "c"]);
        let spec = spread(2, &[("zone", HARD, 1)]);
        world.submit(spec.clone());
        assert_eq!(world.selected(), "c1 c2");
        world.cluster(2, labelled(json!({"zone": "a"})));
        let overlap = |text| json!({"metadata": {"annotations": {"trimtab.dev/move-overlap": text}}});
        world.patch(PLACEMENT, overlap("soon"));
        if is_edited {
            world.submit(with(spec, json!({"clusterSets": ["s"]})));
        }
        assert!(world.misconfigured().starts_with("True"));
        world.restart();
        world.settle();
        world.patch(PLACEMENT, overlap("0s"));
        assert_eq!(world.selected(), expected);
    }
}

#[test]
fn claims_spread_as_labels_do() {
    let mut world = World::of(3);
    for (number, region) in (1..).zip(["ap", "ap", "eu"]) {
        world.cluster(number, json!({"status": {"clusterClaims": [{"name": "region", "value": region}]}}));
    }
    let term = "{topologyKey: region, topologyKeyType: Claim}";
    assert_eq!(
        world.place(&format!("{{numberOfClusters: 2, spreadPolicy: {{spreadConstraints: [{term}]}}}}")),
        "c1 c3"
    );
}

#[test]
fn a_misspelt_key_keeps_the_decisions_and_a_cluster_without_the_key_is_named() {
    let mut world = in_zones(&["a", "a", "b"]);
    world.bind("s", [4]);
    world.submit(spread(4, &[("zone", HARD, 1)]));
    assert_eq!(
        world.warnings(),
        ["MissingTopologyKey spreadPolicy spreads by the label zone, which these clusters lack: c4"]
    );
    assert_eq!(world.selected(), "c1 c2 c3");

    // Losing a label is no reason to lose an application.
    world.cluster(3, labelled(json!({"zone": null})));
    assert_eq!(world.selected(), "c1 c2 c3");

    world.submit(spread(4, &[("zoen", HARD, 1)]));
    assert!(world.misconfigured().ends_with("the label zoen, which none of the matching clusters has"));
    assert_eq!(world.selected(), "c1 c2 c3");
}

#[test]
fn a_selection_that_was_made_without_the_spread_stands_until_an_edit() {
    let mut world = in_zones(&["a", "a", "a", "b", "c"]);
    world.place("{numberOfClusters: 3}");
    world.submit(with(spread(3, &[("zone", HARD, 1)]), json!({"prioritizerPolicy": null})));
    // Neither OCM nor a release without the spread records the generation that it has decided.
    world.patch(PLACEMENT, json!({"status": null}));
    world.restart();
    assert_eq!(world.selected(), "c1 c2 c3");
    world.bind("s", [6]);
    world.cluster(6, labelled(json!({"zone": "d"})));
    world.restart();
    assert_eq!(world.selected(), "c1 c2 c3");

    world.patch(PLACEMENT, json!({"spec": {"clusterSets": ["s"]}}));
    assert_eq!(world.selected(), "c1 c4 c5");
}

#[test]
fn a_constraint_that_a_crd_has_pruned_is_left_out() {
    assert_eq!(World::of(2).place("{numberOfClusters: 1, spreadPolicy: {spreadConstraints: [{}]}}"), "c1");
}

#[test]
fn a_domain_that_comes_back_takes_only_vacancies() {
    let mut world = in_zones(&["a", "a", "b", "b"]);
    world.submit(spread(2, &[("zone", HARD, 1)]));
    world.patch(PLACEMENT, json!({"spec": {"prioritizerPolicy": null}}));
    assert_eq!(world.selected(), "c1 c3");
    world.cluster(3, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c1 c4");
    world.cluster(4, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c1 c2");
    world.cluster(3, tainted("[]"));
    assert_eq!(world.selected(), "c1 c2");
    world.cluster(1, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c2 c3");
}

/// Returns the difference between the fullest and the emptiest zone.
fn skew(world: &World, zones: &[&str]) -> u32 {
    let (listed, mut counts) = (world.listed(), BTreeMap::<_, u32>::new());
    for (number, zone) in (1..).zip(zones) {
        *counts.entry(zone).or_default() += u32::from(listed.contains(&format!("c{number}")));
    }
    counts.values().max().unwrap().abs_diff(*counts.values().min().unwrap())
}

#[test]
fn no_choice_exceeds_a_hard_spread() {
    const CLUSTERS: usize = 10;
    let zones = vec(select(&["a", "a", "b", "c"][..]), CLUSTERS);
    let steps = vec((vec((1..=CLUSTERS, -100..=100), 0..6), proptest::option::of(1..=CLUSTERS), any::<bool>()), 1..8);
    check(150, (zones, 1..3u32, 1..=CLUSTERS, steps), |(zones, max_skew, count, steps), reach| {
        let mut world = in_zones(&zones);
        world.submit(spread(count, &[("zone", HARD, max_skew)]));
        world.settle();
        prop_assert!(skew(&world, &zones) <= max_skew);
        reach.note("the spread leaves a vacancy", world.count() < count);
        for (scores, count, restarts) in steps {
            let before = world.listed();
            scores.into_iter().for_each(|(cluster, score)| drop(world.score(cluster, score, None)));
            count.into_iter().for_each(|count| world.submit(spread(count, &[("zone", HARD, max_skew)])));
            if restarts {
                world.restart();
            }
            world.settle();
            reach.note("a score moves a cluster", count.is_none() && world.listed() != before);
            prop_assert!(skew(&world, &zones) <= max_skew, "{:?}", world.listed());
        }
        Ok(())
    });
}
