//! Tests that a change makes the scheduler decide the Placements that it can affect, and no others.

use proptest::{collection::vec, prelude::*, sample::select};

use super::{
    pages::grouped,
    scores::{CPU, exact, resources},
    selection::tainted,
    world::*,
};
use crate::{
    features::placement::{api, write::Write},
    testing::check,
};

fn predicate(selector: &str) -> Value {
    json!({"predicates": [{"requiredClusterSelector": yaml(selector)}]})
}

#[test]
fn a_change_that_a_placement_does_not_read_causes_no_decision() {
    let mut world = World::of(3);
    [1, 2].into_iter().for_each(|number| drop(world.cluster(number, labelled(json!({"a": "b"})))));
    world.submit(with(predicate("{labelSelector: {matchLabels: {a: b}}}"), json!({"clusterSets": ["s"]})));
    assert_eq!(world.settle().len(), 3);
    assert_eq!(world.decisions, 1, "the watch event for our write led to another decision");

    world.cluster(1, with(resources(4, 4), labelled(json!({"other": "label"}))));
    world.cluster(3, tainted("[{key: k, effect: NoSelect}]"));
    world.score(1, 5, None);
    world.bind("t", [4]);
    world.patch("ManagedClusterSet/s", labelled(json!({"other": "label"})));
    world.patch("ManagedClusterSetBinding/other/s", json!({}));
    world.foreign_page("a", "c1");
    world.settle();
    assert_eq!(world.decisions, 1);

    assert_eq!(world.cluster(2, tainted("[{key: k, effect: NoSelect}]")), [id(PLACEMENT)]);
}

/// Without Balance and Steady, a fresh decision depends on the fleet alone.
#[test]
fn a_placement_that_is_not_decided_again_is_never_out_of_date() {
    let cel = |expression: &str| predicate(&json!({"celSelector": {"celExpressions": [expression]}}).to_string());
    let specs = vec![
        exact(1, &[(CPU, 1)]),
        exact(1, &[("AddOn", 1)]),
        grouped(0, &["canary"]),
        json!({"clusterSets": ["t"]}),
        predicate("{labelSelector: {matchLabels: {ring: canary}}}"),
        predicate("{claimSelector: {matchExpressions: [{key: zone, operator: In, values: [z1]}]}}"),
        cel("managedCluster.scores('demo')[0].value > 0"),
        cel("managedCluster.status.allocatable.cpu == '1'"),
        json!({"tolerations": [{"value": "misconfigured"}]}),
    ];
    check(150, (select(specs), vec((0..8, 1..=3usize, 0..2), 1..12)), |(spec, changes), reach| {
        let mut world = World::of(2);
        world.submit(spec.clone());
        for (kind, cluster, value) in changes {
            world.settle();
            let (decisions, set) = (world.decisions, ["s", "t"][value as usize]);
            match kind {
                0 => drop(world.cluster(cluster, resources(value, value))),
                1 => drop(world.score(cluster, value, None)),
                2 => drop(world.cluster(cluster, labelled(json!({"ring": (["canary", "late"][value as usize])})))),
                3 => drop(world.cluster(cluster, labelled(json!({api::SET_LABEL: set})))),
                4 => {
                    let claims = json!([{"name": "zone", "value": format!("z{value}")}]);
                    world.cluster(cluster, json!({"status": {"clusterClaims": claims}}));
                }
                5 => world.bind(set, []),
                6 => drop(world.delete(&format!("ManagedCluster/c{cluster}"))),
                _ => drop(world.delete(&format!("ManagedClusterSet{}/{set}", ["", "Binding/ns"][cluster % 2]))),
            }
            world.settle();
            reach.note("it is not decided again", world.decisions == decisions);
            reach.note("it is decided again", world.decisions > decisions);
            world.restart();
            let writes = world.settle();
            prop_assert!(writes.iter().all(|it| matches!(it, Write::Warnings(..))), "{writes:?}");
        }
        Ok(())
    });
}
