//! The part of `plan` that makes and deletes budgets, and fills in defaults on users' budgets.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    decide::{
        Admitted, Context, FieldChange, History, NoBudget, Operation, Step, Winner, admit_budget, decide,
        decide_repair, missing_defaults,
    },
    quota::{QUOTAS, Usage},
    rules::{BudgetRules, indexed_resources},
};
use crate::{
    k8s::{Field, Key, Kind, Needs, Object, ObjectId, Objects, Paths, ResourceName, Selector, Strings, patch},
    keys::owners,
    ledger::Ledger,
    plan::{Action, Change, Entry, JsonText, Note, Planner, Simulation, Topic, with_progress},
    policy::{PolicyId, PolicyMeta},
    policy_set::PolicySet,
    workloads::{Budget, Index, WorkloadKind},
};

#[derive(Default)]
pub struct BudgetPlanner {
    index: Index,
    /// How many of the simulation's writes the index has seen.
    seen: usize,
    histories: HashMap<ObjectId, History>,
    /// The last step that was taken on each budget, by workload.
    steps: HashMap<ObjectId, Vec<LastStep>>,
    /// What admission or a repair would do to each user's budget.
    admissions: HashMap<ObjectId, Admitted>,
}

struct LastStep {
    budget: ObjectId,
    policy: Option<PolicyId>,
    /// This is set if the step has deleted the budget.
    why_deleted: Option<NoBudget>,
}

impl Planner for BudgetPlanner {
    fn optional_needs(&self, policy_set: &PolicySet) -> Needs {
        let mut needs = Needs::default();
        if !indexed_resources(policy_set).is_empty() {
            needs.add(QUOTAS, &Paths::of(&["spec"]), &[]);
        }
        needs
    }

    fn add_to_ledger(&self, object: &Arc<Object>, ledger: &mut Ledger) {
        let budget = (object.id.resource == ResourceName::BUDGETS).then(|| Budget::read(object.clone()));
        if let Some((policy, workload)) = budget.as_ref().and_then(|budget| budget.policy().zip(budget.workload())) {
            ledger.0.entry(policy).or_default().add([&workload.resource], []);
        }
    }

    fn reconcile(&mut self, simulation: &mut Simulation) -> anyhow::Result<()> {
        let is_first_pass = self.seen == 0;
        self.update_index(simulation);
        if is_first_pass {
            self.admit_new_budgets(simulation)?;
            self.repair_user_budgets(simulation)?;
        }
        let indexed = indexed_resources(&simulation.input.policy_set);
        let workloads = self.index.workload_ids().filter(|id| indexed.contains(&id.resource));
        for workload in with_progress("planning budgets", BTreeSet::from_iter(workloads.cloned())) {
            let decision = decide(&workload, self.histories.get(&workload), &self.context(simulation, &workload));
            self.histories.insert(workload.clone(), decision.history);
            if let Some(Step { operation, policy, .. }) = decision.step {
                let budget = simulate(simulation, &workload, &operation)?;
                let why_deleted = if let Operation::Delete { why, .. } = operation { Some(why) } else { None };
                let steps = self.steps.entry(workload).or_default();
                steps.retain(|earlier| earlier.budget != budget);
                steps.insert(steps.partition_point(|it| it.budget < budget), LastStep { budget, policy, why_deleted });
                self.update_index(simulation);
            }
        }
        Ok(())
    }

    fn describe(&self, end: &Simulation, object: &Arc<Object>, entry: &mut Entry) {
        if end.is_deleted(object) {
            // A deleted budget is listed under its workload, unless the workload is gone too.
            let orphans = self.steps.iter().filter(|(workload, _)| end.objects.get(workload).is_none());
            let steps = orphans.flat_map(|(_, steps)| steps).filter(|step| step.budget == object.id);
            return entry.changes.extend(steps.filter_map(|step| budget_change(end, step)));
        }
        if let Some((admitted, before)) = self.admissions.get(&object.id).zip(end.input.objects.get(&object.id)) {
            entry.changes.extend(admitted.fields.iter().map(|field| field_change(field, &before, object)));
            entry.notes.extend(admitted.mistakes.iter().map(|it| Note::general(Topic::Problem, format!("it {it}"))));
        }
        if object.id.resource == ResourceName::BUDGETS {
            let findings = decide_repair(object, &self.context(end, &object.id)).findings;
            entry.notes.extend(findings.iter().filter_map(|it| Note::of_finding(&end.input.policy_set.policies, it)));
        }
        if object.id.resource == QUOTAS {
            let (budgets, mut usage) =
                (end.objects.in_namespace(&ResourceName::BUDGETS.into(), &object.id.namespace), Usage::default());
            budgets.into_iter().for_each(|budget| usage.add(&Budget::read(budget)));
            entry.notes.extend(usage.warning(object).map(|warning| Note::general(Topic::Warning, warning)));
        }
        if WorkloadKind::of(&object.id.resource).is_some()
            && indexed_resources(&end.input.policy_set).contains(&object.id.resource)
        {
            let steps = self.steps.get(&object.id).into_iter().flatten();
            let changes = Vec::from_iter(steps.filter_map(|step| budget_change(end, step)));
            entry.notes.extend(self.notes(end, object, changes.is_empty()));
            entry.changes.extend(changes);
        }
    }
}

impl BudgetPlanner {
    fn update_index(&mut self, simulation: &Simulation) {
        let indexed = indexed_resources(&simulation.input.policy_set);
        for id in simulation.written[self.seen..].iter().filter(|id| indexed.contains(&id.resource)) {
            self.index.put(id, simulation.objects.get(id));
        }
        self.seen = simulation.written.len();
    }

    fn context<'a>(&'a self, simulation: &'a Simulation, id: &ObjectId) -> Context<'a> {
        Context::new(id, &simulation.input.policy_set, &self.index, &simulation.objects, simulation.now)
    }

    fn admit_new_budgets(&mut self, simulation: &mut Simulation) -> anyhow::Result<()> {
        for budget in simulation.objects.all(&ResourceName::BUDGETS.into()) {
            if budget.created.is_none() && !simulation.input.namespaces.contains(&budget.id.namespace) {
                let admitted = admit_budget(&budget, None, Some(&self.context(simulation, &budget.id)));
                let operations = [admitted.operations.clone(), patch::operations(&budget, &admitted.edits)].concat();
                simulation.patch(&budget.id, &budget, &operations)?;
                self.admissions.insert(budget.id.clone(), admitted);
                self.update_index(simulation);
            }
        }
        Ok(())
    }

    fn repair_user_budgets(&mut self, simulation: &mut Simulation) -> anyhow::Result<()> {
        for budget in simulation.objects.all(&ResourceName::BUDGETS.into()) {
            let filled = missing_defaults(&budget, &self.context(simulation, &budget.id), &PolicyMeta::is_active);
            if !filled.fields.is_empty() {
                simulation.patch(
                    &budget.id,
                    &budget,
                    &[filled.operations, patch::operations(&budget, &filled.edits)].concat(),
                )?;
                self.admissions.entry(budget.id.clone()).or_default().fields.extend(filled.fields);
                self.update_index(simulation);
            }
        }
        Ok(())
    }

    /// Explains what each policy does for the workload, or why it does nothing.
    fn notes(&self, end: &Simulation, workload: &Object, is_unchanged: bool) -> Vec<Note> {
        let policies = &end.input.policy_set.policies;
        let context = self.context(end, &workload.id);
        let decision = decide(&workload.id, self.histories.get(&workload.id), &context);
        let target = context.target(workload);
        let mut notes = Vec::from_iter(decision.findings.iter().filter_map(|it| Note::of_finding(policies, it)));
        for (policy, rules) in policies.of::<BudgetRules>().filter(|(_, it)| it.names_resource(&workload.id.resource)) {
            notes.extend(Note::of_match(policy, &target, rules.evaluate(policy, &target)));
        }
        if is_unchanged && let Winner::Policy(PolicyMeta { id: policy, .. }, _) = Winner::among(policies, &target) {
            notes.extend(match (decision.no_budget, self.index.budgets_made_for(&workload.id).next()) {
                // A reason that counts as unresolved is among the findings already.
                (Some(why), _) => {
                    (!why.is_unresolved()).then(|| Note::new(Topic::Declined, policy, format!("no budget: {why}")))
                }
                (None, Some(_)) => Some(Note::new(Topic::InPlace, policy, "its budget is in place")),
                (None, None) => workload.deleting.then(|| Note::new(Topic::Unmatched, policy, "it is being deleted")),
            });
        }
        notes
    }
}

/// Makes the write in the simulation, and returns the budget's id.
fn simulate(simulation: &mut Simulation, workload: &ObjectId, operation: &Operation) -> anyhow::Result<ObjectId> {
    match operation {
        Operation::Create(budget) => {
            let kind = Kind::new(ResourceName::BUDGETS.into(), "v1", "PodDisruptionBudget");
            simulation.create(workload, kind, serde_json::to_string(budget)?)
        }
        Operation::Patch(budget, operations) | Operation::Repair(budget, operations) => {
            simulation.patch(workload, budget, operations).map(|()| budget.id.clone())
        }
        Operation::Delete { budget, .. } => {
            simulation.delete(workload, &budget.id);
            Ok(budget.id.clone())
        }
    }
}

fn field_change(FieldChange { name: field, policy, .. }: &FieldChange, before: &Object, after: &Object) -> Change {
    let [from, to] = [before, after].map(|budget| spec(budget).get(field).map(JsonText::of));
    let (action, reason) =
        if to.is_some() { (Action::Set, "it is missing") } else { (Action::Withdraw, "minAvailable is set") };
    let (name, policy) = (format!("spec.{field}").into(), Some(policy.clone()));
    Change { action, what: "field", name, from, to, policy, reason: reason.into(), lines: None }
}

/// Describes the difference between a budget before and after the simulation.
fn budget_change(end: &Simulation, LastStep { budget: id, policy, why_deleted }: &LastStep) -> Option<Change> {
    let (before, after) = (end.input.objects.get(id), end.objects.get(id));
    // Labels that a MetadataPolicy owns are left out, because the budget's own entry lists them.
    let outline = |budget: &Arc<Object>| {
        let (mut labels, owned) = (budget.labels().to_map(), owners(budget));
        labels.retain(|name, _| !owned.contains_key(&Key::new(Field::Label, name)));
        json!({"labels": labels, "spec": spec(budget)})
    };
    let (from, to) = (before.as_ref().map(outline), after.as_ref().map(outline));
    let why_deleted = why_deleted.as_ref().map(NoBudget::to_string).unwrap_or_default();
    let (action, reason) = match (before, after) {
        (None, None) => return None,
        (None, Some(_)) => (Action::Set, "no budget covers the workload"),
        (Some(_), None) => (Action::Withdraw, &*why_deleted),
        (Some(before), _) if !Budget::read(before.clone()).is_ours() => (Action::Adopt, "it was pdb-controller's"),
        _ if from == to => (Action::Change, "its owner or its annotations are out of date"),
        _ => (Action::Change, "it is not as the policy and the workload have it"),
    };
    let (name, policy) = (id.name.clone(), policy.clone());
    let lines = [&from, &to].map(|it| it.as_ref().filter(|_| to.is_some()).map(budget_lines).unwrap_or_default());
    let [from, to] = [from, to].map(|it| it.map(JsonText::of));
    Some(Change { action, what: "budget", lines: Some(lines.into()), name, from, to, policy, reason: reason.into() })
}

fn spec(budget: &Object) -> Value {
    budget.spec_and_status::<Value, IgnoredAny>().0
}

/// Returns the lines that the text output shows for a budget's spec and labels.
fn budget_lines(budget: &Value) -> BTreeSet<String> {
    let spec = budget["spec"].as_object().into_iter().flatten().map(|(field, value)| match value {
        Value::String(text) => format!("{field}: {text}"),
        Value::Object(_) => format!("{field}: {}", Selector::deserialize(value).unwrap_or_default()),
        _ => format!("{field}: {value}"),
    });
    let labels = Strings::deserialize(&budget["labels"]).unwrap_or_default();
    let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
    spec.chain((!labels.is_empty()).then(|| format!("labels: {}", labels.join(",")))).collect()
}
