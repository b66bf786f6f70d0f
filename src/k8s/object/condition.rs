//! The conditions in a status. All of the code that sets or reads one does so through this file.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;

/// The API server allows 32 KiB, but a message is for people to read.
const LONGEST_MESSAGE: usize = 4096;

/// The desired status, reason and message of a condition. `holds` stands for the status `True`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionValue {
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl ConditionValue {
    pub fn new(holds: bool, reason: &'static str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { holds, reason, message }
    }

    /// Sets the condition of this type and leaves the others alone. Its `lastTransitionTime` changes only if its status
    /// does.
    pub fn set(&self, type_: &str, conditions: &mut Vec<Condition>, observed_generation: Option<i64>, now: Timestamp) {
        let mut new = Condition {
            type_: type_.into(),
            status: if self.holds { "True" } else { "False" }.into(),
            reason: self.reason.into(),
            message: self.message.clone(),
            observed_generation,
            last_transition_time: Time(now),
        };
        let Some(old) = conditions.iter_mut().find(|old| old.type_ == type_) else { return conditions.push(new) };
        if old.status == new.status {
            new.last_transition_time = old.last_transition_time.clone();
        }
        *old = new;
    }
}

/// The conditions in the status of an object of any kind. A field that is missing is read as empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Conditions {
    conditions: Vec<ObservedCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ObservedCondition {
    #[serde(rename = "type")]
    type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<Timestamp>,
}

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&ObservedCondition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == "True")
    }
}
