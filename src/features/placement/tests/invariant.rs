//! Tests that a cluster that stays selected is listed in some page after every single write.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::select};

use super::{pages::grouped, selection::tainted, world::*};
use crate::{
    features::placement::{decide::Step, write::Write},
    testing::check,
};

const RINGS: [&str; 3] = ["canary", "early", "late"];

#[derive(Clone, Debug)]
enum Event {
    Ring(usize, &'static str),
    Taint(usize, bool),
    Group(i32, Vec<&'static str>),
    Restart,
}

fn event(clusters: usize) -> impl Strategy<Value = Event> {
    prop_oneof![
        4 => (1..=clusters, select(&RINGS[..])).prop_map(|(cluster, ring)| Event::Ring(cluster, ring)),
        3 => (1..=clusters, any::<bool>()).prop_map(|(cluster, is_tainted)| Event::Taint(cluster, is_tainted)),
        2 => (0..5, vec(select(&RINGS[..]), 0..3)).prop_map(|(size, rings)| Event::Group(size, rings)),
        1 => Just(Event::Restart),
    ]
}

/// Each round's events can arrive before the previous round's writes have finished.
#[test]
fn a_selected_cluster_stays_listed_whatever_changes_between_writes() {
    const CLUSTERS: usize = 9;
    let rounds = vec((vec(event(CLUSTERS), 1..5), 0..8usize), 1..8);
    check(150, (vec(select(&RINGS[..]), CLUSTERS), rounds), |(rings, rounds), reach| {
        let mut world = World::of(CLUSTERS);
        (1..).zip(rings).for_each(|(cluster, ring)| drop(world.cluster(cluster, labelled(json!({"ring": ring})))));
        world.submit(grouped(3, &RINGS[..1]));
        world.settle();
        let mut wanted = world.listed();
        for (events, writes) in rounds.into_iter().chain([(Vec::new(), 200)]) {
            for event in events {
                match event {
                    Event::Ring(cluster, ring) => drop(world.cluster(cluster, labelled(json!({"ring": ring})))),
                    Event::Taint(cluster, true) => {
                        world.cluster(cluster, tainted(NO_SELECT));
                        wanted.remove(&format!("c{cluster}"));
                    }
                    Event::Taint(cluster, false) => {
                        world.cluster(cluster, tainted("[]"));
                        wanted.insert(format!("c{cluster}"));
                    }
                    Event::Group(size, rings) => world.submit(grouped(size, &rings)),
                    Event::Restart => world.restart(),
                }
            }
            let mut written = Vec::new();
            for _ in 0..writes {
                let Some(write) = world.next_write() else { break };
                let staying = &world.listed() & &wanted;
                world.apply(&write);
                prop_assert!(world.listed().is_superset(&staying), "a cluster vanished after {write:?}");
                reach.note("a page is deleted", matches!(write, Write::Page { step: Step::Delete(_), .. }));
                reach.note("a page changes group", matches!(write, Write::Page { step: Step::SetLabels(..), .. }));
                if let Write::Page { step: Step::SetClusters(page, ..), .. } = write {
                    reach.note("pages swap clusters", written.contains(&page.id));
                    written.push(page.id.clone());
                }
            }
            reach.note("writes are cut short", writes > 0 && world.next_write().is_some());
        }
        prop_assert!(world.next_write().is_none());
        prop_assert_eq!(world.selected(), Vec::from_iter(wanted).join(" "));
        Ok(())
    });
}

#[test]
fn without_named_groups_no_page_is_written_twice_or_overfilled() {
    check(12, vec(vec((1..=230usize, any::<bool>()), 1..30), 3), |rounds, reach| {
        let mut world = World::of(230);
        world.place("{}");
        for changes in rounds {
            for (cluster, is_tainted) in changes {
                world.cluster(cluster, tainted(if is_tainted { NO_SELECT } else { "[]" }));
            }
            let (before, mut states, mut written) = (world.listed(), Vec::new(), BTreeSet::new());
            while let Some(write) = world.next_write() {
                world.apply(&write);
                states.push(world.listed());
                if let Write::Page { step: Step::SetClusters(page, clusters, _), .. } = write {
                    prop_assert!(clusters.len() <= 100 && written.insert(page.id.clone()));
                }
            }
            reach.note("clusters shift between pages", written.len() > 1);
            let staying = &before & &world.listed();
            prop_assert!(states.iter().all(|state| state.is_superset(&staying)));
        }
        Ok(())
    });
}
