//! Tests of how long a replaced cluster stays listed.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use proptest::{collection::vec, prelude::*};

use super::{pages::grouped, selection::tainted, world::*};
use crate::{features::placement::api, testing::check};

const OVERLAP: SignedDuration = SignedDuration::from_mins(10);

fn annotate(world: &mut World, overlap: impl Into<Value>) {
    world.patch(PLACEMENT, json!({"metadata": {"annotations": {api::OVERLAP_ANNOTATION: overlap.into()}}}));
}

/// Returns a fleet of three, in which `p` has `c1` and an overlap.
fn overlapping() -> World {
    let mut world = World::of(3);
    world.place("{numberOfClusters: 1}");
    annotate(&mut world, "10m");
    assert_eq!(world.selected(), "c1");
    world
}

fn moving() -> World {
    let mut world = overlapping();
    world.cluster(1, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c1 c2");
    world
}

#[test]
fn a_replaced_cluster_stays_for_the_overlap_even_across_a_failover() {
    let mut world = moving();
    assert_eq!(world.scheduler.expires(&id(PLACEMENT)), Some(NOW + OVERLAP));
    assert!(world.satisfied().starts_with("True"));
    world.now += OVERLAP - SignedDuration::from_secs(1);
    world.restart();
    assert!(world.settle().is_empty());
    world.now = NOW + OVERLAP;
    assert_eq!(world.selected(), "c2");
}

#[test]
fn a_cluster_that_is_being_deleted_or_is_no_longer_bound_goes_at_once() {
    let changes = [json!({"metadata": {"deletionTimestamp": NOW}}), labelled(json!({api::SET_LABEL: "other"}))];
    for change in changes {
        for mut world in [overlapping(), moving()] {
            world.cluster(1, change.clone());
            assert_eq!(world.selected(), "c2", "{change}");
        }
    }
    let mut world = moving();
    world.delete("ManagedClusterSetBinding/ns/s");
    assert_eq!(world.selected(), "");
}

#[test]
fn a_cluster_without_a_successor_goes_at_once() {
    let mut world = overlapping();
    assert_eq!(world.place("{numberOfClusters: 2}"), "c1 c2");
    assert_eq!(world.place("{numberOfClusters: 1}"), "c1");
}

#[test]
fn removing_the_annotation_ends_the_overlap_and_a_bad_one_changes_nothing() {
    let mut world = moving();
    annotate(&mut world, "ten minutes");
    assert!(world.misconfigured().ends_with("must be a duration such as 10m, not \"ten minutes\""));
    assert_eq!(world.selected(), "c1 c2");
    annotate(&mut world, Value::Null);
    assert_eq!(world.selected(), "c2");
}

#[test]
fn a_leaving_cluster_that_is_selected_again_is_no_longer_leaving() {
    let mut world = moving();
    world.cluster(1, tainted("[]"));
    assert_eq!(world.selected(), "c1 c2");
    world.cluster(2, tainted(NO_SELECT));
    assert_eq!(world.selected(), "c1 c2");
    world.now += OVERLAP;
    assert_eq!(world.selected(), "c1");
}

/// Writes may be cut short by a failover, and each cluster has a page of its own, so that a move takes several writes.
#[test]
fn a_replaced_cluster_stays_listed_until_the_overlap_has_passed() {
    const CLUSTERS: usize = 7;
    let round = (1..=CLUSTERS, 0..7usize, any::<bool>(), 0..400i64);
    check(200, (0..3, vec(round, 1..12)), |(page_size, rounds), reach| {
        let mut world = World::of(CLUSTERS);
        world.submit(with(grouped(page_size, &[]), json!({"numberOfClusters": 3})));
        annotate(&mut world, "10m");
        world.settle();
        // Only one cluster is tainted at a time, so each that leaves has a successor.
        let (mut last_tainted, mut last_selected) = (1, BTreeMap::new());
        for (cluster, writes, restarts, seconds) in rounds {
            world.cluster(last_tainted, tainted("[]"));
            world.cluster(cluster, tainted(NO_SELECT));
            last_tainted = cluster;
            for _ in 0..writes {
                let Some(write) = world.next_write() else { break };
                let entries = world.pages().into_iter().flat_map(|(page, _)| page["status"]["decisions"].as_array());
                for entry in entries.flatten().filter(|entry| entry["reason"] == "") {
                    last_selected.insert(entry["clusterName"].as_str().unwrap().to_owned(), world.now);
                }
                let before = world.listed();
                world.apply(&write);
                for gone in &before - &world.listed() {
                    prop_assert!(world.now >= last_selected[&gone] + OVERLAP, "{gone} left early, in {write:?}");
                    reach.note("an overlap ends", true);
                }
            }
            reach.note("a failover cuts a move short", restarts && world.next_write().is_some());
            if restarts {
                world.restart();
            }
            world.now += SignedDuration::from_secs(seconds);
        }
        world.settle();
        world.now += OVERLAP;
        prop_assert_eq!(world.count(), 3);
        Ok(())
    });
}
