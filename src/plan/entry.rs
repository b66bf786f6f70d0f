//! One object's entry in a plan, which has its changes and notes on why other changes do not happen.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::json_text::JsonText;
use crate::{
    k8s::{Object, ResourceName},
    policy::{Category, Cause, Finding, MatchResult, Policies, PolicyId, PolicyMeta, State, Target},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Set,
    Change,
    Withdraw,
    /// The value stays the same, and the policy becomes its owner.
    Adopt,
    /// The value stays the same, and the policy gives up owning it.
    Release,
}

/// A change to one key of an object, or to a whole object such as its budget.
#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    /// The kind of thing that changes, such as `label` or `budget`.
    pub what: &'static str,
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<JsonText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<JsonText>,
    pub policy: Option<PolicyId>,
    pub reason: String,
    /// The old and new lines of a whole object. The text output shows their difference instead of `from` and `to`.
    #[serde(skip)]
    pub lines: Option<Box<[BTreeSet<String>; 2]>>,
}

/// What a note is about, from the most to the least important. Only a verbose plan shows the last two beside an
/// object's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    /// Something that is asked for cannot be done, or cannot be foreseen.
    Problem,
    /// A change is held back, because it would do harm or is refused.
    Held,
    /// A change is made, and has an effect that its author may not expect.
    Warning,
    /// The policy is a dry run, or is suspended.
    NotInForce,
    /// Another policy wins.
    Overridden,
    /// The policy matches, but its own rules say to leave the object unchanged.
    Declined,
    /// The object already has what the policy asks for.
    InPlace,
    /// The policy does not match the object.
    Unmatched,
}

/// An explanation of why a policy does not change an object.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub topic: Topic,
    pub policy: Option<PolicyId>,
    pub message: Cow<'static, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

impl Note {
    pub fn new(topic: Topic, policy: &PolicyId, message: impl Into<Cow<'static, str>>) -> Self {
        Self { topic, policy: Some(policy.clone()), message: message.into(), cause: None }
    }

    /// Returns a note that is about no policy in particular.
    pub fn general(topic: Topic, message: String) -> Self {
        Self { topic, policy: None, message: message.into(), cause: None }
    }

    pub fn held(cause: Cause, policy: Option<&PolicyId>, message: &str) -> Self {
        let message = format!("{message}; {}", cause.way_out()).into();
        Self { topic: Topic::Held, policy: policy.cloned(), message, cause: Some(cause) }
    }

    /// Whether the note is marked, and counts among the plan's problems.
    pub(super) fn needs_attention(&self) -> bool {
        self.topic <= Topic::Warning
    }

    /// Returns a note on why the policy does not match the object, or `None` if it does match.
    pub fn of_match(policy: &PolicyMeta, target: &Target, result: MatchResult) -> Option<Self> {
        match result {
            MatchResult::Unknown => Some(Self::of_unknown_match(policy, target)),
            MatchResult::Fails => Some(Self::new(Topic::Problem, &policy.id, MatchResult::FAILURE)),
            MatchResult::Matches => None,
            MatchResult::Differs(why) => Some(Self::new(Topic::Unmatched, &policy.id, why)),
        }
    }

    pub fn of_unknown_match(policy: &PolicyMeta, target: &Target) -> Self {
        if policy.scope.reads("user") || policy.scope.reads("node") {
            return Self::new(Topic::Declined, &policy.id, "its condition reads a creator or a Node that is not known");
        }
        let message = if policy.lacks(&target.namespace, ResourceName::NAMESPACES) {
            format!("it depends on the Namespace {}, which is not among the objects", target.namespace_name())
        } else {
            "it depends on an owner or a cluster value that is not known".into()
        };
        Self::new(Topic::Problem, &policy.id, message)
    }

    /// Turns a finding into a note. Returns `None` for a finding that the plan shows as a change, or not at all.
    pub fn of_finding(policies: &Policies, Finding { policy, category, message, .. }: &Finding) -> Option<Self> {
        let state = policies.meta(policy).map(|meta| &meta.state);
        let (topic, prefix) = match (category, state) {
            (Category::Pending, Some(State::DryRun)) => (Topic::NotInForce, "but for dryRun, it would "),
            (Category::Pending, Some(State::Suspended)) => (Topic::NotInForce, "but for suspend, it would "),
            (Category::Unresolved | Category::Contested | Category::Obstructed, _) => (Topic::Problem, ""),
            (Category::Held(cause), _) => return Some(Self::held(*cause, Some(policy), message)),
            (Category::Overridden, _) => (Topic::Overridden, ""),
            (Category::Pending | Category::Matched | Category::NoLongerNamed, _) => return None,
        };
        Some(Self::new(topic, policy, format!("{prefix}{message}")))
    }
}

/// Everything that the plan says about one object.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub resource: ResourceName,
    pub kind: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
}

impl Entry {
    pub(super) fn new(Object { id, kind, .. }: &Object) -> Self {
        let (resource, namespace, name) = (id.resource.clone(), id.namespace.clone(), id.name.clone());
        Self { resource, kind: kind.api.kind.clone(), namespace, name, changes: Vec::new(), notes: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.notes.is_empty()
    }
}
