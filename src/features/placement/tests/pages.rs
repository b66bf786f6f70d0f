//! Tests of how clusters are divided into groups and pages, and of how edited pages are repaired.

use super::world::*;
use crate::features::placement::{api, decide::Step, write::Write};

/// Describes each page as `group index:group name:number of clusters`.
fn layout(world: &mut World) -> Vec<String> {
    world.settle();
    let pages = world.pages().into_iter().map(|(page, clusters)| {
        let label = |key: &str| page["metadata"]["labels"][key].as_str().unwrap();
        format!("{}:{}:{}", label(api::GROUP_INDEX_LABEL), label(api::GROUP_NAME_LABEL), clusters.len())
    });
    pages.collect()
}

pub fn grouped(size: impl Into<Value>, names: &[&str]) -> Value {
    let group =
        |name| json!({"groupName": name, "groupClusterSelector": {"labelSelector": {"matchLabels": {"ring": name}}}});
    let strategy =
        json!({"clustersPerDecisionGroup": size.into(), "decisionGroups": Vec::from_iter(names.iter().map(group))});
    json!({"decisionStrategy": {"groupStrategy": strategy}})
}

#[test]
fn a_page_holds_a_hundred_and_a_restart_writes_nothing() {
    let mut world = World::of(128);
    world.place("{}");
    assert_eq!(layout(&mut world), ["0::100", "0::28"]);
    let status = world.get(PLACEMENT)["status"].take();
    assert_eq!(status["numberOfSelectedClusters"], 128);
    let group = yaml(
        "{decisionGroupIndex: 0, decisionGroupName: '', decisions: [p-decision-1, p-decision-2], clusterCount: 128}",
    );
    assert_eq!(status["decisionGroups"], json!([group]));

    world.restart();
    world.now += jiff::SignedDuration::from_hours(1);
    assert!(world.settle().is_empty());
}

#[test]
fn named_groups_come_first_and_one_that_is_empty_takes_no_index() {
    let mut world = World::of(5);
    [4, 5].into_iter().for_each(|number| drop(world.cluster(number, labelled(json!({"ring": "canary"})))));
    world.submit(grouped(2, &["nobody", "canary"]));
    assert_eq!(layout(&mut world), ["0:canary:2", "1::2", "2::1"]);
    assert_eq!(world.pages()[0].1, ["c4", "c5"]);

    world.delete("ManagedCluster/c1");
    world.delete("ManagedCluster/c5");
    assert_eq!(layout(&mut world), ["0:canary:1", "1::2"]);
    world.delete("ManagedCluster/c4");
    assert_eq!(layout(&mut world), ["0::2"]);
}

#[test]
fn a_groups_size_is_a_number_or_a_percentage_rounded_up_in_floats() {
    for (clusters, size, first) in [
        (3, json!("25%"), 1),
        (100, json!("7%"), 8),
        (25, json!("28%"), 8),
        (3, json!(0), 3),
        (3, json!(-1), 3),
        (3, json!(9), 3),
    ] {
        assert_eq!(World::of(clusters).explain(grouped(size, &[])).pages[0].clusters.len(), first);
    }
}

#[test]
fn a_page_that_is_deleted_or_edited_is_put_back_as_it_was() {
    let (mut world, page) = (World::of(3), "PlacementDecision/ns/p-decision-1");
    world.place("numberOfClusters: 1");
    let before = world.get(page);
    // From here on, a new decision would choose another cluster.
    world.foreign_page("a", "c1");
    for edit in [
        labelled(json!({"foreign": "label", api::GROUP_INDEX_LABEL: "7"})),
        labelled(json!({api::PLACEMENT_LABEL: null})),
        json!({"status": {"decisions": [{"clusterName": "c3", "reason": ""}]}}),
    ] {
        assert!(world.patch(page, edit).contains(&id(PLACEMENT)));
        assert_eq!(world.settle().len(), 1);
        assert_eq!(world.get(page), before);
    }
    world.delete(page);
    world.patch("PlacementDecision/ns/surplus", labelled(json!({api::PLACEMENT_LABEL: "p"})));
    assert_eq!((world.selected(), world.pages().len()), ("c1".into(), 1));
}

#[test]
fn no_new_decision_is_made_while_the_watch_event_for_a_write_is_expected() {
    let mut world = World::of(2);
    world.place("numberOfClusters: 1");
    world.submit(json!({}));
    let sent = world.next_write().unwrap();
    world.scheduler.on_write_started(&sent);

    world.submit(json!({"numberOfClusters": 0}));
    let filled = |write| {
        if let Some(Write::Page { step: Step::SetClusters(_, it, _), .. }) = write {
            it.len()
        } else {
            panic!("{write:?}")
        }
    };
    assert_eq!(filled(world.next_write()), 2);
    world.scheduler.on_write_refused(&id(PLACEMENT));
    assert_eq!(filled(world.next_write()), 0);
}

#[test]
fn a_named_group_that_comes_out_empty_gets_one_warning() {
    let mut world = World::of(2);
    world.cluster(1, labelled(json!({"ring": "canary"})));
    world.submit(grouped(0, &["canary"]));
    assert_eq!(world.warnings(), [""; 0]);
    world.delete("ManagedCluster/c1");
    assert_eq!(
        world.warnings(),
        ["EmptyDecisionGroup No selected cluster is in the decision group canary, so a rollout skips that stage"]
    );
    world.bind("s", [3]);
    assert_eq!(world.warnings(), [""; 0]);
}
