//! Builds the variables that templates see, such as `object` and `namespace`.

use std::cell::OnceCell;

use minijinja::{
    Value,
    value::{Serde, ValueKind},
};
use serde_json::json;

use super::reads::Reads;
use crate::{
    k8s::{Field, Key, Object, Paths},
    policy::{
        api::{RECORD, REPLACED},
        target::{Related, Target},
    },
};

/// Each variable is built when the first template reads it.
pub struct Variables<'a> {
    target: &'a Target<'a>,
    keys: &'a dyn Fn(Field) -> Vec<(&'a str, &'a str)>,
    object: OnceCell<Value>,
    namespace: OnceCell<Value>,
    workload: OnceCell<Value>,
    cron_job: OnceCell<Value>,
    node: OnceCell<Value>,
}

impl<'a> Variables<'a> {
    /// `keys` gives the target's own labels, annotations or taints as templates are to see them.
    pub fn new(target: &'a Target, keys: &'a dyn Fn(Field) -> Vec<(&'a str, &'a str)>) -> Self {
        let (object, namespace, workload, cron_job, node) = Default::default();
        Self { target, keys, object, namespace, workload, cron_job, node }
    }

    /// Returns the parts of a variable that a template reads, or `None` if any of them is not known.
    pub(super) fn get(&self, name: &str, Reads { paths: reads, kept }: &Reads) -> Option<Value> {
        let (related, cell) = match name {
            "workload" => (&self.target.workload, &self.workload),
            "cronJob" => (&self.target.cron_job, &self.cron_job),
            "node" => (&self.target.node, &self.node),
            "cluster" => return self.target.cluster.as_ref().map(|values| narrow(values, reads)),
            "user" => return self.target.user.map(|user| narrow(&Serde(user).into(), reads)),
            "namespace" if !self.target.is_a_namespace() => (&self.target.namespace, &self.namespace),
            "object" | "namespace" => return self.own(reads, kept),
            _ => return self.target.variables.get(name).map(|value| narrow(value, reads)),
        };
        match related {
            Related::Unknown => None,
            Related::Absent => Some(narrow(&Value::UNDEFINED, reads)),
            Related::Known(other) => other.kept.covers(kept).then(|| {
                let strings = |field| other.strings(field).iter();
                narrow(cell.get_or_init(|| assemble(other, strings)), reads)
            }),
        }
    }

    /// Returns the target itself, as the variable `object`.
    fn own(&self, reads: &Paths, kept: &Paths) -> Option<Value> {
        let object = self.target.object;
        let reads_metadata = |name| reads.get("metadata").and_then(|metadata| metadata.get(name)).is_some();
        // The API server fills in a generated name, the uid and the creation time only after admission.
        let reads_unset_field = object.id.name.is_empty() && reads_metadata("name")
            || object.created.is_none() && (reads_metadata("uid") || reads_metadata("creationTimestamp"));
        (!reads_unset_field && object.kept.covers(kept)).then(|| {
            narrow(self.object.get_or_init(|| assemble(object, |field| (self.keys)(field).into_iter())), reads)
        })
    }
}

/// Rebuilds a manifest from a cached object. It has only the labels, annotations and taints that `strings` gives.
fn assemble<'a, I: Iterator<Item = (&'a str, &'a str)>>(object: &Object, strings: impl Fn(Field) -> I) -> Value {
    let mut manifest = object.fields().unwrap_or_else(|_| json!({}));
    let mut metadata = json!({});
    for field in Field::IN_METADATA {
        metadata[field.plural()] = strings(field).filter(|(name, _)| ![RECORD, REPLACED].contains(name)).collect();
    }
    for (name, value) in [("name", &object.id.name), ("namespace", &object.id.namespace)] {
        if !value.is_empty() {
            metadata[name] = json!(value);
        }
    }
    if let Some(taints) = &object.taints {
        let hidden =
            object.strings(Field::Taint).keys().filter(|name| !strings(Field::Taint).any(|(it, _)| it == *name));
        let hidden = Vec::from_iter(hidden.map(|name| Key::new(Field::Taint, name)));
        let visible = taints.edited(hidden.iter().map(|key| (key, None)));
        json_patch::merge(&mut manifest, &json!({"spec": {"taints": visible}}));
    }
    let api = &object.kind.api;
    json_patch::merge(&mut manifest, &json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata}));
    Value::from(Serde(manifest))
}

/// Cuts a value down to the paths that a template reads.
///
/// A missing map on the way to a path becomes an empty one, so that `a.b.c | default(…)` works when `a.b` is
/// missing too. A template cannot notice that, because one that reads `a.b` itself gets it unchanged.
fn narrow(value: &Value, reads: &Paths) -> Value {
    match (reads, value.kind()) {
        (Paths::Whole, ValueKind::None) => Value::UNDEFINED,
        (Paths::Within(children), ValueKind::Map | ValueKind::Undefined | ValueKind::None) => Value::from_pairs(
            children
                .iter()
                .map(|(name, below)| (name.as_str(), narrow(&value.get_attr(name).unwrap_or_default(), below))),
        ),
        _ => value.clone(),
    }
}
