//! Why nothing happens, wherever a policy could have been expected to do something.

use std::borrow::Cow;

use serde::Serialize;

use super::{
    changes::{Change, What},
    scene::Focus,
    simulation::Simulation,
};
use crate::{
    budget::WorkloadKind,
    cluster::{Field, Key, Object, ResourceName},
    policy::{Activity, Category, Draft, Fact, Finding, Head, PolicyId, Subject, Verdict, is_left_alone, owners},
};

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
    fn new(topic: Topic, policy: &PolicyId, message: impl Into<Cow<'static, str>>) -> Self {
        Self { topic, policy: Some(policy.clone()), message: message.into() }
    }
}

pub fn of(end: &Simulation, object: &Object, changes: &[Change]) -> Vec<Note> {
    let mut notes = Vec::new();
    let coverage = &end.scene.rulebook.coverage;
    if coverage.keyed.contains_key(&object.id.resource) {
        notes.extend(on_keys(end, object, changes));
    }
    if WorkloadKind::of(&object.id.resource).is_some() && coverage.budgeted.contains(&object.id.resource) {
        notes.extend(on_budget(end, object, changes));
    }
    for mistake in end.admissions.get(&object.id).into_iter().flat_map(|admitted| &admitted.mistakes) {
        notes.push(Note { topic: Topic::Problem, policy: None, message: format!("it {mistake}").into() });
    }
    let is_asked_about =
        matches!(end.scene.focus, Focus::Object(_)) && object.id.resource != crate::placement::api::PLACEMENTS;
    if is_asked_about && notes.is_empty() && changes.is_empty() {
        let message = format!("no policy changes stored {}", object.id.resource).into();
        notes.push(Note { topic: Topic::Unmatched, policy: None, message });
    }
    notes.sort();
    notes.dedup();
    notes
}

fn on_keys(end: &Simulation, object: &Object, changes: &[Change]) -> Vec<Note> {
    let (subject, decision) = end.decide_keys(object);
    let mut notes = Vec::from_iter(decision.findings.iter().filter_map(|finding| on_finding(end, finding)));
    let (draft, owners) = (Draft::of(&subject), owners(object));
    for (policy, defaults) in end.scene.rulebook.policies.keyed() {
        if !policy.resources.contains(&object.id.resource) {
            continue;
        } else if is_left_alone(object) {
            let why = if object.deleting { "it is being deleted" } else { "its controller keeps its metadata" };
            notes.push(Note::new(Topic::Unmatched, &policy.id, why));
            continue;
        } else if let Some(note) = on_verdict(policy, object, defaults.judge(policy, &subject, &draft)) {
            notes.push(note);
            continue;
        }
        let is_told = |key: &&Key| {
            let is_about_it =
                |it: &Finding| it.message.split([' ', ':']).any(|word| key.name.split(':').next() == Some(word));
            changes.iter().any(|change| change.name == key.name && change.what == What::Key(key.field))
                || decision.findings.iter().any(|finding| finding.policy == policy.id && is_about_it(finding))
        };
        let untold = policy.keys.iter().filter(|key| !is_told(key));
        notes.extend(untold.filter_map(|key| on_key(policy, &subject, key, owners.get(key))));
    }
    notes
}

fn on_key(policy: &Head, subject: &Subject, key: &Key, owner: Option<&PolicyId>) -> Option<Note> {
    let lacks =
        |fact: &Fact, resource: &str| matches!(fact, Fact::Unknown) && policy.needs.0.contains_key(&resource.into());
    let (topic, message) = match subject.object.get(key) {
        Some(_) if owner.is_none() => (Topic::Declined, format!("it has its own {key}")),
        _ if lacks(&subject.namespace, ResourceName::NAMESPACES) => {
            return Some(unknown_namespace(policy, subject.object));
        }
        Some(_) => (Topic::InPlace, format!("{key} is in place")),
        None if lacks(&subject.workload, ResourceName::DEPLOYMENTS) => {
            (Topic::Problem, "it depends on the Pod's owners, which are not among the objects".into())
        }
        // A policy names a taint under each effect that it could have.
        None if key.field == Field::Taint => return None,
        None => (Topic::Declined, format!("the template of {key} gives no value")),
    };
    Some(Note::new(topic, &policy.id, message))
}

fn on_budget(end: &Simulation, workload: &Object, changes: &[Change]) -> Vec<Note> {
    let (decision, context) = (end.decide_budget(&workload.id), end.budget_context(&workload.id));
    let mut notes = Vec::from_iter(decision.findings.iter().filter_map(|finding| on_finding(end, finding)));
    let subject = Subject::within(workload, context.namespace, end.now);
    let mut winner = None;
    for policy in context.policies {
        let Some(rules) = policy.rules.as_ref().filter(|rules| rules.names(&workload.id.resource)) else { continue };
        let verdict = rules.judge(&subject);
        notes.extend(on_verdict(&policy.head, workload, verdict));
        winner = winner.or((verdict.may_match() && policy.head.is_active()).then_some((&policy.head.id, verdict)));
    }
    if let Some((policy, Verdict::Matches)) = winner.filter(|_| changes.iter().all(|it| it.what != What::Budget)) {
        let is_told = |why: &String| notes.iter().any(|note| note.message == **why);
        let note = match (decision.why_none.map(|why| why.to_string()), end.index.budgets_made_for(&workload.id).next())
        {
            (Some(why), _) => (!is_told(&why)).then(|| Note::new(Topic::Declined, policy, format!("no budget: {why}"))),
            (None, Some(_)) => Some(Note::new(Topic::InPlace, policy, "its budget is in place")),
            (None, None) => workload.deleting.then(|| Note::new(Topic::Unmatched, policy, "it is being deleted")),
        };
        notes.extend(note);
    }
    notes
}

fn on_verdict(policy: &Head, object: &Object, verdict: Verdict) -> Option<Note> {
    match verdict {
        Verdict::Unknown => Some(unknown_namespace(policy, object)),
        Verdict::Matches => None,
        Verdict::Differs(why) => Some(Note::new(Topic::Unmatched, &policy.id, why)),
    }
}

fn unknown_namespace(policy: &Head, object: &Object) -> Note {
    let message = format!("it depends on the Namespace {}, which is not among the objects", object.id.namespace);
    Note::new(Topic::Problem, &policy.id, message)
}

fn on_finding(end: &Simulation, Finding { policy, category, message }: &Finding) -> Option<Note> {
    let activity = end.scene.rulebook.policies.head(policy).map(|head| &head.activity);
    let (topic, message) = match (category, activity) {
        (Category::Pending, Some(Activity::DryRun)) => {
            (Topic::NotInForce, format!("but for dryRun, it would {message}"))
        }
        (Category::Pending, Some(Activity::Suspended)) => {
            (Topic::NotInForce, format!("but for suspend, it would {message}"))
        }
        (Category::Unresolved | Category::Contested | Category::Obstructed, _) => (Topic::Problem, message.to_string()),
        (Category::Overridden, _) => (Topic::Overridden, message.to_string()),
        (Category::Pending | Category::Matched | Category::Leftover, _) => return None,
    };
    Some(Note::new(topic, policy, message))
}
