//! Tests that the agent shares a NodeFacts with other writers, and publishes the health of its own sources.

use std::fs;

use super::{Agent, assert_writes, join};
use crate::fixture::*;

#[test]
fn other_writers_sources_stay_and_health_is_written_on_change() {
    let cluster = Cluster::stopped();
    let (node, dir) = (join(&cluster, "shared"), tempfile::tempdir().unwrap());
    let (object, zone) = (format!("NodeFacts/{node}"), dir.path().join("zone"));
    let theirs = json!({"inventory": {"rack": "r7"}, "files": {"row": "3"}});
    cluster.apply(&object, json!({"spec": {"facts": theirs}, "status": {"sources": {"inventory": {"healthy": true}}}}));
    let sources = || cluster.get(&object)["status"]["sources"].take();

    let config = format!("files: {{zone: {{path: {}, interval: 100ms}}}}", zone.display());
    let agent = Agent::start(&cluster, &node, &config);
    until(sources, |sources| sources["files.zone"]["healthy"] == false);
    assert_mentions(cluster.kubectl("get nodefacts", &NULL), &["cannot read", "No such file"]);
    assert_eq!(agent.facts(), theirs);

    fs::write(&zone, "a").unwrap();
    assert_eq!(agent.await_fact("/files/zone", "a"), with(theirs.clone(), json!({"files": {"zone": "a"}})));
    assert_eq!(sources(), json!({"files.zone": {"healthy": true}, "inventory": {"healthy": true}}));
    assert_writes(&cluster, &node, 2);
    agent.stop();

    let agent = Agent::start(&cluster, &node, "hostname: {enabled: true}");
    let facts = until(|| agent.facts(), |facts| facts["hostname"].is_object());
    assert_eq!(with(facts, json!({"hostname": null})), theirs);
    assert_eq!(sources(), json!({"hostname": {"healthy": true}, "inventory": {"healthy": true}}));
}

#[test]
fn a_new_machine_does_not_inherit_the_facts_of_an_earlier_node() {
    let cluster = Cluster::stopped();
    let node = join(&cluster, "replaced");
    // The finalizer keeps the garbage collector from deleting the object before the agent sees it.
    let owner =
        |kind: &str, name: &str, uid: Value| json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": uid});
    let stale = json!({"metadata": {"finalizers": ["example.com/keep"], "ownerReferences": [owner("Node", &node, "earlier".into())]}});
    cluster.create(&format!("NodeFacts/{node}"), with(stale, yaml("spec: {facts: {files: {zone: old}}}")));
    let agent = Agent::start(&cluster, &node, "files: {zone: {path: /nonexistent/zone}}");
    let stored = until(|| cluster.get(&agent.object), |facts| facts["status"].is_object());
    assert_eq!(stored["spec"]["facts"], json!({}));
}
