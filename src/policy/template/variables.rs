//! What templates see.

use std::cell::OnceCell;

use minijinja::{
    Value,
    value::{Serde, ValueKind},
};
use serde_json::json;

use crate::{
    k8s::{Field, Key, Object, Paths},
    policy::{
        api::RECORD,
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
}

impl<'a> Variables<'a> {
    /// `keys` gives the target's own labels, annotations or taints as templates are to see them.
    pub fn new(target: &'a Target, keys: &'a dyn Fn(Field) -> Vec<(&'a str, &'a str)>) -> Self {
        Self { target, keys, object: OnceCell::new(), namespace: OnceCell::new(), workload: OnceCell::new() }
    }

    /// The parts of a variable that `reads` reaches, or `None` if any of them is not known.
    /// `kept` is the same without the basics, which is what the cache must have kept.
    pub(super) fn get(&self, name: &str, reads: &Paths, kept: &Paths) -> Option<Value> {
        let (related, cell) = match name {
            "workload" => (&self.target.workload, &self.workload),
            "namespace" if !self.target.is_a_namespace() => (&self.target.namespace, &self.namespace),
            "object" | "namespace" => return self.own(reads, kept),
            _ => {
                return self.target.variables.iter().find(|(it, _)| *it == name).map(|(_, value)| narrow(value, reads));
            }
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

    fn own(&self, reads: &Paths, kept: &Paths) -> Option<Value> {
        let object = self.target.object;
        let reads_metadata = |name| reads.get("metadata").and_then(|metadata| metadata.get(name)).is_some();
        // The API server fills these in after admission.
        let is_early = object.id.name.is_empty() && reads_metadata("name")
            || object.created.is_none() && (reads_metadata("uid") || reads_metadata("creationTimestamp"));
        (!is_early && object.kept.covers(kept)).then(|| {
            narrow(self.object.get_or_init(|| assemble(object, |field| (self.keys)(field).into_iter())), reads)
        })
    }
}

fn assemble<'a, I: Iterator<Item = (&'a str, &'a str)>>(object: &Object, strings: impl Fn(Field) -> I) -> Value {
    let mut manifest = object.fields().unwrap_or_else(|_| json!({}));
    let mut metadata = json!({});
    for field in Field::IN_METADATA {
        metadata[field.plural()] = strings(field).filter(|(name, _)| *name != RECORD).collect();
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
        json_patch::merge(
            &mut manifest,
            &json!({"spec": {"taints": taints.edited(hidden.iter().map(|key| (key, None)))}}),
        );
    }
    let api = &object.kind.api;
    json_patch::merge(&mut manifest, &json!({"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata}));
    Value::from(Serde(manifest))
}

/// A missing map on the way to a path becomes an empty one, so that `a.b.c | default(…)` works
/// when `a.b` is missing too. No template can tell: it would be reading `a.b` itself.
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
