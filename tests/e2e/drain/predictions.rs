//! Compares what the report predicts for a drain with what `kubectl drain` then does, over random clusters.

use std::collections::BTreeSet;

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use super::*;
use crate::plane::User;

const WORKLOADS: usize = 30;
const BUDGETS: [Option<&str>; 8] = [
    None,
    None,
    None,
    Some("maxUnavailable: 1"),
    Some("maxUnavailable: 0"),
    Some("maxUnavailable: 100%"),
    Some("minAvailable: 1"),
    Some("minAvailable: 75%"),
];

/// The apps to which each thing happens.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    blocked: BTreeSet<String>,
    outages: BTreeSet<String>,
    surges: BTreeSet<String>,
    lost: BTreeSet<String>,
}

/// Deploys random workloads, each on a random choice of Nodes, and returns how many ready Pods each has.
fn populate(cluster: &Drains, seed: u8) -> Vec<(String, usize)> {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut pick = |choices: usize| random.next_u32() as usize % choices;
    let (mut first, mut scaled, mut apps) = (Vec::new(), Vec::new(), Vec::new());
    for app_name in (0..WORKLOADS).map(|number| format!("a{number}")) {
        let (here, elsewhere) = (1 + pick(2), pick(3) / 2);
        let (object, body) = match pick(8) {
            0 => (format!("Pod/{app_name}"), pod(json!({"app": app_name}))),
            1 | 2 => (format!("StatefulSet/{app_name}"), app(&app_name, here as u32, "podManagementPolicy: Parallel")),
            3 => (format!("Deployment/{app_name}"), app(&app_name, here as u32, "strategy: {type: Recreate}")),
            _ => (format!("Deployment/{app_name}"), app(&app_name, here as u32, "{}")),
        };
        let (is_bare, limit) = (object.starts_with("Pod"), BUDGETS[pick(BUDGETS.len())]);
        limit
            .iter()
            .filter(|it| !is_bare || **it == "minAvailable: 1")
            .for_each(|limit| cluster.add_budget(&app_name, limit));
        apps.push((app_name, if is_bare { 1 } else { here + elsewhere }));
        scaled.extend((!is_bare && elsewhere > 0).then(|| (object.clone(), here + elsewhere)));
        // The policy surges only some Deployments.
        first.push((object, with(body, labelled(json!({"surge": (pick(3) > 0).to_string()})))));
    }
    cluster.deploy_on("node-1", &Vec::from_iter(first.iter().map(|(object, body)| (&**object, body.clone()))));
    cluster.kubectl("cordon node-1", &NULL);
    until(|| cluster.get("Node/node-1"), |node| node["spec"]["taints"].is_array());
    scaled.iter().for_each(|(object, replicas)| drop(cluster.patch(object, json!({"spec": {"replicas": replicas}}))));
    let total: usize = apps.iter().map(|(_, pods)| pods).sum();
    until(|| cluster.staying_pods(), |pods| pods.len() == total && pods.iter().all(is_ready));
    cluster.await_budget_statuses();
    apps
}

fn predict(cluster: &Drains) -> Outcome {
    let mut command = trimtab();
    command.env("KUBECONFIG", cluster.plane.kubeconfig(User::Admin));
    let output = command
        .args(["report", "--node=node-1", "-n", &cluster.namespace, "--all", "--exit-code", "-o=json"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    let budgets = serde_json::from_slice::<Value>(&output.stdout).unwrap()["status"]["budgets"].take();
    let apps = |list: &Value| {
        let names = list["items"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        names.map(|name| name.rsplit('/').next().unwrap().to_owned()).collect()
    };
    let (blocked, costs): (BTreeSet<_>, _) = (apps(&budgets["blocking"]), &budgets["costs"]);
    // A bare Pod is listed even if its budget keeps it from going.
    let lost = &apps(&costs["barePods"]) - &blocked;
    Outcome { blocked, outages: apps(&costs["outages"]), surges: apps(&costs["surges"]), lost }
}

/// A budget remembers an evicted Pod by name for two minutes, unless its controller sees the Pod go. Here a StatefulSet
/// can replace its Pod sooner than that controller looks, so this ends the wait for the Pods that have been replaced.
fn expire_disruptions(cluster: &Drains, evicted: &[Value]) {
    let is_new = |pod: &Value| evicted.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]);
    let replacements = Vec::from_iter(cluster.staying_pods().into_iter().filter(is_new));
    for budget in cluster.list("PodDisruptionBudget") {
        for pod in replacements.iter().map(name).filter(|pod| budget["status"]["disruptedPods"][pod].is_string()) {
            let patch = json!({"status": {"disruptedPods": {pod: null}}});
            cluster.patch(&format!("PodDisruptionBudget/{}/status", name(&budget)), patch);
        }
    }
}

#[test]
fn the_report_says_what_a_drain_does() {
    let seeds = std::env::var("TRIMTAB_TEST_DRAIN_SEEDS").map_or(2, |it| it.parse().unwrap());
    for seed in 1..=seeds {
        let cluster = Drains::with_policy("match: {selector: {matchLabels: {surge: 'true'}}}");
        let apps = populate(&cluster, seed);
        cluster.settle();
        let (predicted, counts) = (predict(&cluster), PodCounts::start(&cluster));
        assert!(
            [&predicted.blocked, &predicted.outages, &predicted.surges].iter().all(|it| !it.is_empty()),
            "{predicted:?}"
        );

        // At first no replacement can start, as if each took longer than the evictions.
        cluster.kubectl("cordon node-2 node-3", &NULL);
        let left = || Vec::from_iter(cluster.staying_pods().into_iter().filter(|pod| node_of(pod) == "node-1"));
        let (evicted, drain) = (left(), cluster.start_drain("node-1 --force"));
        let has_answer = |log: &String, pod: &Value| {
            log.contains(&format!("error when evicting pods/\"{}\"", name(pod)))
                || log.contains(&format!("pod/{} evicted", name(pod)))
        };
        until(|| drain.log(), |log| evicted.iter().all(|pod| has_answer(log, pod)));
        cluster.kubectl("uncordon node-2 node-3", &NULL);

        // What is blocked must still be there after everything else has gone, and kubectl has asked twice more.
        let apps_left = || BTreeSet::from_iter(left().iter().map(|pod| label(pod, "app").as_str().unwrap().to_owned()));
        let observe = || {
            expire_disruptions(&cluster, &evicted);
            apps_left()
        };
        until(observe, |left| left.is_subset(&predicted.blocked));
        let refusals = || drain.log().matches("error when evicting").count();
        let enough = refusals() + 2 * left().len();
        until(refusals, |now| *now >= enough || left().is_empty());

        let (extremes, mut seen) = (counts.extremes(), Outcome { blocked: apps_left(), ..Outcome::default() });
        for (app, pods) in apps {
            let [fewest, most] = extremes[&app];
            let is_gone = cluster.list(&format!("Pod?labelSelector=app={app}")).is_empty();
            seen.surges.extend((most > pods).then(|| app.clone()));
            if is_gone { &mut seen.lost } else { &mut seen.outages }.extend((fewest == 0).then_some(app));
        }
        assert_eq!(seen, predicted, "seed {seed}");
    }
}
