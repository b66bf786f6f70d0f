//! Workloads, pods and budgets, indexed so that a change costs only what it touches.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
};

use super::{
    budget::Budget,
    workload::{PARENT_HASH_LABEL, PodGroup, PodSource, Workload, WorkloadKind, parent_hash},
};
use crate::k8s::{IndexKey, LabelIndex, Object, ObjectId, ResourceName, Selector};

#[derive(Debug, Default)]
pub struct Index {
    workloads: HashMap<ObjectId, Arc<Workload>>,
    /// By selector, by parent hash, by uid, and by the Deployment that they refer to.
    workload_postings: LabelIndex<Workload>,
    replica_sets: HashMap<ObjectId, Arc<Object>>,
    /// By uid, and by their controller's.
    replica_set_postings: LabelIndex<Object>,
    pods: HashMap<ObjectId, Arc<PodGroup>>,
    group_sizes: BTreeMap<Arc<PodGroup>, usize>,
    /// By label, and by their controller's uid.
    group_postings: LabelIndex<PodGroup>,
    budgets: HashMap<ObjectId, Arc<Budget>>,
    /// By the workload that they were made for, and by selector unless they are ours.
    budget_postings: LabelIndex<Budget>,
    /// Ours, by selector: one that is held or has been edited can select any pod.
    own_budget_postings: LabelIndex<Budget>,
}

fn uid(uid: &str) -> IndexKey {
    IndexKey::of(("uid", uid))
}

fn controlled_by(uid: &str) -> IndexKey {
    IndexKey::of(("controller", uid))
}

fn hashed_as(namespace: &str, hash: &str) -> IndexKey {
    IndexKey::of(("parent hash", namespace, hash))
}

/// Whose a group of pods is.
pub enum Parent<'a> {
    Workload(&'a Arc<Workload>),
    Other,
    Unknown,
}

impl Index {
    pub fn of(objects: impl IntoIterator<Item = Arc<Object>>) -> Self {
        let mut index = Self::default();
        for object in objects {
            index.update(&object.id.clone(), Some(object));
        }
        index
    }

    /// Takes in an object's new state, and returns the workloads whose budgets it may affect.
    pub fn update(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> Vec<ObjectId> {
        match (id.resource.as_str(), WorkloadKind::of(&id.resource)) {
            (_, Some(kind)) => self.update_workload(id, kind, object),
            (ResourceName::PODS, _) => self.update_pod(id, object),
            (ResourceName::REPLICA_SETS, _) => self.update_replica_set(id, object),
            (ResourceName::BUDGETS, _) => self.update_budget(id, object),
            _ => Vec::new(),
        }
    }

    fn update_workload(&mut self, id: &ObjectId, kind: WorkloadKind, object: Option<Arc<Object>>) -> Vec<ObjectId> {
        let terms = |workload: &Workload| {
            let hash = hashed_as(&id.namespace, &parent_hash(&workload.object));
            [uid(&workload.object.uid), hash].into_iter().chain(workload.reference.as_ref().map(IndexKey::of))
        };
        let find = |id: &ObjectId| self.workloads.get(id).map(|workload| workload.object.clone());
        let mut new = object.map(|object| Workload::read(&object, kind, find));
        let old = self.workloads.remove(id);
        let mut affected = vec![id.clone()];
        if let Some(old) = &old {
            self.workload_postings.remove(terms(old), old);
            old.selector
                .iter()
                .for_each(|selector| self.workload_postings.remove_selector(&id.namespace, selector, old));
        }
        match (&old, &mut new) {
            (Some(old), Some(new)) if old.template == new.template && old.object.uid == new.object.uid => {
                new.template = old.template.clone();
            }
            (old, new) => {
                old.iter().for_each(|old| self.remove_group(&old.template, &mut affected));
                new.iter().for_each(|new| self.insert_group(&new.template, &mut affected));
            }
        }
        if let Some(new) = new.map(Arc::new) {
            self.workload_postings.insert(terms(&new), &new);
            new.selector
                .iter()
                .for_each(|selector| self.workload_postings.insert_selector(&id.namespace, selector, &new));
            self.workloads.insert(id.clone(), new);
        }
        affected.extend(self.under_unadopted_budgets_of(id));
        let referrers: Vec<_> = self.workload_postings.get([IndexKey::of(id)]).cloned().collect();
        for rollout in referrers {
            affected.extend(self.update_workload(rollout.id(), rollout.kind, Some(rollout.object.clone())));
        }
        affected
    }

    fn update_pod(&mut self, id: &ObjectId, pod: Option<Arc<Object>>) -> Vec<ObjectId> {
        let mut affected = Vec::new();
        // Evictions and budgets both pass over a pod that is already going.
        let new = pod.filter(|pod| !pod.deleting).map(|pod| {
            let entry = self.group_sizes.entry(Arc::new(PodGroup::of(&pod)));
            let (group, size) = (entry.key().clone(), entry.or_default());
            *size += 1;
            (group, *size == 1)
        });
        let old = match new {
            Some((group, is_new)) => {
                if is_new {
                    self.insert_group(&group, &mut affected);
                }
                self.pods.insert(id.clone(), group)
            }
            None => self.pods.remove(id),
        };
        if let Some(old) = old
            && let Entry::Occupied(mut size) = self.group_sizes.entry(old.clone())
        {
            *size.get_mut() -= 1;
            if *size.get() == 0 {
                size.remove();
                self.remove_group(&old, &mut affected);
            }
        }
        affected
    }

    fn insert_group(&mut self, group: &Arc<PodGroup>, affected: &mut Vec<ObjectId>) {
        self.group_postings.insert(group_terms(group), group);
        affected.extend(self.concerned_with(group));
    }

    fn remove_group(&mut self, group: &Arc<PodGroup>, affected: &mut Vec<ObjectId>) {
        self.group_postings.remove(group_terms(group), group);
        affected.extend(self.concerned_with(group));
    }

    fn update_replica_set(&mut self, id: &ObjectId, new: Option<Arc<Object>>) -> Vec<ObjectId> {
        let terms = |set: &Object| {
            [Some(uid(&set.uid)), set.controller().map(|owner| controlled_by(&owner.uid))].into_iter().flatten()
        };
        let old = self.replica_sets.remove(id);
        old.iter().for_each(|old| self.replica_set_postings.remove(terms(old), old));
        if let Some(new) = &new {
            self.replica_set_postings.insert(terms(new), new);
            self.replica_sets.insert(id.clone(), new.clone());
        }
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| terms(old).eq(terms(new))) {
            return Vec::new();
        }
        let groups = self.group_postings.get(old.iter().chain(&new).map(|set| controlled_by(&set.uid)));
        groups.flat_map(|group| self.concerned_with(group)).collect()
    }

    fn update_budget(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> Vec<ObjectId> {
        let theirs = |budget: &Budget| budget.spec.selector.clone().filter(|_| !budget.is_ours());
        let old = self.budgets.remove(id);
        let new = object.map(|object| Arc::new(Budget::read(object)));
        if let Some(old) = &old {
            self.budget_postings.remove(old.workload().map(IndexKey::of), old);
            old.spec
                .selector
                .iter()
                .for_each(|selector| self.by_selector(old).remove_selector(&id.namespace, selector, old));
        }
        if let Some(new) = &new {
            self.budget_postings.insert(new.workload().map(IndexKey::of), new);
            new.spec
                .selector
                .iter()
                .for_each(|selector| self.by_selector(new).insert_selector(&id.namespace, selector, new));
            self.budgets.insert(id.clone(), new.clone());
        }
        let versions = || old.iter().chain(&new);
        let mut affected: Vec<_> = versions().filter_map(|budget| budget.workload().cloned()).collect();
        let siblings = Vec::from_iter(affected.iter().flat_map(|workload| self.under_unadopted_budgets_of(workload)));
        affected.extend(siblings);
        if old.as_deref().and_then(theirs) != new.as_deref().and_then(theirs) {
            for selector in versions().filter_map(|budget| theirs(budget)) {
                affected
                    .extend(self.selected_by(&id.namespace, &selector).flat_map(|group| self.concerned_with(group)));
            }
        }
        affected
    }

    /// Whether pdb-controller's budget counts as cover for these depends on whether it will be
    /// adopted, and so on its own workload.
    pub fn under_unadopted_budgets_of(&self, workload: &ObjectId) -> impl Iterator<Item = ObjectId> {
        let unadopted = self.budgets_made_for(workload).filter(|budget| !budget.is_ours());
        let selectors = unadopted.filter_map(|budget| budget.spec.selector.as_ref());
        let groups = selectors.flat_map(|selector| self.selected_by(&workload.namespace, selector));
        groups.flat_map(|group| self.concerned_with(group))
    }

    fn by_selector(&mut self, budget: &Budget) -> &mut LabelIndex<Budget> {
        if budget.is_ours() { &mut self.own_budget_postings } else { &mut self.budget_postings }
    }

    /// The workload that these pods belong to, and those whose budgets select them or could.
    fn concerned_with(&self, group: &PodGroup) -> Vec<ObjectId> {
        let selecting = self.workload_postings.get(IndexKey::of_labels(&group.namespace, group.labels.iter()));
        let selecting = selecting
            .filter(|workload| workload.selector.as_ref().is_some_and(|selector| selector.matches(&group.labels)));
        let parent = match self.parent(group) {
            Parent::Workload(parent) => Some(parent),
            Parent::Other | Parent::Unknown => None,
        };
        let hash = group.labels.get(PARENT_HASH_LABEL).map(|hash| hashed_as(&group.namespace, hash));
        let workloads = selecting.chain(parent).chain(self.workload_postings.get(hash)).map(|workload| workload.id());
        let budgeted = over(&self.own_budget_postings, group).filter_map(|budget| budget.workload());
        workloads.chain(budgeted).cloned().collect()
    }

    /// The workloads, and those that are gone but still have a budget of ours.
    pub fn workload_ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.workloads.keys().chain(self.budgets.values().filter_map(|budget| budget.workload()))
    }

    pub fn workload(&self, id: &ObjectId) -> Option<&Arc<Workload>> {
        self.workloads.get(id)
    }

    pub fn parent(&self, group: &PodGroup) -> Parent<'_> {
        let with_uid = |wanted: &str| self.workload_postings.get([uid(wanted)]).next();
        let parent = match &group.source {
            PodSource::Template(id) => self.workloads.get(id),
            PodSource::Controller(controller) => with_uid(controller),
            PodSource::ReplicaSet(set) => match self.replica_set_postings.get([uid(set)]).next() {
                Some(set) => set.controller().and_then(|owner| with_uid(&owner.uid)),
                None => return Parent::Unknown,
            },
            PodSource::Nobody => None,
        };
        parent.map_or(Parent::Other, Parent::Workload)
    }

    /// The workload's running pods.
    pub fn pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Arc<PodGroup>> {
        let own = controlled_by(&workload.object.uid);
        let through_replica_sets = self.replica_set_postings.get([own]).map(|set| controlled_by(&set.uid));
        self.group_postings.get(through_replica_sets.chain([own]))
    }

    /// Running pods and templates.
    pub fn selected_by<'a>(&'a self, namespace: &str, selector: &Selector) -> impl Iterator<Item = &'a Arc<PodGroup>> {
        let candidates = self.group_postings.get(self.group_postings.rarest(namespace, selector));
        candidates.filter(|group| selector.matches(&group.labels))
    }

    /// The budgets that are not ours and select these pods.
    pub fn others_budgets_over<'a>(&'a self, group: &'a PodGroup) -> impl Iterator<Item = &'a Arc<Budget>> {
        over(&self.budget_postings, group)
    }

    pub fn budgets_made_for(&self, workload: &ObjectId) -> impl Iterator<Item = &Arc<Budget>> {
        self.budget_postings.get([IndexKey::of(workload)])
    }

    pub fn has_budget(&self, id: &ObjectId) -> bool {
        self.budgets.contains_key(id)
    }
}

fn over<'a>(budgets: &'a LabelIndex<Budget>, group: &'a PodGroup) -> impl Iterator<Item = &'a Arc<Budget>> {
    let candidates = budgets.get(IndexKey::of_labels(&group.namespace, group.labels.iter()));
    candidates.filter(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(&group.labels)))
}

fn group_terms(group: &PodGroup) -> impl Iterator<Item = IndexKey> {
    let controller = match &group.source {
        PodSource::ReplicaSet(uid) | PodSource::Controller(uid) => Some(controlled_by(uid)),
        PodSource::Template(_) | PodSource::Nobody => None,
    };
    IndexKey::of_labels(&group.namespace, group.labels.iter()).chain(controller)
}
