//! Tests how the agent reads a Node's facts from local files, and keeps them published.

use std::{fs, io::Write, os::unix::fs::symlink, path::Path};

use super::{Agent, assert_writes, join};
use crate::fixture::*;

const PROMPTLY: &str = "minimumReconciliationInterval: 100ms";

/// Updates a volume in the way that the kubelet updates a ConfigMap's: by swapping the `..data` symlink.
fn project(volume: &Path, version: &str, content: &str) {
    fs::create_dir_all(volume.join(version)).unwrap();
    fs::write(volume.join(version).join("rack"), content).unwrap();
    symlink(version, volume.join("..next")).unwrap();
    fs::rename(volume.join("..next"), volume.join("..data")).unwrap();
}

#[test]
fn files_are_followed_however_they_change_and_only_changes_are_written() {
    let cluster = Cluster::stopped();
    let (node, dir) = (join(&cluster, "files"), tempfile::tempdir().unwrap());
    let [zone, volume, polled, late] = ["zone", "volume", "polled", "not/yet/late"].map(|it| dir.path().join(it));
    let rack = volume.join("rack");
    fs::write(&zone, "\u{feff}eu-1\r\n").unwrap();
    fs::write(&polled, "1").unwrap();
    project(&volume, "..1", "r1");
    symlink("..data/rack", &rack).unwrap();
    let config = |more: &str| {
        format!(
            "{PROMPTLY}\nfiles:\n  zone: {{path: {zone:?}}}\n  polled: {{path: {polled:?}, interval: 100ms}}\n{more}"
        )
    };
    let agent =
        Agent::start(&cluster, &node, &config(&format!("  rack: {{path: {rack:?}}}\n  late: {{path: {late:?}}}")));

    eventually(|| agent.facts(), json!({"files": {"zone": "eu-1", "rack": "r1", "polled": "1"}}));
    agent.await_log(&["files.late", "No such file"]);
    // Each change below is one write, so the object's generation counts them.
    let generation = |agent: &Agent| cluster.get(&agent.object)["metadata"]["generation"].as_u64().unwrap() as usize;
    let first = generation(&agent);

    for value in ["eu-2", "eu-3"] {
        fs::write(dir.path().join("next"), value).unwrap();
        fs::rename(dir.path().join("next"), &zone).unwrap();
        agent.await_fact("/files/zone", value);
    }
    project(&volume, "..2", "r2");
    agent.await_fact("/files/rack", "r2");
    fs::create_dir_all(late.parent().unwrap()).unwrap();
    fs::write(&late, "here").unwrap();
    agent.await_fact("/files/late", "here");

    // Neither truncating a polled file nor writing the same value again causes a write.
    let mut truncated = fs::File::create(&polled).unwrap();
    fs::write(&zone, "eu-3\n").unwrap();
    project(&volume, "..3", "r3");
    assert_eq!(agent.await_fact("/files/rack", "r3")["files"]["polled"], "1");
    truncated.write_all(b"2").unwrap();
    agent.await_fact("/files/polled", "2");
    assert_writes(&cluster, &node, first + 6);

    // The agent keeps the last value of a file that has been removed, and writes only that the source is failing.
    let (before, everything) = (agent.facts(), fs::read_to_string(&agent.config).unwrap());
    agent.stop();
    fs::remove_file(&zone).unwrap();
    let agent = Agent::start(&cluster, &node, &everything);
    agent.await_log(&["files.zone", "No such file"]);
    fs::write(&late, "").unwrap();
    assert_eq!(agent.await_fact("/files/late", ""), with(before, json!({"files": {"late": ""}})));
    assert_writes(&cluster, &node, first + 8);

    // The agent removes the values of files that are dropped from its configuration.
    agent.stop();
    let agent = Agent::start(&cluster, &node, &config(""));
    let remaining = json!({"files": {"zone": "eu-3", "polled": "2"}});
    eventually(|| agent.facts(), remaining.clone());

    cluster.patch(&agent.object, json!({"spec": {"facts": {"files": {"zone": "edited"}, "other": {"a": "b"}}}}));
    eventually(|| agent.facts(), with(remaining.clone(), json!({"other": {"a": "b"}})));

    // The Node owns its NodeFacts, even after the Node is deleted and created again.
    let owner = || cluster.get(&agent.object)["metadata"]["ownerReferences"][0]["uid"].clone();
    let uid = || cluster.get(&format!("Node/{node}"))["metadata"]["uid"].clone();
    assert_eq!(owner(), uid());
    cluster.delete(&format!("Node/{node}"));
    cluster.delete(&agent.object);
    agent.await_log(&["cannot publish", "--node-name", "not found"]);
    join(&cluster, "files");
    eventually(owner, uid());
    assert_eq!(agent.facts(), remaining);

    let requests = cluster.requests();
    let reads = Vec::from_iter(requests.iter().filter(|it| it.resource == "nodefacts" && it.uri.contains(&node)));
    assert!(reads.iter().any(|it| it.verb == "watch") && reads.iter().all(|it| it.name == node), "{reads:#?}");
}

#[test]
fn a_topomatik_file_is_accepted_and_its_interval_holds_back_later_changes() {
    let cluster = Cluster::stopped();
    let (node, dir) = (join(&cluster, "paced"), tempfile::tempdir().unwrap());
    let zone = dir.path().join("zone");
    let config = format!(
        "minimumReconciliationInterval: 1h\nlabelTemplates: {{zone: '{{{{ .files.zone }}}}'}}\n\
         files: {{zone: {{path: {zone:?}, watch: true}}}}"
    );
    fs::write(&zone, "first").unwrap();
    let paced = Agent::start(&cluster, &node, &config);
    let prompt = Agent::start(&cluster, &join(&cluster, "prompt"), &config.replace("1h\n", "100ms\n"));
    paced.await_fact("/files/zone", "first");
    paced.await_log(&["unknown key", "files.zone.watch"]);
    paced.await_log(&["trimtab import topomatik"]);

    for value in ["second", "third"] {
        fs::write(&zone, value).unwrap();
        prompt.await_fact("/files/zone", value);
    }

    assert_eq!(paced.facts()["files"]["zone"], "first");
    assert_writes(&cluster, &node, 1);
}
