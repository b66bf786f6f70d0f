//! Turns a policy's state, findings and problems into its status and its Events.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::de::IgnoredAny;

use super::{
    api::{Example, Examples, PolicyStatus},
    findings::{Category, Findings},
    meta::{PolicyMeta, State},
};
use crate::k8s::{ConditionValue, EventType, NewEvent, Object, ResourceName};

/// A status names this many objects for each of its counts.
const EXAMPLES: usize = 3;

/// A problem that only a person can fix. It makes the policy's `Stalled` condition true.
pub struct Stall {
    pub reason: &'static str,
    pub message: String,
}

/// What the controllers and the caches show about one policy.
pub struct Observed<'a> {
    pub stalls: Vec<Stall>,
    /// The policy names these resources, and the cluster does not have them.
    pub missing: Vec<&'a ResourceName>,
    pub findings: &'a [&'a Findings],
}

/// Computes a policy's status. Conditions keep their times from `previous`, so the same situation gives an equal
/// status.
pub fn status(policy: &PolicyMeta, observed: &Observed, previous: &PolicyStatus, now: Timestamp) -> PolicyStatus {
    let count = |category| observed.findings.iter().map(|it| it.count(&policy.id, category) as i64).sum();
    let examples =
        |category| observed.findings.iter().flat_map(|it| it.examples(&policy.id, category)).take(EXAMPLES).collect();
    let mut status = PolicyStatus {
        observed_generation: policy.generation,
        conditions: Vec::new(),
        matched: count(Category::Matched),
        pending: count(Category::Pending),
        unresolved: count(Category::Unresolved),
        overridden: count(Category::Overridden),
        contested: count(Category::Contested),
        examples: Examples {
            matched: examples(Category::Matched),
            pending: examples(Category::Pending),
            unresolved: examples(Category::Unresolved),
            overridden: examples(Category::Overridden),
            contested: examples(Category::Contested),
        },
        missing_resources: observed.missing.iter().map(ToString::to_string).collect(),
    };
    let ready = match (&policy.state, &observed.stalls[..]) {
        (State::Invalid(invalid), _) => ConditionValue::new(false, "Invalid", invalid.to_string()),
        (_, stalls @ [first, ..]) => {
            let messages: Vec<_> = stalls.iter().map(|stall| stall.message.as_str()).collect();
            ConditionValue::new(false, first.reason, messages.join("; "))
        }
        (State::Suspended, []) => ConditionValue::new(true, "Suspended", "Changes nothing, and holds what it owns"),
        (State::DryRun, []) => {
            ConditionValue::new(true, "DryRun", "Changes nothing; status.pending counts what it would")
        }
        (State::Active, []) => ConditionValue::new(true, "InForce", in_force_message(&status)),
    };
    let stalled = ConditionValue::new(!ready.holds, ready.reason, if ready.holds { "" } else { &ready.message });
    for (type_, value) in [("Ready", ready), ("Stalled", stalled)] {
        status.conditions.extend(previous.conditions.iter().find(|old| old.type_ == type_).cloned());
        value.set(type_, &mut status.conditions, Some(policy.generation), now);
    }
    status
}

fn in_force_message(status: &PolicyStatus) -> String {
    let mut message = String::from("In force");
    if !status.missing_resources.is_empty() {
        message += &format!("; the cluster has no {} (as plural.group)", status.missing_resources.join(", "));
    }
    if status.contested > 0 {
        message += "; backing off where another controller keeps reverting it: see status.examples.contested";
    }
    message
}

impl PolicyStatus {
    /// Reads the status that is stored on a policy.
    pub fn of(policy: &Object) -> Self {
        let (IgnoredAny, status) = policy.spec_and_status();
        status
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    /// Whether the status describes this generation, and says that it is ready.
    pub fn is_ready_at(&self, generation: i64) -> bool {
        self.observed_generation == generation && self.ready().is_some_and(|ready| ready.status == "True")
    }
}

/// Returns the Events to record when the status changes from `previous` to `status`.
pub fn events(previous: &PolicyStatus, status: &PolicyStatus) -> Vec<NewEvent> {
    let mut events = Vec::new();
    let is_new_spec = previous.observed_generation != status.observed_generation;
    if let Some(ready) = status.ready()
        && (is_new_spec || previous.ready().is_none_or(|old| old.reason != ready.reason))
    {
        let type_ = if ready.status == "True" { EventType::Normal } else { EventType::Warning };
        events.push(NewEvent { type_, reason: ready.reason.clone(), note: ready.message.clone() });
    }
    for (reason, before, examples) in [
        ("Unresolved", previous.unresolved, &status.examples.unresolved),
        ("Contested", previous.contested, &status.examples.contested),
    ] {
        if let Some(Example { object, message }) = examples.first().filter(|_| before == 0 || is_new_spec) {
            let note = format!("{object}: {message}");
            events.push(NewEvent { type_: EventType::Warning, reason: reason.into(), note });
        }
    }
    events
}
