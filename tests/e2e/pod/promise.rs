//! Tests that a Pod which Kubernetes accepts without a policy is accepted with it, over random Pods and policies.
//!
//! A Pod or a policy is merged from some of the parts in `parts.yaml`.

use std::collections::BTreeSet;

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use super::*;

const ROUNDS: usize = 16;
const PODS_PER_NAMESPACE: usize = 3;
const LEVELS: [Option<&str>; 4] = [None, Some("privileged"), Some("baseline"), Some("restricted")];

fn below(bound: usize, random: &mut TestRng) -> usize {
    random.next_u32() as usize % bound
}

/// Merges `count` random parts, whose `container` stands for the first container.
fn pick(parts: &Value, count: usize, base: Value, random: &mut TestRng) -> Value {
    let parts = parts.as_array().unwrap();
    (0..count).fold(base, |merged, _| with(merged, parts[below(parts.len(), random)].clone()))
}

fn random_policy(parts: &Value, random: &mut TestRng) -> String {
    let mut spec = pick(&parts["policies"], 14, yaml("match: {selector: {matchLabels: {defaults: 'on'}}}"), random);
    let container = spec.as_object_mut().unwrap().remove("container");
    with(spec, json!({"containers": Vec::from_iter(container)})).to_string()
}

/// A namespace, with what its Pods start from and the controller that they may have.
struct Namespace {
    api: Api,
    base: Value,
    owner: Value,
}

fn random_pod(parts: &Value, Namespace { base, owner, .. }: &Namespace, random: &mut TestRng) -> Value {
    let count = below(6, random);
    let mut pod = pick(&parts["pods"], count, base.clone(), random);
    let container = pod.as_object_mut().unwrap().remove("container").unwrap();
    let other = |name: &str, more: Value| {
        with(json!({"name": name, "image": "ghcr.io/team/tool", "securityContext": container["securityContext"]}), more)
    };
    let others = [other("setup", json!({})), other("sidecar", json!({"restartPolicy": "Always"}))];
    pod["spec"]["initContainers"] = Value::from_iter(others.into_iter().filter(|_| below(3, random) == 0));
    pod["spec"]["containers"] = json!([container]);
    with(pod, json!({"metadata": {"ownerReferences": (below(3, random) > 0).then(|| json!([owner]))}}))
}

/// Creates a namespace for each Pod Security level and each LimitRange.
fn namespaces(cluster: &Cluster, parts: &Value) -> Vec<Namespace> {
    let ranges = parts["ranges"].as_array().unwrap();
    let kinds = LEVELS.into_iter().flat_map(|level| ranges.iter().map(move |range| (level, range)));
    let create = |(number, (level, range)): (usize, (Option<&str>, &Value))| {
        let labels = with(json!({"pool": "general"}), json!({"pod-security.kubernetes.io/enforce": level}));
        let api = cluster.create_namespace(&format!("{}-{number}", cluster.namespace), labels);
        api.apply("LimitRange/limits", json!({"spec": {"limits": range["limits"]}}));
        api.apply("ServiceAccount/strict", parts["strictAccount"].clone());
        let set = api.apply("ReplicaSet/web", workload(0, json!({"app": "web"})));
        let owner = yaml("{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}");
        let security = if level == Some("restricted") { parts["hardened"].clone() } else { json!({}) };
        let base = [security, range["pod"].clone()].into_iter().fold(parts["base"].clone(), with);
        Namespace { api, base, owner: with(owner, json!({"uid": set["metadata"]["uid"]})) }
    };
    kinds.enumerate().map(create).collect()
}

/// Returns the part of a stored Pod's spec that no policy may change.
fn own_fields(pod: &Value) -> Value {
    let mut spec = with(pod["spec"].clone(), json!({"priority": null, "preemptionPolicy": null}));
    // RuntimeClass admission drops a toleration that the class's own one covers.
    spec["tolerations"].as_array_mut().unwrap().retain(|toleration| toleration["key"] != "sandbox");
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            container.as_object_mut().unwrap().remove("image");
        }
    }
    spec
}

#[test]
fn a_pod_that_is_accepted_without_a_policy_is_accepted_with_it() {
    let (cluster, parts) = (Cluster::running(), yaml(include_str!("parts.yaml")));
    for (class, body) in parts["classes"].as_object().unwrap() {
        cluster.apply(class, with(body.clone(), labelled(json!({"test": cluster.namespace}))));
    }
    let namespaces = namespaces(&cluster, &parts);
    let seed = std::env::var("TRIMTAB_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let (mut accepted, mut set, mut reasons) = (0, BTreeSet::new(), BTreeSet::new());

    for _ in 0..ROUNDS {
        let specs = [POLICY, "PodPolicy/q"].map(|policy| (policy, random_policy(&parts, &mut random)));
        for (policy, spec) in &specs {
            assert_eq!(condition(&cluster.policy(policy, spec), "Ready")["status"], "True", "{spec}");
        }
        for namespace @ Namespace { api, .. } in namespaces.iter().flat_map(|it| [it; PODS_PER_NAMESPACE]) {
            let pod = random_pod(&parts, namespace, &mut random);
            let Ok(plain) = dry_run(api, pod.clone()) else { continue };
            let case = format!("in {}\npod: {pod}\npolicies: {specs:?}", api.namespace);

            let defaulted = dry_run(api, with(pod, labelled(json!({"defaults": "on"}))));
            let defaulted = defaulted.unwrap_or_else(|refusal| panic!("{refusal}\n{case}"));
            assert!(contains(&defaulted["spec"], &own_fields(&plain)), "{plain}\nbecame {defaulted}\n{case}");
            let stored_by_the_server =
                yaml("{uid: null, creationTimestamp: null, generation: null, managedFields: null}");
            let again =
                dry_run(api, with(defaulted.clone(), json!({"metadata": stored_by_the_server, "status": null})));
            assert_eq!(again.map(|mut pod| pod["spec"].take()), Ok(defaulted["spec"].clone()), "{case}");

            accepted += 1;
            let record = yaml(annotation(&defaulted, DEFAULTS).as_str().unwrap_or_else(|| panic!("no record {case}")));
            for outcome in record["policies"].as_object().unwrap().values() {
                set.extend(outcome["set"].as_array().into_iter().flatten().map(Value::to_string));
                reasons.extend(outcome["leftOut"].as_object().into_iter().flatten().map(|(_, why)| why.to_string()));
            }
        }
    }
    println!("{accepted} Pods were accepted, {} fields were set, and these were left out: {reasons:#?}", set.len());
    assert!(accepted > 400 && set.len() > 60 && reasons.len() > 15, "the cases reach too little");
    assert_mentions(json!(reasons), &["LimitRange's max would", "LimitRange's maxLimitRequestRatio", "Pod Security"]);
}
