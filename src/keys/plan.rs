//! The part of `plan` that sets and withdraws keys, and says why a policy leaves a key as it is.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    decide::KeySources, decision::Decision, draft::Draft, guard::is_left_alone, input::Input, phase::Holds,
    record::owners, selection::Selections,
};
use crate::{
    k8s::{Field, Key, Needs, Object, ObjectId, Objects, ResourceName, is_glob, patch},
    ledger::Ledger,
    plan::{Action, Change, Entry, JsonText, Note, Planner, Simulation, Topic, with_progress},
    policy::{PolicyId, PolicyMeta, Target},
    policy_set::PolicySet,
};

pub struct KeyPlanner {
    sources: KeySources,
    /// This has the policy that last wrote each key of each object.
    authors: HashMap<ObjectId, BTreeMap<Key, PolicyId>>,
    /// This is built from the end of the simulation, if a Pod's labels have changed.
    selections: OnceCell<Selections>,
}

impl Planner for KeyPlanner {
    fn optional_needs(&self, policy_set: &PolicySet) -> Needs {
        let changes_pod_labels = policy_set.watches.reads(&ResourceName::PODS.into(), &ResourceName::SERVICES.into());
        if changes_pod_labels { Selections::needs() } else { Needs::default() }
    }

    fn add_to_ledger(&self, object: &Arc<Object>, ledger: &mut Ledger) {
        for (key, policy) in owners(object) {
            ledger.0.entry(policy).or_default().add([&object.id.resource], [&key]);
        }
    }

    fn reconcile(&mut self, simulation: &mut Simulation) -> anyhow::Result<()> {
        let policy_set = &simulation.input.policy_set;
        self.sources.resync(policy_set, &simulation.objects, simulation.now);
        let mut resources = Vec::from_iter(policy_set.watches.read_for_keys.keys());
        // Namespaces go first and Pods last, so that an object is written before the decisions that read it.
        resources.sort_by_key(|it| (**it != ResourceName::NAMESPACES, **it == ResourceName::PODS));
        let objects = Vec::from_iter(resources.into_iter().flat_map(|resource| simulation.objects.all(resource)));
        for object in with_progress("planning keys", objects) {
            let (_, Decision { edits, authors, .. }) = self.decide(simulation, &object);
            if !edits.is_empty() {
                simulation.patch(&object.id, &object, &patch::operations(&object, &edits))?;
                self.authors.entry(object.id.clone()).or_default().extend(authors);
            }
        }
        Ok(())
    }

    fn describe(&self, end: &Simulation, object: &Arc<Object>, entry: &mut Entry) {
        if end.input.policy_set.watches.read_for_keys.contains_key(&object.id.resource) {
            let before = end.input.objects.get(&object.id);
            let changes = self
                .authors
                .get(&object.id)
                .filter(|_| !end.is_deleted(object))
                .map(|authors| changes(authors, before.as_deref(), object));
            entry.changes.extend(changes.into_iter().flatten());
            entry.notes.extend(self.notes(end, object, &entry.changes));
            if let Some(before) =
                before.filter(|it| it.id.resource == ResourceName::PODS && it.labels() != object.labels())
            {
                let changes =
                    self.selections.get_or_init(|| Selections::of(&end.objects)).changes(&before, object).into_iter();
                entry.notes.extend(changes.map(|change| Note::general(Topic::Warning, change)));
            }
        }
    }
}

impl KeyPlanner {
    pub fn new(sources: KeySources) -> Self {
        Self { sources, authors: HashMap::new(), selections: OnceCell::new() }
    }

    fn decide<'a>(&self, simulation: &Simulation, object: &'a Object) -> (Input<'a>, Decision) {
        let Simulation { input, objects, now, .. } = simulation;
        self.sources.decide_repair(object, &input.policy_set, objects, &Holds::new(), *now)
    }

    /// Explains, for each policy that names the object's resource, the keys that the plan does not change.
    fn notes(&self, end: &Simulation, object: &Object, changes: &[Change]) -> Vec<Note> {
        let ((input, decision), policies) = (self.decide(end, object), &end.input.policy_set.policies);
        let mut notes = Vec::from_iter(decision.findings.iter().filter_map(|it| Note::of_finding(policies, it)));
        let (draft, owners) = (Draft::of(&input), owners(object));
        for policy in policies.metas().filter(|it| it.sets_keys && it.resources.contains(&object.id.resource)) {
            if is_left_alone(object) {
                let why = if object.deleting { "it is being deleted" } else { "its controller keeps its metadata" };
                notes.push(Note::new(Topic::Unmatched, &policy.id, why));
            } else if let Some(note) = Note::of_match(policy, &input, draft.evaluate(policy, &input)) {
                notes.push(note);
            } else {
                let reported =
                    decision.findings.iter().filter(|it| it.policy == policy.id).filter_map(|it| it.key.as_ref());
                let is_reported = |key: &&Key| {
                    changes.iter().any(|change| change.name == key.name && change.what == key.field.singular())
                        || reported.clone().any(|it| it.without_effect() == key.without_effect())
                };
                let others = policy.keys.iter().filter(|key| !is_reported(key) && !is_glob(&key.name));
                notes.extend(others.filter_map(|key| note_on_key(policy, &input, key, owners.get(key))));
            }
        }
        notes
    }
}

/// Lists the keys whose value or owner differs. `before` is `None` for an object that the plan creates.
fn changes(authors: &BTreeMap<Key, PolicyId>, before: Option<&Object>, after: &Object) -> Vec<Change> {
    let (old_owners, new_owners) = (before.map(owners).unwrap_or_default(), owners(after));
    let change = |key: &Key| {
        let (from, to) = (before.and_then(|before| before.get(key)), after.get(key));
        let (old_owner, new_owner) = (old_owners.get(key), new_owners.get(key));
        let (action, reason) = match (from, to) {
            (None, None) => return None,
            (None, Some(_)) => (Action::Set, "it is missing"),
            (Some(_), None) => (Action::Withdraw, "no policy asks for it here any more"),
            _ if from != to && old_owner.is_some() && new_owner.is_none() => {
                (Action::Change, "the value that the policy replaced is restored")
            }
            _ if from != to && old_owner.is_some() => (Action::Change, "the policy now gives another value"),
            _ if from != to => (Action::Change, "the policy enforces its value"),
            _ if old_owner == new_owner => return None,
            _ if new_owner.is_some() => (Action::Adopt, "the value stays, and becomes the policy's"),
            _ => (Action::Release, "the value stays, and is no longer the policy's"),
        };
        Some(Change {
            action,
            what: key.field.singular(),
            name: key.name.clone(),
            from: from.map(JsonText::of),
            to: to.map(JsonText::of),
            policy: new_owner.or(authors.get(key)).or(old_owner).cloned(),
            reason: reason.into(),
            lines: None,
        })
    };
    let keys = BTreeSet::from_iter(authors.keys().chain(old_owners.keys()).chain(new_owners.keys()));
    keys.into_iter().filter_map(change).collect()
}

/// Says why a policy that matches the object leaves this key as it is.
fn note_on_key(policy: &PolicyMeta, target: &Target, key: &Key, owner: Option<&PolicyId>) -> Option<Note> {
    let (topic, message) = match target.object.get(key) {
        Some(_) if owner.is_none() => (Topic::Declined, format!("it has its own {key}")),
        _ if policy.lacks(&target.namespace, ResourceName::NAMESPACES) => {
            return Some(Note::of_unknown_match(policy, target));
        }
        Some(_) => (Topic::InPlace, format!("{key} is in place")),
        None if policy.lacks(&target.workload, ResourceName::DEPLOYMENTS) => {
            (Topic::Problem, "it depends on the Pod's owners, which are not among the objects".into())
        }
        None if policy.reads_user => (Topic::Declined, format!("{key} may depend on who creates the object")),
        None if policy.lacks(&target.node, ResourceName::NODES) => {
            (Topic::Declined, format!("{key} may depend on the Pod's Node"))
        }
        // A policy names a taint under each effect that it could have.
        None if key.field == Field::Taint => return None,
        None => (Topic::Declined, format!("the template of {key} gives no value")),
    };
    Some(Note::new(topic, &policy.id, message))
}
