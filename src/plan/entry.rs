//! What a plan says of one object: its changes, and notes on why other things do not happen.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use crate::{
    k8s::{Object, ResourceName},
    policy::{Category, Finding, MatchResult, Policies, PolicyId, PolicyMeta, State},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Set,
    Change,
    Withdraw,
    /// The value stays, and becomes the policy's.
    Adopt,
    /// The value stays, and is no longer the policy's.
    Release,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    /// This is a word such as `label` or `budget`.
    pub what: &'static str,
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
    pub policy: Option<PolicyId>,
    pub reason: String,
    /// For a whole object, the text shows the difference of these two sets of lines in place of `from` and `to`.
    #[serde(skip)]
    pub lines: Option<[BTreeSet<String>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    /// Something that is asked for cannot be done, or cannot be foreseen.
    Problem,
    /// The policy is a dry run, or is suspended.
    NotInForce,
    /// Another policy wins.
    Overridden,
    /// The policy matches, and its own rules leave the object be.
    Declined,
    /// It is done already.
    InPlace,
    Unmatched,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub topic: Topic,
    pub policy: Option<PolicyId>,
    pub message: Cow<'static, str>,
}

impl Note {
    pub fn new(topic: Topic, policy: &PolicyId, message: impl Into<Cow<'static, str>>) -> Self {
        Self { topic, policy: Some(policy.clone()), message: message.into() }
    }

    /// Says why a policy does not match the object. There is no note if it does.
    pub fn of_match(policy: &PolicyMeta, object: &Object, result: MatchResult) -> Option<Self> {
        match result {
            MatchResult::Unknown => Some(Self::of_unknown_namespace(policy, object)),
            MatchResult::Matches => None,
            MatchResult::Differs(why) => Some(Self::new(Topic::Unmatched, &policy.id, why)),
        }
    }

    pub fn of_unknown_namespace(policy: &PolicyMeta, object: &Object) -> Self {
        let message = format!("it depends on the Namespace {}, which is not among the objects", object.id.namespace);
        Self::new(Topic::Problem, &policy.id, message)
    }

    pub fn of_finding(policies: &Policies, Finding { policy, category, message, .. }: &Finding) -> Option<Self> {
        let (topic, message) = match (category, policies.meta(policy).map(|meta| &meta.state)) {
            (Category::Pending, Some(State::DryRun)) => {
                (Topic::NotInForce, format!("but for dryRun, it would {message}"))
            }
            (Category::Pending, Some(State::Suspended)) => {
                (Topic::NotInForce, format!("but for suspend, it would {message}"))
            }
            (Category::Unresolved | Category::Contested | Category::Obstructed, _) => {
                (Topic::Problem, message.to_string())
            }
            (Category::Overridden, _) => (Topic::Overridden, message.to_string()),
            (Category::Pending | Category::Matched | Category::Leftover, _) => return None,
        };
        Some(Self::new(topic, policy, message))
    }
}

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
