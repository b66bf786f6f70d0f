//! Turns a policy's state, findings and problems into its status and its Events.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    api::{APPROVE, Example, Examples, HoldStatus, PolicyStatus},
    findings::{Category, Findings},
    hold::Cause,
    meta::{PolicyMeta, State},
    refusals::refusals,
};
use crate::k8s::{ConditionValue, EventType, NewEvent, ResourceName};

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
    /// What a user should know about the installation, though it does not keep the policy from being in force.
    pub remarks: Vec<String>,
    pub findings: &'a [&'a Findings],
}

/// Computes a policy's status. Conditions keep their times from `previous`, so the same situation gives an equal
/// status.
pub fn status(policy: &PolicyMeta, observed: &Observed, previous: &PolicyStatus, now: Timestamp) -> PolicyStatus {
    let count = |category| observed.findings.iter().map(|it| it.count(&policy.id, category) as i64).sum::<i64>();
    let examples = |category| -> Vec<Example> {
        observed.findings.iter().flat_map(|it| it.examples(&policy.id, category)).take(EXAMPLES).collect()
    };
    let pending = count(Category::Pending);
    // An incomplete count must approve nothing.
    let is_counted = policy.state == State::Unapproved && observed.stalls.is_empty();
    if is_counted && policy.max_changes.is_some_and(|most| pending <= most) {
        // The rest of the status waits until the generation is in force, so that `Ready` never comes early.
        return PolicyStatus { approved_generation: policy.generation, ..previous.clone() };
    }
    // The changes that wait for approval are all of the pending ones.
    let category =
        |cause| if is_counted && cause == Cause::Approval { Category::Pending } else { Category::Held(cause) };
    let holds = Cause::ALL.into_iter().filter(|cause| count(category(*cause)) > 0).map(|cause| HoldStatus {
        cause,
        objects: count(category(cause)),
        examples: examples(category(cause)),
        way_out: match cause {
            Cause::Approval => approval_command(policy),
            _ => cause.way_out().into(),
        },
    });
    let held = observed.findings.iter().flat_map(|it| Cause::ALL.map(|cause| it.objects(&policy.id, category(cause))));
    let refused = observed.findings.iter().flat_map(|it| it.refused(&policy.id));
    let mut status = PolicyStatus {
        observed_generation: policy.generation,
        conditions: Vec::new(),
        matched: count(Category::Matched),
        pending,
        unresolved: count(Category::Unresolved),
        overridden: count(Category::Overridden),
        contested: count(Category::Contested),
        held: BTreeSet::from_iter(held.flatten()).len() as i64,
        holds: holds.collect(),
        refusals: refusals(refused, &previous.refusals, policy.generation, pending == 0, now),
        approved_generation: match policy.max_changes {
            Some(_) if policy.is_active() => policy.generation,
            _ => 0,
        },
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
        (State::Disabled(reason), _) => ConditionValue::new(false, "Disabled", *reason),
        (_, stalls @ [first, ..]) => {
            let messages: Vec<_> = stalls.iter().map(|stall| stall.message.as_str()).collect();
            ConditionValue::new(false, first.reason, messages.join("; "))
        }
        (State::Unapproved, []) => {
            let most = policy.max_changes.unwrap_or_default();
            let message = format!("it would change {pending} objects, and maxChanges is {most}");
            ConditionValue::new(false, "NeedsApproval", format!("{message}; {}", approval_command(policy)))
        }
        (State::AwaitsLedger, []) => ConditionValue::new(false, "NotInstalled", "the ledger is yet to be stored"),
        (State::Suspended, []) => ConditionValue::new(true, "Suspended", "Changes nothing, and holds what it owns"),
        (State::DryRun, []) => {
            ConditionValue::new(true, "DryRun", "Changes nothing; status.pending counts what it would")
        }
        (State::Active, []) => match status.holds.iter().find_map(|hold| Some((hold, hold.cause.stalls_as()?))) {
            Some((hold, reason)) => ConditionValue::new(false, reason, hold.describe()),
            None => ConditionValue::new(true, "InForce", in_force_message(&status, observed)),
        },
    };
    let stalled = ConditionValue::new(!ready.holds, ready.reason, if ready.holds { "" } else { &ready.message });
    for (type_, value) in [("Ready", ready), ("Stalled", stalled)] {
        status.conditions.extend(previous.conditions.iter().find(|old| old.type_ == type_).cloned());
        value.set(type_, &mut status.conditions, Some(policy.generation), now);
    }
    status
}

fn approval_command(PolicyMeta { id, generation, .. }: &PolicyMeta) -> String {
    format!("to approve it, run: kubectl annotate --overwrite {id} {APPROVE}={generation}")
}

impl HoldStatus {
    /// Returns the first example and the way out. It has no count, so that a condition is not rewritten for each object.
    fn describe(&self) -> String {
        let example = self.examples.first().map(|it| format!("{}: {}; ", it.object, it.message));
        example.unwrap_or_default() + &self.way_out
    }
}

fn in_force_message(status: &PolicyStatus, observed: &Observed) -> String {
    let mut message = String::from("In force");
    if !status.missing_resources.is_empty() {
        message += &format!("; the cluster has no {} (as plural.group)", status.missing_resources.join(", "));
    }
    if status.held > 0 {
        message += "; some changes are held back: see status.holds";
    }
    if status.contested > 0 {
        message += "; backing off where another controller keeps reverting it: see status.examples.contested";
    }
    message.extend(observed.remarks.iter().map(|remark| format!("; {remark}")));
    message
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
    // A hold that stalls the policy has its Event already.
    for hold in status.holds.iter().filter(|hold| hold.cause.stalls_as().is_none()) {
        if is_new_spec || previous.holds.iter().all(|old| old.cause != hold.cause) {
            events.push(NewEvent { type_: EventType::Warning, reason: "Held".into(), note: hold.describe() });
        }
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
