//! Tests of the prioritizers' exact scores.

use jiff::SignedDuration;

use super::world::*;
use crate::features::placement::{decide::score, write::Write};

pub fn exact(count: usize, weights: &[(&str, i32)]) -> Value {
    let configurations = weights.iter().map(|(name, weight)| match *name {
        "AddOn" => json!({"weight": weight, "scoreCoordinate": yaml("{type: AddOn, addOn: {resourceName: demo, scoreName: demo}}")}),
        _ => json!({"weight": weight, "scoreCoordinate": {"builtIn": name}}),
    });
    json!({"numberOfClusters": count, "prioritizerPolicy": {"mode": "Exact", "configurations": Vec::from_iter(configurations)}})
}

pub const CPU: &str = "ResourceAllocatableCPU";
const MEMORY: &str = "ResourceAllocatableMemory";

pub fn resources(cpu: impl Into<Value>, memory: impl Into<Value>) -> Value {
    json!({"status": {"allocatable": {"cpu": cpu.into(), "memory": memory.into()}, "capacity": {"cpu": 10, "memory": 100}}})
}

fn of_three_sizes() -> World {
    let mut world = World::of(3);
    for (number, cpu, memory) in [(1, "10", 50), (2, "7000m", 90), (3, "9", 80)] {
        world.cluster(number, resources(cpu, memory));
    }
    world
}

fn totals(world: &World, weights: &[(&str, i32)]) -> Vec<i64> {
    world.explain(exact(1, weights)).totals.into_values().collect()
}

#[test]
fn floats_round_as_they_do_in_ocm() {
    for (count, most, expected) in
        [(1, 3, 32), (2, 3, -32), (2, 5, 18), (3, 5, -18), (1, 4, 50), (1, 1, -100), (0, 0, 100)]
    {
        assert_eq!(score::balance(count, most), expected, "{count}/{most}");
    }
    for (amount, least, most, expected) in
        [(9, 7, 10, 33), (80, 50, 90, 50), (6, 0, 10, 19), (7, 0, 10, 39), (4, 0, 10, -19), (80, 50, 100, 19)]
    {
        assert_eq!(score::resource(amount.into(), least.into(), most.into()), expected, "{amount} in {least}..{most}");
    }
}

#[test]
fn the_best_totals_win_and_names_break_ties() {
    assert_eq!(of_three_sizes().place("numberOfClusters: 2"), "c1 c2");

    let mut world = of_three_sizes();
    assert_eq!(totals(&world, &[(CPU, 1), (MEMORY, 1)]), [0, 0, 83]);
    world.submit(exact(2, &[(CPU, 1), (MEMORY, 1)]));
    assert_eq!(world.selected(), "c1 c3");

    world.foreign_page("a", "c1");
    world.submit(exact(2, &[("Balance", 2), (CPU, 1)]));
    assert_eq!(world.selected(), "c2 c3");
}

#[test]
fn the_last_weight_of_a_built_in_counts_and_zero_turns_it_off_unchecked() {
    let mut world = of_three_sizes();
    world.score(1, 7, None);
    assert_eq!(totals(&world, &[(CPU, 5), (CPU, -1), ("Spread", 0)]), [-100, 100, -33]);
    assert_eq!(totals(&world, &[("AddOn", 1), ("AddOn", 2)]), [21, 0, 0]);
    let additive = with(exact(1, &[("Balance", 0), (CPU, 1)]), json!({"prioritizerPolicy": {"mode": null}}));
    assert_eq!(Vec::from_iter(world.explain(additive).prioritizers.iter().map(|it| &it.name)), ["Steady", CPU]);
}

#[test]
fn balance_counts_every_page_but_its_own() {
    let mut world = World::of(3);
    world.place("{}");
    assert_eq!(totals(&world, &[("Balance", 1)]), [100, 100, 100]);
    world.foreign_page("a", "c1 c2");
    world.foreign_page("b", "c1 c3");
    assert_eq!(totals(&world, &[("Balance", 1)]), [-100, 0, 0]);
    ["c", "d", "e", "f"].into_iter().for_each(|page| world.foreign_page(page, "elsewhere"));
    assert_eq!(totals(&world, &[("Balance", 1)]), [0, 50, 50]);
}

#[test]
fn balance_sees_decisions_that_are_not_written_yet() {
    let mut world = World::of(3);
    for name in ["a", "b", "p"] {
        world.patch(&format!("Placement/ns/{name}"), json!({"spec": {"numberOfClusters": 1}}));
    }
    world.decide_all();
    assert_eq!(world.selected(), "c3");
}

#[test]
fn resources_are_scored_between_the_least_and_the_most() {
    for (memories, expected) in [([20, 60, 100], [-100, 0, 100]), ([50; 3], [100; 3]), ([0; 3], [100; 3])] {
        let mut world = World::of(3);
        assert_eq!(totals(&world, &[(MEMORY, 1)]), [0; 3]);
        (1..).zip(memories).for_each(|(number, memory)| drop(world.cluster(number, resources(1, memory))));
        assert_eq!(totals(&world, &[(MEMORY, 1)]), expected);
    }
    let mut world = of_three_sizes();
    world.cluster(1, json!({"status": {"capacity": {"cpu": null}}}));
    assert_eq!(totals(&world, &[(CPU, 1)]), [0, -100, 100]);
}

#[test]
fn an_add_ons_score_counts_until_it_expires() {
    let (mut world, second) = (World::of(3), SignedDuration::from_secs(1));
    world.score(1, 30, Some(NOW - second));
    world.score(2, 40, None);
    world.score(3, 50, Some(NOW + second));
    assert_eq!(totals(&world, &[("AddOn", 1)]), [0, 40, 50]);

    world.submit(exact(1, &[("AddOn", 1)]));
    let Write::Page { notes, .. } = &world.settle()[1] else { panic!("no page was written") };
    assert_eq!(notes.warning.as_deref(), Some("AddOnPlacementScores c1/demo expired in plugin AddOn/demo/demo"));
    assert_eq!(notes.totals.as_deref(), Some("c1:0 c2:40 c3:50 "));
    world.now = NOW + second;
    assert_eq!(world.selected(), "c3");
    world.now += SignedDuration::from_millis(1);
    assert_eq!(world.selected(), "c2");
}

#[test]
fn a_takeover_moves_nothing_for_balance_alone_but_follows_every_other_change() {
    let mut world = of_three_sizes();
    assert_eq!(world.place("numberOfClusters: 1"), "c1");
    world.foreign_page("a", "c1");
    assert!(world.explain(yaml("numberOfClusters: 1")).selected.contains("c1"));
    world.restart();
    assert!(world.settle().is_empty());

    world.restart();
    world.submit(with(exact(1, &[(MEMORY, 10)]), json!({"prioritizerPolicy": {"mode": "Additive"}})));
    assert_eq!(world.selected(), "c2");
    world.restart();
    assert_eq!(world.place("numberOfClusters: 2"), "c2 c3");
}
