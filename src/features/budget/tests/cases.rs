//! Random histories of one namespace. They draw on few names and labels, so that they collide.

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

/// Kind, name and the track that it selects by besides `app: web`. Selectors cannot be edited.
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
    Deploy(usize, Shape),
    Undeploy(usize),
    /// A pod that is no workload's, with the labels of one of [`WORKLOADS`].
    Stray(Owner, Option<usize>),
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
pub enum Owner {
    Job,
    ReplicaSet,
    Nobody,
    /// It has lost the label that its controller selected it by, and kept the others.
    Released,
}

#[derive(Clone, Debug)]
pub struct Shape {
    replicas: usize,
    is_ready: bool,
    is_critical: bool,
    track: Option<&'static str>,
    has_primary: bool,
    /// One pod is still of the revision before, which had another track.
    is_rolling: bool,
    /// The same as a sibling's, as when their templates are equal.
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
            Self::Deploy(slot, shape) => shape.deploy(*slot, model),
            Self::Undeploy(slot) => model.remove(|other| other["metadata"]["uid"] == base(*slot)["metadata"]["uid"]),
            Self::Stray(owner, None) => model.remove(|other| name(other) == format!("{owner:?}")),
            Self::Stray(owner, Some(slot)) => {
                let (controller, more) = match owner {
                    Owner::Job => (Some(job()), json!({})),
                    Owner::ReplicaSet => (Some(replica_set("bare", None)), json!({"pod-template-hash": "bare"})),
                    Owner::Nobody => (None, json!({})),
                    Owner::Released => (None, json!({"app": null, "parent-resource-hash": parent_hash(*slot)})),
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

impl Shape {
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

/// Each change comes with how many turns the reconciler gets before the next; `None` lets it settle.
pub struct History(pub Vec<(Change, Option<usize>)>);

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| writeln!(f, "{step:?}"))
    }
}

pub fn history() -> impl Strategy<Value = History> {
    let slot = || 0..WORKLOADS.len();
    let owner = select(&[Owner::Job, Owner::ReplicaSet, Owner::Nobody, Owner::Released][..]);
    let theirs = prop_oneof![9 => selector(KEYS, VALUES), 1 => Just(Value::Null)].prop_map(|json| json.to_string());
    let change = prop_oneof![
        10 => (slot(), shape()).prop_map(|(slot, shape)| Change::Deploy(slot, shape)),
        1 => slot().prop_map(Change::Undeploy),
        4 => (owner, option::weighted(0.8, slot())).prop_map(|(owner, like)| Change::Stray(owner, like)),
        3 => (select(&["mine", "web-trimtab"][..]), option::weighted(0.6, theirs)).prop_map(|(name, selector)| Change::UserBudget(name, selector)),
        1 => slot().prop_map(Change::LegacyBudget),
        1 => (0..2usize, any::<bool>()).prop_map(|(nth, deletes)| Change::Tamper { nth, deletes }),
        2 => policies(0.3),
    ];
    (policies(0.0), vec((change, option::of(0..20usize)), 1..12))
        .prop_map(|(first, rest)| History([(first, None)].into_iter().chain(rest).collect()))
}

fn shape() -> impl Strategy<Value = Shape> {
    let flags = (weighted(0.85), weighted(0.3), weighted(0.4), weighted(0.2), weighted(0.2), weighted(0.6));
    let max_unavailable = option::weighted(0.2, select(&["0", "0%", "1%", "2", "-1"][..]));
    (select(&[3, 3, 2, 1][..]), option::weighted(0.3, select(&["canary", "web"][..])), flags, max_unavailable).prop_map(
        |(replicas, track, flags, max_unavailable)| {
            let (is_ready, is_critical, has_primary, is_rolling, shares_template_hash, has_parent_hash) = flags;
            Shape {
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

/// `idle` is how likely a policy is not to be in force.
fn policies(idle: f64) -> impl Strategy<Value = Change> {
    let idleness = select(vec![json!({"suspend": true}), json!({"dryRun": true}), json!({"maxUnavailable": 0})]);
    let flags = (weighted(0.25), weighted(0.1), weighted(0.3), weighted(0.4), weighted(0.4));
    let spec = (flags, select(vec![json!(1), json!("10%")]), weighted(idle), idleness).prop_map(
        |((is_choosy, abstains, by_hash, adopt, keeps), max_unavailable, is_idle, idleness)| {
            let spec = json!({
                "match": if is_choosy { json!({"selector": {"matchLabels": {"tier": "critical"}}}) } else { json!({}) },
                "generate": !abstains,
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
