//! Random objects and policies. They draw on few keys and values, so that they collide.

use std::{collections::BTreeMap, fmt};

use proptest::{bool::weighted, collection::btree_map, option, prelude::*, sample::select};
use serde_json::{Value, json};

use super::fixture::{Cluster, Named, annotated, config_map, declared, labelled, namespace, pod, replica_set};
use crate::{
    k8s::Digest,
    policy::{IGNORE, api::RECORD},
    testing::{selector, with},
};

const LABELS: &[&str] = &["team", "tier", "example.com/app"];
const ANNOTATIONS: &[&str] = &["note", "example.com/a.b"];
const VALUES: &[&str] = &["a", "b", ""];
/// No policy names these keys.
pub const BYSTANDERS: [&str; 2] = ["keep", "odd~0/~1"];
const SOURCES: &[&str] = &[
    "a",
    "a",
    "b",
    "b",
    "",
    "{{ namespace.metadata.labels.team }}",
    "{{ namespace.metadata.labels.tier | default('') }}",
    "{{ object.metadata.labels.team | default('b') }}",
    "{{ object.metadata.labels.tier }}",
    "{{ object.metadata.annotations.note | default('') }}",
    "{{ object.data.text }}",
    "{{ object.data.text }}",
];

#[derive(Clone)]
pub struct Case {
    /// This is the object as its author wrote it, with no record.
    pub original: Value,
    pub earlier: Vec<Named<'static>>,
    /// Someone applies this merge patch after the object has been repaired under the earlier policies.
    edit: Value,
    pub policies: Vec<Named<'static>>,
    around: Vec<Value>,
}

impl Case {
    pub fn cluster(&self, policies: &[Named]) -> Cluster {
        self.around.iter().fold(Cluster::new(policies), Cluster::knowing)
    }

    /// Whether some current policy selects by or reads a key that, through any others, depends on it.
    pub fn has_a_circle(&self) -> bool {
        let reads = |reader: &Value, writer: &Value| {
            let (scope, text) = (reader["match"].to_string(), reader.to_string());
            ["labels", "annotations"].iter().any(|field| {
                let mut keys = writer[field].as_object().into_iter().flatten();
                keys.any(|(key, _)| scope.contains(key) || text.contains(&format!("object.metadata.{field}.{key}")))
            })
        };
        let mut left: Vec<&Value> = self.policies.iter().map(|(_, spec)| spec).collect();
        while let Some(free) = left.iter().position(|reader| !left.iter().any(|writer| reads(reader, writer))) {
            left.remove(free);
        }
        !left.is_empty()
    }

    /// Returns the cluster under the current policies, and the object after the earlier policies and the edit.
    pub fn present(&self) -> (Cluster, Value) {
        let earlier = self.cluster(&self.earlier);
        (earlier.then(&self.policies), with(earlier.repair(&self.original).manifest, self.edit.clone()))
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { original, earlier, edit, policies, around } = self;
        let (earlier, policies, around) = (json!(earlier), json!(policies), json!(around));
        write!(f, "\noriginal {original}\nearlier {earlier}\nedit {edit}\npolicies {policies}\naround {around}")
    }
}

pub fn case() -> impl Strategy<Value = Case> {
    let namespace = option::weighted(0.85, strings(LABELS, VALUES).prop_map(|labels| namespace(json!(labels))));
    let controller = option::weighted(0.7, selector(LABELS, VALUES).prop_map(replica_set));
    (original(), policies(), edit(), policies(), weighted(0.5), namespace, controller).prop_map(
        |(original, earlier, edit, mut policies, some_stay, namespace, controller)| {
            if some_stay {
                policies = Vec::from_iter(BTreeMap::from_iter(earlier.iter().cloned().chain(policies)));
            }
            Case { original, earlier, edit, policies, around: namespace.into_iter().chain(controller).collect() }
        },
    )
}

fn strings(
    keys: &'static [&str],
    values: &'static [&str],
) -> impl Strategy<Value = BTreeMap<&'static str, &'static str>> {
    btree_map(select(keys), select(values), 0..=2)
}

fn original() -> impl Strategy<Value = Value> {
    let texts = ["a", "Team A/B", "東京", " -zürich.\n", "\"\\", &"x.".repeat(50)].map(String::from).to_vec();
    let maps = (option::weighted(0.7, strings(LABELS, VALUES)), option::of(strings(ANNOTATIONS, VALUES)));
    // The ballast is near the size at which an annotation stops fitting, or the one at which the record does.
    let ballast = option::weighted(0.06, prop_oneof![257_600..258_100usize, 261_700..262_050usize]);
    (0..4, maps, select(texts), weighted(0.3), ballast).prop_map(
        |(kind, (labels, annotations), text, more, ballast)| {
            let manifest = [config_map, config_map, pod, namespace][kind as usize](json!(labels));
            let mut manifest = with(annotated(manifest, json!(annotations)), json!({"data": {"text": text}}));
            if more {
                manifest = annotated(labelled(manifest, json!({BYSTANDERS[0]: "a"})), json!({BYSTANDERS[1]: "a"}));
            }
            ballast
                .into_iter()
                .fold(manifest, |manifest, bytes| annotated(manifest, json!({"ballast": "x".repeat(bytes)})))
        },
    )
}

fn edit() -> impl Strategy<Value = Value> {
    let forged = (select(&["p", "q", "unknown"][..]), select(LABELS)).prop_map(|(policy, label)| {
        let a = Digest::of("a").to_string();
        let owned = json!({"labels": {label: a, BYSTANDERS[0]: a}, "annotations": {BYSTANDERS[1]: a, RECORD: a}});
        json!({"v": 1, "owners": {format!("MetadataPolicy/{policy}"): owned}}).to_string()
    });
    let damaged = select(&["", "{\"v\":1,", r#"{"v":1,"owners":{"":{"labels":{"team":"?"}}}}"#, r#"{"v":2}"#][..]);
    let record =
        prop_oneof![2 => forged.prop_map(Some), 2 => damaged.prop_map(|text| Some(text.into())), 1 => Just(None)];
    prop_oneof![
        4 => Just(json!({})),
        3 => (select(LABELS), option::of(select(VALUES))).prop_map(|(key, value)| json!({"metadata": {"labels": {key: value}}})),
        1 => select(LABELS).prop_map(|label| declared(labelled(json!({}), json!({label: "a"})), label)),
        1 => Just(annotated(json!({}), json!({IGNORE: "true"}))),
        3 => record.prop_map(|record| json!({"metadata": {"annotations": {RECORD: record}}})),
    ]
}

fn policies() -> impl Strategy<Value = Vec<Named<'static>>> {
    let scope = (option::weighted(0.4, selector(LABELS, VALUES)), option::weighted(0.2, selector(LABELS, VALUES)));
    let keys = (strings(LABELS, SOURCES), strings(ANNOTATIONS, SOURCES));
    let flags = (weighted(0.4), weighted(0.2), weighted(0.1), weighted(0.1), weighted(0.05));
    let spec = (scope, keys, 0..2, flags).prop_map(
        |((selector, namespaces), (mut labels, annotations), priority, (enforce, adopt, suspend, dry_run, invalid))| {
            labels.extend(invalid.then_some(("not~valid", "a")));
            json!({
                "match": {"selector": selector, "namespaceSelector": namespaces},
                "mode": if enforce { "Enforce" } else { "Default" },
                "labels": labels, "annotations": annotations,
                "priority": priority, "adopt": adopt, "suspend": suspend, "dryRun": dry_run,
            })
        },
    );
    btree_map(select(&["p", "q", "r", "s"][..]), spec, 1..=3).prop_map(Vec::from_iter)
}
