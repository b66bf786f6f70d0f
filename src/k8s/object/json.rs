//! Helpers for reading JSON without copying it.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// A JSON string, which is copied only if it has escapes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Borrowed<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Borrow<str> for Borrowed<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A JSON object whose members are not parsed yet.
pub(super) type Members<'a> = BTreeMap<Borrowed<'a>, &'a RawValue>;

/// Removes every null member, at any depth. The API server treats them as absent, and Helm's output is full of them.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Lists the items of an array. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// Returns a string's text. Anything else reads as empty, as an absent field does in Kubernetes.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
