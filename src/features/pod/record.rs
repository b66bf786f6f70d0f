//! The annotation that says which policy has set which fields of a Pod.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::k8s::Object;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    /// This has every policy that matched the Pod, by name.
    pub policies: BTreeMap<String, Outcome>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outcome {
    /// A digest of the policy's defaults at that time.
    pub defaults: String,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub set: BTreeSet<String>,
    /// Each of these fields has the reason why it was left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, String>,
    /// Each of these fields names what had given it another default first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub filled_by: BTreeMap<String, String>,
}

impl Outcome {
    pub fn describe_left_out(&self) -> impl Iterator<Item = String> {
        self.left_out.iter().map(|(field, why)| format!("{field} is left out: {why}"))
    }

    pub fn describe_filled(&self) -> impl Iterator<Item = String> {
        self.filled_by.iter().map(|(field, by)| format!("{field} comes from {by}"))
    }
}

impl Record {
    pub const ANNOTATION: &str = "trimtab.dev/pod-defaults";

    pub fn of(pod: &Object) -> Option<Self> {
        serde_json::from_str(pod.annotation(Self::ANNOTATION)?).ok()
    }
}
