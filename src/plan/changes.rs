//! How an object at the end of a simulation differs from what it was.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::{Value, json};

use super::simulation::Simulation;
use crate::{
    budget::{self, Step},
    cluster::{Field, Key, Object, ObjectId, Objects},
    policy::{PolicyId, owners},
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum What {
    Key(Field),
    Budget,
    /// A default in a user's budget.
    SpecField,
}

impl From<What> for &str {
    fn from(what: What) -> Self {
        match what {
            What::Key(field) => field.singular(),
            What::Budget => "budget",
            What::SpecField => "field",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    pub what: What,
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
    pub policy: Option<PolicyId>,
    pub reason: String,
}

pub fn of(end: &Simulation, object: &Object) -> Vec<Change> {
    let mut changes = Vec::new();
    if end.objects.get(&object.id).is_none() {
        let step = end.steps.values().find_map(|steps| steps.get(&object.id));
        return Vec::from_iter(step.and_then(|step| of_budget(end, &object.id, step)));
    }
    let before = end.scene.objects.get(&object.id);
    changes.extend(of_keys(end, before.as_deref(), object));
    changes.extend(before.iter().flat_map(|before| of_defaults(end, before, object)));
    let steps = end.steps.get(&object.id).into_iter().flatten();
    changes.extend(steps.filter_map(|(budget, step)| of_budget(end, budget, step)));
    changes
}

/// `before` is `None` for a budget that is yet to be made.
fn of_keys(end: &Simulation, before: Option<&Object>, after: &Object) -> Vec<Change> {
    let Some(authors) = end.authors.get(&after.id) else { return Vec::new() };
    let (old_owners, new_owners) = (before.map(owners).unwrap_or_default(), owners(after));
    let change = |key: &Key| {
        let (from, to) = (before.and_then(|before| before.get(key)), after.get(key));
        let (old_owner, new_owner) = (old_owners.get(key), new_owners.get(key));
        let (action, reason) = match (from, to) {
            (None, None) => return None,
            (None, Some(_)) => (Action::Set, "it is missing"),
            (Some(_), None) => (Action::Withdraw, "no policy asks for it here any more"),
            _ if from != to && old_owner.is_some() => (Action::Change, "the policy now gives another value"),
            _ if from != to => (Action::Change, "the policy enforces its value"),
            _ if old_owner == new_owner => return None,
            _ if new_owner.is_some() => (Action::Adopt, "the value stays, and becomes the policy's"),
            _ => (Action::Release, "the value stays, and is no longer the policy's"),
        };
        Some(Change {
            action,
            what: What::Key(key.field),
            name: key.name.clone(),
            from: from.map(Into::into),
            to: to.map(Into::into),
            policy: new_owner.or(authors.get(key)).or(old_owner).cloned(),
            reason: reason.into(),
        })
    };
    let keys = BTreeSet::from_iter(authors.keys().chain(old_owners.keys()).chain(new_owners.keys()));
    keys.into_iter().filter_map(change).collect()
}

/// What admission does to the spec of a user's budget.
fn of_defaults(end: &Simulation, before: &Object, after: &Object) -> Vec<Change> {
    let fields = end.admissions.get(&after.id).into_iter().flat_map(|admitted| &admitted.fields);
    let changes = fields.map(|budget::FieldChange { field, policy, .. }| {
        let [from, to] = [before, after].map(|budget| spec(budget).get(field).cloned());
        let (action, reason) =
            if to.is_some() { (Action::Set, "it is missing") } else { (Action::Withdraw, "minAvailable is set") };
        let (name, policy) = (format!("spec.{field}").into(), Some(policy.clone()));
        Change { action, what: What::SpecField, name, from, to, policy, reason: reason.into() }
    });
    changes.collect()
}

fn of_budget(end: &Simulation, id: &ObjectId, step: &Step) -> Option<Change> {
    let (before, after) = (end.scene.objects.get(id), end.objects.get(id));
    // A MetadataPolicy's labels on it are told of under the budget itself.
    let outline = |budget: &Arc<Object>| {
        let (mut labels, owned) = (budget.labels().to_map(), owners(budget));
        labels.retain(|name, _| !owned.contains_key(&Key::new(Field::Label, name)));
        json!({"labels": labels, "spec": spec(budget)})
    };
    let (from, to) = (before.as_ref().map(outline), after.as_ref().map(outline));
    let why_it_goes = match &step.action {
        budget::Action::Delete { why, .. } => why.to_string(),
        _ => step.reason.clone(),
    };
    let (action, reason) = match (before, after) {
        (None, None) => return None,
        (None, Some(_)) => (Action::Set, "no budget covers the workload"),
        (Some(_), None) => (Action::Withdraw, &*why_it_goes),
        (Some(before), _) if !budget::is_ours(before.clone()) => (Action::Adopt, "it was pdb-controller's"),
        _ if from == to => (Action::Change, "its owner or its annotations are out of date"),
        _ => (Action::Change, "it is not as the policy and the workload have it"),
    };
    let (name, policy) = (id.name.clone(), step.policy.clone());
    Some(Change { action, what: What::Budget, name, from, to, policy, reason: reason.into() })
}

fn spec(budget: &Object) -> Value {
    budget.fields::<Value>().ok().and_then(|fields| fields.get("spec").cloned()).unwrap_or_default()
}
