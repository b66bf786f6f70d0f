//! A model of an API server, of watches that lag behind it, and of a reconciler that decides only on the workloads
//! in its queue.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::{Value, json};

use crate::{
    features::budget::{
        affected::{affected_workloads, update_index},
        decide::{Context, Decision, History, Operation, decide},
    },
    k8s::{Object, ObjectId, Snapshot},
    policy::Related,
    policy_set::PolicySet,
    testing::{NOW, edited, object, policies_of},
    workloads::Index,
};

/// No test needs nearly this many turns, so a model that reaches the limit is in a loop.
const MAX_TURNS: usize = 2000;

pub struct Model {
    pub now: Timestamp,
    objects: BTreeMap<ObjectId, Value>,
    version: u64,
    /// The states of each object that the index has yet to see, oldest first.
    unseen: BTreeMap<ObjectId, VecDeque<Option<Arc<Object>>>>,
    queue: BTreeSet<ObjectId>,
    index: Index,
    histories: BTreeMap<ObjectId, History>,
    policy_set: PolicySet,
    order: TestRng,
}

impl Model {
    pub fn new(seed: u8) -> Self {
        Self {
            now: NOW,
            objects: BTreeMap::new(),
            version: 0,
            unseen: BTreeMap::new(),
            queue: BTreeSet::new(),
            index: Index::default(),
            histories: BTreeMap::new(),
            policy_set: PolicySet { policies: policies_of([]), ..PolicySet::default() },
            order: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
        }
    }

    /// Returns a model that has settled with these objects and one policy, named `default`.
    pub fn settled(spec: Value, manifests: &[Value]) -> Self {
        let mut model = Self::new(0);
        model.set_policies(&[("default", spec)]);
        manifests.iter().for_each(|manifest| model.put(manifest.clone()));
        model.catch_up();
        model.settle();
        model
    }

    /// Replaces all policies. A policy that is left out is deleted, and its `deletionPolicy` applies.
    pub fn set_policies(&mut self, specs: &[(&str, Value)]) {
        let policies =
            edited(&self.policy_set.policies, specs.iter().map(|(name, spec)| ("BudgetPolicy", *name, spec.clone())));
        let withdrawn = self.policy_set.ledger.to_withdraw(&policies);
        let new = PolicySet::new(1, policies, self.policy_set.ledger.clone(), &withdrawn);
        self.queue.extend(affected_workloads(
            &new.changes_since(&self.policy_set),
            &self.index,
            &Snapshot::default(),
            self.now,
        ));
        self.policy_set = new;
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.objects.values().filter(|manifest| manifest["kind"] == kind).collect()
    }

    pub fn budgets(&self) -> Vec<&Value> {
        self.all("PodDisruptionBudget")
    }

    pub fn with_uid(&self, uid: &Value) -> Option<&Value> {
        self.objects.values().find(|manifest| manifest["metadata"]["uid"] == *uid)
    }

    pub fn put(&mut self, mut manifest: Value) {
        self.version += 1;
        manifest["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let object = object(&manifest);
        self.objects.insert(object.id.clone(), manifest);
        self.unseen.entry(object.id.clone()).or_default().push_back(Some(object));
    }

    pub fn remove(&mut self, matches: impl Fn(&Value) -> bool) {
        for (id, _) in self.objects.extract_if(.., |_, manifest| matches(manifest)) {
            self.unseen.entry(id).or_default().push_back(None);
        }
    }

    pub fn context(&self) -> Context<'_> {
        Context { policy_set: &self.policy_set, index: &self.index, namespace: Related::Absent, now: self.now }
    }

    pub fn decide(&self, id: &ObjectId) -> Decision {
        decide(id, self.histories.get(id), &self.context())
    }

    /// Lists the writes that would follow if every workload were decided against a newly built index.
    pub fn still_wanted(&self) -> Vec<String> {
        let mut index = Index::default();
        for (id, manifest) in &self.objects {
            index.update(id, Some(object(manifest)));
        }
        let context = Context { index: &index, ..self.context() };
        let decisions = index.workload_ids().map(|id| decide(id, None, &context));
        decisions.filter_map(|decision| Some(decision.step?.reason)).collect()
    }

    /// Forgets what only memory held, and decides everything again.
    pub fn restart(&mut self) {
        self.histories.clear();
        self.queue.extend(self.index.workload_ids().cloned());
        self.settle();
    }

    pub fn settle(&mut self) {
        assert!((0..MAX_TURNS).any(|_| !self.turn()), "it does not settle: {:?}", self.still_wanted());
    }

    /// Delivers one event or makes one decision, at random. Returns false if there is nothing to do.
    pub fn turn(&mut self) -> bool {
        let (events, choices) = (self.unseen.len(), self.unseen.len() + self.queue.len());
        let choice = self.order.next_u32() as usize % choices.max(1);
        match self.unseen.keys().chain(&self.queue).nth(choice).cloned() {
            Some(id) if choice < events => self.deliver(&id),
            Some(id) => self.reconcile(&id),
            None => {
                self.collect_garbage();
                return !self.unseen.is_empty();
            }
        }
        true
    }

    fn catch_up(&mut self) {
        while let Some(id) = self.unseen.keys().next().cloned() {
            self.deliver(&id);
        }
    }

    fn deliver(&mut self, id: &ObjectId) {
        let mut states = self.unseen.remove(id).unwrap();
        self.queue.extend(update_index(&mut self.index, id, states.pop_front().unwrap(), &self.policy_set.policies));
        if !states.is_empty() {
            self.unseen.insert(id.clone(), states);
        }
    }

    fn reconcile(&mut self, id: &ObjectId) {
        let Decision { step, history, .. } = self.decide(id);
        self.histories.insert(id.clone(), history);
        // A write that fails is tried again.
        if step.is_none_or(|step| self.write(step.operation).is_some()) {
            self.queue.remove(id);
        }
    }

    fn write(&mut self, operation: Operation) -> Option<()> {
        match operation {
            Operation::Create(budget) => {
                let mut manifest = json!(budget);
                manifest["metadata"]["uid"] = json!(self.version.to_string());
                let id = object(&manifest).id.clone();
                (!self.objects.contains_key(&id)).then(|| self.put(manifest))?;
            }
            Operation::Patch(budget, operations) | Operation::Repair(budget, operations) => {
                let mut manifest = self.objects.get(&budget.id)?.clone();
                json_patch::patch(&mut manifest, &operations).ok()?;
                self.put(manifest);
            }
            Operation::Delete { budget, .. } => {
                (self.objects.get(&budget.id)?["metadata"]["resourceVersion"] == *budget.resource_version)
                    .then_some(())?;
                self.objects.remove(&budget.id);
                self.unseen.entry(budget.id.clone()).or_default().push_back(None);
            }
        }
        Some(())
    }

    fn collect_garbage(&mut self) {
        let uids: Vec<Value> = self.objects.values().map(|manifest| manifest["metadata"]["uid"].clone()).collect();
        self.remove(|manifest| {
            manifest["metadata"]["ownerReferences"].get(0).is_some_and(|owner| !uids.contains(&owner["uid"]))
        });
    }
}
