//! Tests of the extra work that Trimtab does on a hub without OCM.

use super::{selection::tainted, world::*};
use crate::{
    features::placement::{HubMode, api, hub::taints::with_time_added},
    k8s::Object,
};

#[test]
fn sets_and_bindings_get_their_conditions_only_when_alone() {
    let (set, binding) = ("ManagedClusterSet/s", "ManagedClusterSetBinding/ns/s");
    assert!(World::of(1).settle().is_empty());

    let mut world = World::empty(HubMode::Standalone);
    world.bind("s", []);
    assert_eq!(world.condition(set, "ClusterSetEmpty"), "True NoClusterMatched No ManagedCluster selected");
    assert_eq!(world.condition(binding, "Bound"), "True ClusterSetBound ");
    assert!(world.cluster(1, labelled(json!({api::SET_LABEL: "s"}))).contains(&id(set)));
    assert_eq!(world.condition(set, "ClusterSetEmpty"), "False ClustersSelected 1 ManagedClusters selected");
    assert!(world.delete(set).contains(&id(binding)));
    assert_eq!(world.condition(binding, "Bound"), "False ClusterSetNotFound ");
}

#[test]
fn a_taint_keeps_its_time_until_it_changes() {
    let (then, now) = ("2020-01-01T00:00:00Z", "2027-01-15T08:00:00Z");
    let cluster = |taint: &str| {
        Object::from_manifest(api::CLUSTERS, &with(tainted(&format!("[{{{taint}}}]")), labelled(json!({}))))
    };
    let stored = cluster(&format!("key: k, effect: NoSelect, timeAdded: '{then}'"));
    for (written, expected) in [
        ("key: k, effect: NoSelect, value: ''".into(), Some(then)),
        ("key: other, effect: NoSelect".into(), Some(now)),
        (format!("key: k, effect: NoSelect, timeAdded: '{then}'"), None),
        (format!("key: k, effect: NoSelectIfNew, timeAdded: '{then}'"), Some(now)),
        ("key: other, effect: NoSelect, timeAdded: '2021-01-01T00:00:00Z'".into(), None),
    ] {
        let written: String = written;
        let taints = with_time_added(&cluster(&written), Some(&stored), NOW);
        assert_eq!(taints.as_ref().map(|taints| taints[0]["timeAdded"].as_str().unwrap()), expected, "{written}");
    }
}

#[test]
fn a_taint_that_admission_missed_gets_its_time_and_its_cluster_stays_selected() {
    let mut world = World::empty(HubMode::Standalone);
    world.bind("s", [1]);
    world.place("tolerations: [{key: k, tolerationSeconds: 60}]");
    world.cluster(1, tainted("[{key: k, effect: NoSelect}]"));

    assert!(world.explain(world.get(PLACEMENT)["spec"].take()).selected.contains("c1"));
    assert_eq!(world.settle().len(), 1);
    assert_eq!(world.get("ManagedCluster/c1")["spec"]["taints"][0]["timeAdded"], NOW.to_string());
}
