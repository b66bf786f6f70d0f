//! Generates random sequences of changes to one namespace. They use few names and labels, so that these often
//! collide.

use std::fmt;

use proptest::{
    bool::weighted,
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::{
    manifests::{annotated, budget, job, legacy_budget, name, pod, replica_set, workload},
    model::Model,
};
use crate::testing::{selector, with};

/// Each workload has a kind, a name, and a `track` that it selects by besides `app: web`. These are fixed, because a
/// selector cannot be edited.
const WORKLOADS: [(&str, &str, Option<&str>); 4] = [
    ("Deployment", "web", None),
    ("Deployment", "canary", Some("canary")),
    ("StatefulSet", "web", None),
    ("StatefulSet", "db", Some("db")),
];
const KEYS: &[&str] = &["app", "track", "role"];
const VALUES: &[&str] = &["web", "canary", "db", "primary"];

#[derive(Clone, Debug)]
pub enum Change {
    Deploy(usize, WorkloadState),
    Undeploy(usize),
    /// Creates a Pod that belongs to no workload but has the labels of one of [`WORKLOADS`], or with `None` deletes
    /// it.
    ForeignPod(PodOwner, Option<usize>),
    UserBudget(&'static str, Option<String>),
    LegacyBudget(usize),
    /// Someone deletes a budget, or makes it select everything.
    Tamper {
        nth: usize,
        deletes: bool,
    },
    Policies(Vec<(&'static str, String)>),
}

#[derive(Clone, Copy, Debug)]
pub enum PodOwner {
    Job,
    ReplicaSet,
    Nobody,
    /// The Pod has lost the label that its controller selected it by, and has kept the others.
    Released,
}

#[derive(Clone, Debug)]
pub struct WorkloadState {
    replicas: usize,
    is_ready: bool,
    is_critical: bool,
    track: Option<&'static str>,
    has_primary: bool,
    /// One Pod is still from the previous revision, which had another `track`.
    is_rolling: bool,
    /// The `pod-template-hash` is the same as another Deployment's, as it is when their templates are equal.
    shares_template_hash: bool,
    has_parent_hash: bool,
    max_unavailable: Option<&'static str>,
}

fn base(slot: usize) -> Value {
    let (kind, name, track) = WORKLOADS[slot];
    workload(kind, name, with(json!({"app": "web"}), json!({"track": track})))
}

fn parent_hash(slot: usize) -> String {
    let (kind, name, _) = WORKLOADS[slot];
    Sha1::digest(format!("{kind}-{name}")).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Change {
    pub fn apply(&self, model: &mut Model) {
        match self {
            Self::Deploy(slot, workload_state) => workload_state.deploy(*slot, model),
            Self::Undeploy(slot) => model.remove(|other| other["metadata"]["uid"] == base(*slot)["metadata"]["uid"]),
            Self::ForeignPod(owner, None) => model.remove(|other| name(other) == format!("{owner:?}")),
            Self::ForeignPod(owner, Some(slot)) => {
                let (controller, more) = match owner {
                    PodOwner::Job => (Some(job()), json!({})),
                    PodOwner::ReplicaSet => (Some(replica_set("bare", None)), json!({"pod-template-hash": "bare"})),
                    PodOwner::Nobody => (None, json!({})),
                    PodOwner::Released => (None, json!({"app": null, "parent-resource-hash": parent_hash(*slot)})),
                };
                let labels = with(base(*slot)["spec"]["selector"]["matchLabels"].clone(), more);
                model.put(pod(&format!("{owner:?}"), labels, controller.as_ref()));
                controller.into_iter().for_each(|controller| model.put(controller));
            }
            Self::UserBudget(called, selector) => {
                model.remove(|other| name(other) == *called);
                if let Some(selector) = selector {
                    let selector: Value = serde_json::from_str(selector).unwrap();
                    model.put(budget(called, json!({"minAvailable": 1, "selector": selector})));
                }
            }
            Self::LegacyBudget(slot) => model.put(legacy_budget(&base(*slot))),
            Self::Tamper { nth, deletes } => match model.budgets().get(*nth).map(|&budget| budget.clone()) {
                Some(budget) if *deletes => model.remove(|other| *other == budget),
                Some(mut budget) => {
                    budget["spec"]["selector"] = json!({});
                    model.put(budget);
                }
                None => {}
            },
            Self::Policies(specs) => model.set_policies(&parsed(specs)),
        }
    }
}

pub fn parsed<'a>(specs: &[(&'a str, String)]) -> Vec<(&'a str, Value)> {
    specs.iter().map(|(name, spec)| (*name, serde_json::from_str(spec).unwrap())).collect()
}

impl WorkloadState {
    fn deploy(&self, slot: usize, model: &mut Model) {
        let (kind, called, fixed_track) = WORKLOADS[slot];
        let prefix = format!("{kind}-{called}-");
        let template = |track| json!({"app": "web", "track": fixed_track.or(track)});
        let manifest = with(
            base(slot),
            json!({
                "metadata": {"labels": {"tier": self.is_critical.then_some("critical")}},
                "spec": {"replicas": self.replicas, "template": {"metadata": {"labels": template(self.track)}}},
                "status": {"readyReplicas": self.replicas - usize::from(!self.is_ready)},
            }),
        );
        model.remove(|other| other["kind"] == "Pod" && name(other).starts_with(&prefix));
        for ordinal in 0..self.replicas {
            let pod_name = format!("{prefix}{ordinal}");
            let is_old = self.is_rolling && ordinal == 2;
            let mut labels = template(if is_old { Some("db") } else { self.track });
            labels["role"] = json!((self.has_primary && ordinal == 0).then_some("primary"));
            labels["parent-resource-hash"] = json!(self.has_parent_hash.then(|| parent_hash(slot)));
            if kind == "StatefulSet" {
                labels["statefulset.kubernetes.io/pod-name"] = json!(pod_name);
                model.put(pod(&pod_name, labels, Some(&manifest)));
            } else {
                let set = replica_set(&format!("{prefix}{is_old}"), Some(&manifest));
                labels["pod-template-hash"] = json!(if self.shares_template_hash { "shared" } else { name(&set) });
                model.put(pod(&pod_name, labels, Some(&set)));
                model.put(set);
            }
        }
        let overridden = |manifest, value| annotated(manifest, "trimtab.dev/max-unavailable", value);
        model.put(self.max_unavailable.into_iter().fold(manifest, overridden));
    }
}

/// Each change comes with the number of turns that the reconciler gets before the next. With `None`, it settles.
pub struct Scenario(pub Vec<(Change, Option<usize>)>);

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| writeln!(f, "{step:?}"))
    }
}

pub fn scenario() -> impl Strategy<Value = Scenario> {
    let slot = || 0..WORKLOADS.len();
    let owner = select(&[PodOwner::Job, PodOwner::ReplicaSet, PodOwner::Nobody, PodOwner::Released][..]);
    let theirs = prop_oneof![9 => selector(KEYS, VALUES), 1 => Just(Value::Null)].prop_map(|json| json.to_string());
    let change = prop_oneof![
        10 => (slot(), workload_state()).prop_map(|(slot, workload_state)| Change::Deploy(slot, workload_state)),
        1 => slot().prop_map(Change::Undeploy),
        4 => (owner, option::weighted(0.8, slot())).prop_map(|(owner, like)| Change::ForeignPod(owner, like)),
        3 => (select(&["mine", "web-trimtab"][..]), option::weighted(0.6, theirs)).prop_map(|(name, selector)| Change::UserBudget(name, selector)),
        1 => slot().prop_map(Change::LegacyBudget),
        1 => (0..2usize, any::<bool>()).prop_map(|(nth, deletes)| Change::Tamper { nth, deletes }),
        2 => policies(0.3),
    ];
    (policies(0.0), vec((change, option::of(0..20usize)), 1..12))
        .prop_map(|(first, rest)| Scenario([(first, None)].into_iter().chain(rest).collect()))
}

fn workload_state() -> impl Strategy<Value = WorkloadState> {
    let flags = (weighted(0.85), weighted(0.3), weighted(0.4), weighted(0.2), weighted(0.2), weighted(0.6));
    let max_unavailable = option::weighted(0.2, select(&["0", "0%", "1%", "2", "-1"][..]));
    (select(&[3, 3, 2, 1][..]), option::weighted(0.3, select(&["canary", "web"][..])), flags, max_unavailable).prop_map(
        |(replicas, track, flags, max_unavailable)| {
            let (is_ready, is_critical, has_primary, is_rolling, shares_template_hash, has_parent_hash) = flags;
            WorkloadState {
                replicas,
                is_ready,
                is_critical,
                track,
                has_primary,
                is_rolling,
                shares_template_hash,
                has_parent_hash,
                max_unavailable,
            }
        },
    )
}

/// `idle` is the probability that a policy is suspended, a dry run or invalid.
fn policies(idle: f64) -> impl Strategy<Value = Change> {
    let idleness = select(vec![json!({"suspend": true}), json!({"dryRun": true}), json!({"maxUnavailable": 0})]);
    let flags = (weighted(0.25), weighted(0.1), weighted(0.3), weighted(0.4), weighted(0.4));
    let spec = (flags, select(vec![json!(1), json!("10%")]), weighted(idle), idleness).prop_map(
        |((has_selector, generates_none, by_hash, adopt, keeps), max_unavailable, is_idle, idleness)| {
            let spec = json!({
                "match": if has_selector { json!({"selector": {"matchLabels": {"tier": "critical"}}}) } else { json!({}) },
                "generate": !generates_none,
                "maxUnavailable": max_unavailable,
                "selectPodsBy": if by_hash { "ParentResourceHash" } else { "Selector" },
                "adopt": adopt,
                "deletionPolicy": if keeps { "Keep" } else { "Withdraw" },
            });
            with(spec, if is_idle { idleness } else { json!({}) }).to_string()
        },
    );
    btree_map(select(&["a", "b", "c"][..]), spec, 1..=2).prop_map(|specs| Change::Policies(Vec::from_iter(specs)))
}
