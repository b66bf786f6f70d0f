//! One condition in a status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// A condition's message is for people; the API server allows 32 KiB.
const LONGEST_MESSAGE: usize = 4096;

/// What a condition is to say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Statement {
    pub fn new(holds: bool, reason: &'static str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { holds, reason, message }
    }

    /// Other conditions stay, and this one keeps its time unless its status changes.
    pub fn record(&self, type_: &str, conditions: &mut Vec<Condition>, now: Timestamp) {
        let mut new = Condition {
            type_: type_.into(),
            status: if self.holds { "True" } else { "False" }.into(),
            reason: self.reason.into(),
            message: self.message.clone(),
            observed_generation: None,
            last_transition_time: Time(now),
        };
        let Some(old) = conditions.iter_mut().find(|old| old.type_ == type_) else { return conditions.push(new) };
        if old.status == new.status {
            new.last_transition_time = old.last_transition_time.clone();
        }
        *old = new;
    }
}
