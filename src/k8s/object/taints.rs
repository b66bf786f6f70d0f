//! A Node's taints. They are read as values by key and effect, but Kubernetes only lets the whole list be written.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{key::Key, string_map::StringMap};

/// A taint stays untyped, so that `timeAdded` and the fields of a later Kubernetes survive a write.
type Taint = Map<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Taints {
    list: Vec<Taint>,
    pub(super) values: StringMap,
}

fn text<'a>(taint: &'a Taint, field: &str) -> &'a str {
    taint.get(field).and_then(Value::as_str).unwrap_or_default()
}

fn key_of(taint: &Taint) -> Key {
    Key::taint(text(taint, "key"), text(taint, "effect"))
}

impl Taints {
    pub(super) fn parse(spec: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Spec {
            taints: Option<Vec<Taint>>,
        }
        let list = serde_json::from_str::<Option<Spec>>(spec)?.and_then(|spec| spec.taints).unwrap_or_default();
        let values = list.iter().map(|taint| (key_of(taint).name, text(taint, "value"))).collect();
        Ok(Self { list, values })
    }

    /// Returns the whole list with these values set or, for `None`, removed. Other taints keep their content and order.
    pub fn edited<'a>(&self, edits: impl IntoIterator<Item = (&'a Key, Option<&'a str>)>) -> Value {
        let mut list = self.list.clone();
        for (key, value) in edits {
            let place = list.iter().position(|taint| key_of(taint) == *key);
            let replaced = place.map(|place| list.remove(place));
            let (Some(value), Some((name, effect))) = (value, key.name.rsplit_once(':')) else { continue };
            let mut taint = replaced.unwrap_or_default();
            taint.extend([("key", name), ("effect", effect), ("value", value)].map(|(k, v)| (k.into(), v.into())));
            list.insert(place.unwrap_or(list.len()), taint);
        }
        list.into()
    }
}
