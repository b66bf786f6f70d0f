//! Helpers that the unit tests of all features share.

pub mod fuzz;

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::{Client, client::Body};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config, RngSeed, TestCaseResult, TestRunner},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::policy::SystemNamespaces;
use crate::{
    features,
    k8s::{Object, ObjectId, Snapshot},
    keys::{Decision, Input, Phase},
    policy::{Policies, PolicyId, PolicyMeta},
    policy_set::PolicySet,
};

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Returns `base` with a JSON merge patch applied.
pub fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Parses a whole manifest. Its resource is worked out from its kind.
pub fn object(manifest: &Value) -> Arc<Object> {
    let resource = match manifest["kind"].as_str().unwrap() {
        kind @ ("Deployment" | "ReplicaSet" | "StatefulSet") => format!("{kind}s.apps"),
        "PodDisruptionBudget" => "poddisruptionbudgets.policy".into(),
        "Rollout" => "rollouts.argoproj.io".into(),
        kind => format!("{kind}s"),
    };
    Arc::new(Object::from_manifest(&resource.to_lowercase(), manifest))
}

/// Returns the `ownerReferences` of an object that `owner` controls.
pub fn controlled_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

/// Returns a client whose API server never answers, and the paths that it has been asked for.
pub fn silent_client() -> (Client, watch::Receiver<Vec<String>>) {
    let (sender, paths) = watch::channel(Vec::new());
    let service = tower::service_fn(move |request: axum::http::Request<Body>| {
        sender.send_modify(|paths| paths.push(request.uri().path().to_owned()));
        std::future::pending::<Result<axum::http::Response<Body>, kube::Error>>()
    });
    (Client::new(service, "default"), paths)
}

/// Compiles policies, each from its kind, its name and its spec.
pub fn policies_of<'a>(specs: impl IntoIterator<Item = (&'a str, &'a str, Value)>) -> Policies {
    edited(&features::all(None).no_policies(), specs)
}

/// Compiles policies of one kind, each from its name and its spec.
pub fn policies<'a>(kind: &'a str, specs: impl IntoIterator<Item = (&'a str, Value)>) -> Policies {
    policies_of(specs.into_iter().map(|(name, spec)| (kind, name, spec)))
}

/// Returns exactly these policies. As in a cluster, one that `before` has with the same spec is not compiled again,
/// so it does not count as changed.
pub fn edited<'a>(before: &Policies, specs: impl IntoIterator<Item = (&'a str, &'a str, Value)>) -> Policies {
    let (mut policies, mut kept) = (before.clone(), Vec::new());
    let resource = |id: &PolicyId| before.kind_of(id).unwrap().resource.clone();
    for (kind, name, spec) in specs {
        let id = PolicyId::new(kind, name);
        let manifest = json!({"kind": kind, "metadata": {"name": name, "uid": spec.to_string()}, "spec": spec});
        let policy = Object::from_manifest(resource(&id).as_str(), &manifest);
        policies.update(&policy.id, Some(&policy), &SystemNamespaces::around("trimtab-system"));
        kept.push(id);
    }
    for PolicyMeta { id, .. } in before.metas().filter(|meta| !kept.contains(&meta.id)) {
        policies.update(&ObjectId::new(resource(id), "", id.name()), None, &SystemNamespaces::around("trimtab-system"));
    }
    policies
}

/// Makes the decision on an object's keys that all features together make.
pub fn decide_keys(input: &Input, policy_set: &PolicySet, phase: Phase) -> Decision {
    features::all(None).key_sources().decide(input, policy_set, &Snapshot::default(), phase)
}

/// Generates a label selector of up to two requirements, of every form.
pub fn selector(keys: &'static [&str], values: &'static [&str]) -> impl Strategy<Value = Value> {
    let forms = select(&["=", "=", "In", "NotIn", "Exists", "DoesNotExist"][..]);
    vec((select(keys), forms, subsequence(values, 1..=2)), 0..=2).prop_map(|requirements| {
        let (mut labels, mut expressions) = (json!({}), Vec::new());
        for (key, operator, values) in requirements {
            match operator {
                "=" => labels[key] = json!(values[0]),
                "In" | "NotIn" => expressions.push(json!({"key": key, "operator": operator, "values": values})),
                _ => expressions.push(json!({"key": key, "operator": operator})),
            }
        }
        json!({"matchLabels": labels, "matchExpressions": expressions})
    })
}

/// Counts how often each interesting situation came up. [`check`] fails if one is rare, because the property might
/// then hold only because nothing tested it.
#[derive(Default)]
pub struct Reach(RefCell<BTreeMap<&'static str, u32>>);

impl Reach {
    pub fn note(&self, situation: &'static str, came_up: bool) {
        *self.0.borrow_mut().entry(situation).or_default() += u32::from(came_up);
    }

    #[track_caller]
    fn assert_enough(self) {
        let counts = self.0.into_inner();
        assert!(counts.values().all(|count| *count >= 5), "the cases hardly reach some situation: {counts:?}");
    }
}

/// Checks a property on random cases, which are the same on every run. `PROPTEST_CASES` overrides their number.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value, &Reach) -> TestCaseResult) {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let reach = Reach::default();
    if let Err(failure) = TestRunner::new(config).run(&strategy, |case| property(case, &reach)) {
        panic!("{failure}");
    }
    reach.assert_enough();
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}
