//! Makes the reconcilers' writes to a copy of the objects, until they have no more to make.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context, bail};
use jiff::Timestamp;

use super::scene::Scene;
use crate::{
    budget::{self, Action, History, Index, Step},
    cluster::{Key, Kind, Object, ObjectId, Objects, Paths, ResourceName, Snapshot},
    node::Rosters,
    policy::{Decision, Holds, Occasion, PolicyId, Subject, patch, system_namespaces},
};

/// A label can lead to a budget, that to a label on the budget, and so on, but not for this long.
const MOST_PASSES: usize = 32;

pub struct Simulation<'a> {
    pub scene: &'a Scene,
    pub now: Timestamp,
    /// The objects as they are after the writes so far.
    pub objects: Snapshot,
    pub index: Index,
    rosters: Rosters,
    histories: HashMap<ObjectId, History>,
    /// Who last wrote each key of each object.
    pub authors: HashMap<ObjectId, BTreeMap<Key, PolicyId>>,
    /// For each workload, the last step that was taken on each budget of its own.
    pub steps: HashMap<ObjectId, BTreeMap<ObjectId, Step>>,
    /// What admission does to each budget that a user is yet to write.
    pub admissions: HashMap<ObjectId, budget::Admitted>,
}

impl<'a> Simulation<'a> {
    pub fn run(scene: &'a Scene, now: Timestamp) -> anyhow::Result<Self> {
        let mut simulation = Self {
            scene,
            now,
            objects: Snapshot::default(),
            index: Index::default(),
            rosters: Rosters::default(),
            histories: HashMap::new(),
            authors: HashMap::new(),
            steps: HashMap::new(),
            admissions: HashMap::new(),
        };
        scene.objects.iter().for_each(|object| simulation.store(object.clone()));
        // Keys come first, as at admission: a BudgetPolicy may select by one.
        simulation.repair_keys()?;
        simulation.admit_budgets()?;
        for _ in 0..MOST_PASSES {
            if simulation.repair_budgets()? + simulation.repair_keys()? == 0 {
                return Ok(simulation);
            }
        }
        bail!("the policies keep undoing each other's changes: check what selects by keys that policies set")
    }

    /// The objects as they end up, and those that only a deleted budget is left of.
    pub fn subjects(&self) -> impl Iterator<Item = Arc<Object>> {
        let is_orphan = |object: &&Arc<Object>| {
            let budget = || budget::Budget::read(Arc::clone(object));
            self.objects.get(&object.id).is_none()
                && budget().workload().is_none_or(|id| self.objects.get(id).is_none())
        };
        self.objects.iter().chain(self.scene.objects.iter().filter(is_orphan)).cloned()
    }

    pub fn decide_keys<'o>(&self, object: &'o Object) -> (Subject<'o>, Decision) {
        let subject = self.scene.rulebook.subject_among(object, &self.objects, &self.rosters, self.now);
        let decision = self.scene.rulebook.decide(&subject, Occasion::Repair { holds: &Holds::new() });
        (subject, decision)
    }

    pub fn budget_context(&self, id: &ObjectId) -> budget::Context<'_> {
        self.scene.rulebook.budget_context(id, &self.objects, &self.index, self.now)
    }

    pub fn decide_budget(&self, workload: &ObjectId) -> budget::Decision {
        let history = self.histories.get(workload).cloned().unwrap_or_default();
        budget::decide(workload, &history, &self.budget_context(workload))
    }

    fn store(&mut self, object: Arc<Object>) {
        if self.scene.rulebook.coverage.budgeted.contains(&object.id.resource) {
            self.index.update(&object.id, Some(object.clone()));
        }
        self.objects.insert(object);
    }

    fn patch(&mut self, object: &Object, operations: &[json_patch::PatchOperation]) -> anyhow::Result<()> {
        let patched = object.patched(operations).with_context(|| format!("cannot try a change to {}", object.id))?;
        self.store(Arc::new(patched));
        Ok(())
    }

    /// Returns the number of writes.
    fn repair_keys(&mut self) -> anyhow::Result<usize> {
        let (rulebook, mut writes) = (&self.scene.rulebook, 0);
        self.rosters = rulebook.rosters(&self.objects, self.now);
        let mut resources = Vec::from_iter(rulebook.coverage.keyed.keys());
        // What is read comes before what reads it.
        resources.sort_by_key(|it| (**it != ResourceName::NAMESPACES, **it == ResourceName::PODS));
        for object in Vec::from_iter(resources.into_iter().flat_map(|resource| self.objects.all(resource))) {
            let (_, Decision { edits, authors, .. }) = self.decide_keys(&object);
            if !edits.is_empty() {
                self.patch(&object, &patch::operations(&object, &edits))?;
                self.authors.entry(object.id.clone()).or_default().extend(authors);
                writes += 1;
            }
        }
        Ok(writes)
    }

    fn admit_budgets(&mut self) -> anyhow::Result<()> {
        let unwatched = system_namespaces(&self.scene.own_namespace);
        for budget in self.objects.all(&ResourceName::BUDGETS.into()) {
            if budget.created.is_none() && !unwatched.contains(&&*budget.id.namespace) {
                let admitted = budget::admit(&budget, None, Some(&self.budget_context(&budget.id)));
                self.patch(
                    &budget,
                    &[admitted.operations.clone(), patch::operations(&budget, &admitted.edits)].concat(),
                )?;
                self.admissions.insert(budget.id.clone(), admitted);
            }
        }
        Ok(())
    }

    /// Returns the number of writes.
    fn repair_budgets(&mut self) -> anyhow::Result<usize> {
        let (budgeted, mut writes) = (&self.scene.rulebook.coverage.budgeted, 0);
        let workloads = self.index.workload_ids().filter(|id| budgeted.contains(&id.resource));
        for workload in BTreeSet::from_iter(workloads.cloned()) {
            let decision = self.decide_budget(&workload);
            self.histories.insert(workload.clone(), decision.history);
            if let Some(step) = decision.step {
                let budget = self.take(&step.action)?;
                self.steps.entry(workload).or_default().insert(budget, step);
                writes += 1;
            }
        }
        Ok(writes)
    }

    /// Returns the budget's id.
    fn take(&mut self, action: &Action) -> anyhow::Result<ObjectId> {
        match action {
            Action::Create(budget) => {
                let kind = Arc::new(Kind::new(ResourceName::BUDGETS.into(), "v1", "PodDisruptionBudget"));
                let budget = Arc::new(Object::parse(&serde_json::to_string(budget)?, &kind, &Arc::new(Paths::Whole))?);
                self.store(budget.clone());
                Ok(budget.id.clone())
            }
            Action::Patch(budget, operations) => self.patch(budget, operations).map(|()| budget.id.clone()),
            Action::Delete { budget, .. } => {
                self.index.update(&budget.id, None);
                self.objects.remove(&budget.id);
                Ok(budget.id.clone())
            }
        }
    }
}
