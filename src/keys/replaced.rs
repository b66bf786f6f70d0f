//! The annotation in which an object keeps the values that Trimtab has replaced, so that they can be restored.
//!
//! ```json
//! {"v":1,"labels":{"pod-security.kubernetes.io/enforce":"privileged"},"seal":"…"}
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{record::ByField, seal::Seal};
use crate::{
    k8s::{Key, Object},
    policy::api::REPLACED,
};

const VERSION: u32 = 1;
/// A longer value is not recorded.
const LONGEST_VALUE: usize = 1024;
/// The limit on all names and values that are recorded on one object.
const MOST_BYTES: usize = 4 * 1024;

/// Trimtab restores with its own rights. So it records only a value that was stored on the object, which validators
/// have therefore accepted, and it seals the values to the object's uid.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replaced(pub BTreeMap<Key, String>);

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    #[serde(flatten)]
    values: ByField,
    #[serde(skip_serializing_if = "Option::is_none")]
    seal: Option<String>,
}

impl Replaced {
    /// Reads an object's replaced values. There are none if they lack the seal that they should have.
    pub fn of(object: &Object, seal: impl FnOnce() -> Option<Seal>) -> Self {
        match object.annotation(REPLACED).map(serde_json::from_str) {
            Some(Ok(Stored { v: VERSION, values, seal: found }))
                if seal().is_none_or(|seal| found == seal.sign(&values)) =>
            {
                Self(values.iter().map(|(key, value)| (key, value.clone())).collect())
            }
            _ => Self::default(),
        }
    }

    /// Records the value in place of any earlier one, if there is room.
    pub fn insert(&mut self, key: &Key, value: &str) {
        self.0.remove(key);
        let others: usize = self.0.iter().map(|(key, value)| key.name.len() + value.len()).sum();
        if value.len() <= LONGEST_VALUE && others + key.name.len() + value.len() <= MOST_BYTES {
            self.0.insert(key.clone(), value.into());
        }
    }

    pub fn to_annotation(&self, seal: Option<Seal>) -> Option<String> {
        let mut values = ByField::default();
        self.0.iter().for_each(|(key, value)| values.insert(key, value.clone()));
        let stored = Stored { v: VERSION, seal: seal.and_then(|seal| seal.sign(&values)), values };
        serde_json::to_string(&stored).ok().filter(|_| !self.0.is_empty())
    }
}
