//! Tests of what may and may not take a cluster away from a Placement.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::subsequence};

use super::{
    scores::{CPU, exact, resources},
    selection::tainted,
    world::*,
};
use crate::testing::check;

#[test]
fn balance_chooses_among_newcomers_and_displaces_nothing() {
    let mut world = World::of(8);
    assert_eq!(world.place("{numberOfClusters: 3}"), "c1 c2 c3");
    world.foreign_page("a", "c1 c2 c3 c4");
    world.cluster(8, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c1 c2 c3");
    world.restart();
    assert_eq!(world.selected(), "c1 c2 c3");
    assert_eq!(world.place("{numberOfClusters: 4}"), "c1 c2 c3 c5");
    world.cluster(1, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c2 c3 c5 c6");
}

#[test]
fn balance_displaces_where_the_placement_names_it() {
    let mut world = World::of(3);
    let policy = "{configurations: [{scoreCoordinate: {builtIn: Balance}, weight: 1}]}";
    assert_eq!(world.place(&format!("{{numberOfClusters: 1, prioritizerPolicy: {policy}}}")), "c1");
    world.foreign_page("a", "c1");
    world.restart();
    assert_eq!(world.selected(), "c1");
    world.cluster(3, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c2");
}

#[test]
fn an_edit_made_while_no_replica_led_is_decided() {
    let mut world = World::of(2);
    world.cluster(1, resources(5, 50));
    world.cluster(2, resources(9, 50));
    assert_eq!(world.place("{numberOfClusters: 1}"), "c1");
    world.restart();
    world.submit(with(exact(1, &[(CPU, 1)]), json!({"prioritizerPolicy": {"mode": "Additive"}})));
    assert_eq!(world.selected(), "c2");
}

#[derive(Clone, Debug)]
enum Event {
    Taint(usize, bool),
    Neighbour(usize, Vec<&'static str>),
    Score(usize, i32),
    Resize(usize),
    Restart,
}

const NAMES: [&str; 7] = ["c1", "c2", "c3", "c4", "c5", "c6", "c7"];

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => (1..=NAMES.len(), any::<bool>()).prop_map(|(cluster, is_tainted)| Event::Taint(cluster, is_tainted)),
        3 => (0..3usize, subsequence(&NAMES, 1..5)).prop_map(|(page, clusters)| Event::Neighbour(page, clusters)),
        1 => (1..=NAMES.len(), -100..=100).prop_map(|(cluster, score)| Event::Score(cluster, score)),
        1 => (1..5usize).prop_map(Event::Resize),
        1 => Just(Event::Restart),
    ]
}

#[test]
fn with_default_weights_a_cluster_leaves_only_if_it_is_ineligible_or_fewer_are_wanted() {
    check(200, vec(vec(event(), 1..4), 1..10), |rounds, reach| {
        let (mut world, mut count, mut ineligible) = (World::of(NAMES.len()), 3, BTreeSet::new());
        world.place("{numberOfClusters: 3}");
        for events in rounds {
            let before = world.listed();
            for event in events {
                match event {
                    Event::Taint(cluster, is_tainted) => {
                        world.cluster(cluster, tainted(if is_tainted { NO_SELECT } else { "[]" }));
                        ineligible.remove(&format!("c{cluster}"));
                        ineligible.extend(is_tainted.then(|| format!("c{cluster}")));
                    }
                    Event::Neighbour(page, clusters) => world.foreign_page(&page.to_string(), &clusters.join(" ")),
                    Event::Score(cluster, score) => drop(world.score(cluster, score, None)),
                    Event::Resize(size) => {
                        count = size;
                        world.submit(json!({"numberOfClusters": count}));
                    }
                    Event::Restart => world.restart(),
                }
            }
            world.settle();
            let (eligible, after) = (&before - &ineligible, world.listed());
            prop_assert_eq!((&eligible & &after).len(), eligible.len().min(count), "{:?} became {:?}", before, after);
            prop_assert_eq!(after.len(), count.min(NAMES.len() - ineligible.len()));
            reach.note("a cluster is replaced", !after.is_subset(&before) && !before.is_subset(&after));
            reach.note("fewer are wanted", eligible.len() > count);
        }
        Ok(())
    });
}
