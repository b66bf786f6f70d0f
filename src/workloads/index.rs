//! An index of workloads, Pods and budgets, in which the cost of an event depends only on what the event affects.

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
    /// Finds workloads by selector, by parent hash, by uid, and by the Deployment in their `workloadRef`.
    workload_index: LabelIndex<Workload>,
    replica_sets: HashMap<ObjectId, Arc<Object>>,
    /// Finds ReplicaSets by their uid, and by their controller's uid.
    replica_set_index: LabelIndex<Object>,
    pods: HashMap<ObjectId, Arc<PodGroup>>,
    /// Counts the Pods in each group, so that a group is dropped with its last Pod.
    group_sizes: BTreeMap<Arc<PodGroup>, usize>,
    /// Finds groups of Pods by label, and by their controller's uid.
    group_index: LabelIndex<PodGroup>,
    budgets: HashMap<ObjectId, Arc<Budget>>,
    /// Finds budgets by the workload that they were made for, and other people's budgets by selector.
    budget_index: LabelIndex<Budget>,
    /// Finds Trimtab's budgets by selector. One that is on hold or has been edited can select any workload's Pods.
    own_budget_index: LabelIndex<Budget>,
}

/// The workloads that an update affects, or `None` if nobody asks. Where many share a selector, finding them is slow.
struct Affected(Option<Vec<ObjectId>>);

impl Affected {
    fn add<Ids: IntoIterator<Item = ObjectId>>(&mut self, find: impl FnOnce() -> Ids) {
        if let Some(ids) = &mut self.0 {
            ids.extend(find());
        }
    }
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

impl Index {
    pub fn of(objects: impl IntoIterator<Item = Arc<Object>>) -> Self {
        let mut index = Self::default();
        for object in objects {
            index.put(&object.id.clone(), Some(object));
        }
        index
    }

    /// Stores an object's new state, or with `None` its deletion.
    pub fn put(&mut self, id: &ObjectId, object: Option<Arc<Object>>) {
        self.apply(id, object, &mut Affected(None));
    }

    /// Does what [`Self::put`] does, and returns the workloads whose budgets that may affect.
    pub fn update(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> Vec<ObjectId> {
        let mut affected = Affected(Some(Vec::new()));
        self.apply(id, object, &mut affected);
        affected.0.unwrap_or_default()
    }

    fn apply(&mut self, id: &ObjectId, object: Option<Arc<Object>>, affected: &mut Affected) {
        match (id.resource.as_str(), WorkloadKind::of(&id.resource)) {
            (_, Some(kind)) => self.update_workload(id, kind, object, affected),
            (ResourceName::PODS, _) => self.update_pod(id, object, affected),
            (ResourceName::REPLICA_SETS, _) => self.update_replica_set(id, object, affected),
            (ResourceName::BUDGETS, _) => self.update_budget(id, object, affected),
            _ => {}
        }
    }

    fn update_workload(
        &mut self,
        id: &ObjectId,
        kind: WorkloadKind,
        object: Option<Arc<Object>>,
        affected: &mut Affected,
    ) {
        let keys = |workload: &Workload| {
            let hash = hashed_as(&id.namespace, &parent_hash(&workload.object));
            [uid(&workload.object.uid), hash].into_iter().chain(workload.reference.as_ref().map(IndexKey::of))
        };
        let find = |id: &ObjectId| self.workloads.get(id).map(|workload| workload.object.clone());
        let mut new = object.map(|object| Workload::read(&object, kind, find));
        let old = self.workloads.remove(id);
        affected.add(|| [id.clone()]);
        if let Some(old) = &old {
            self.workload_index.remove(keys(old), old);
            if let Some(selector) = &old.selector {
                self.workload_index.remove_selector(&id.namespace, selector, old);
            }
        }
        match (&old, &mut new) {
            // The index removes a group by its address, so an unchanged template must stay the same `Arc`.
            (Some(old), Some(new)) if old.template == new.template && old.object.uid == new.object.uid => {
                new.template = old.template.clone();
            }
            (old, new) => {
                old.iter().for_each(|old| self.remove_group(&old.template, affected));
                new.iter().for_each(|new| self.insert_group(&new.template, affected));
            }
        }
        if let Some(new) = new.map(Arc::new) {
            self.workload_index.insert(keys(&new), &new);
            if let Some(selector) = &new.selector {
                self.workload_index.insert_selector(&id.namespace, selector, &new);
            }
            self.workloads.insert(id.clone(), new);
        }
        affected.add(|| self.under_unadopted_budgets_of(id));
        let referrers: Vec<_> = self.workload_index.get([IndexKey::of(id)]).cloned().collect();
        for rollout in referrers {
            self.update_workload(rollout.id(), rollout.kind, Some(rollout.object.clone()), affected);
        }
    }

    fn update_pod(&mut self, id: &ObjectId, pod: Option<Arc<Object>>, affected: &mut Affected) {
        // The eviction API and the disruption controller both ignore a Pod that is terminating.
        let old = match pod.filter(|pod| !pod.deleting) {
            Some(pod) => {
                let entry = self.group_sizes.entry(Arc::new(PodGroup::of(&pod)));
                let group = entry.key().clone();
                if *entry.and_modify(|size| *size += 1).or_insert(1) == 1 {
                    self.insert_group(&group, affected);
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
                self.remove_group(&old, affected);
            }
        }
    }

    fn insert_group(&mut self, group: &Arc<PodGroup>, affected: &mut Affected) {
        self.group_index.insert(group_keys(group), group);
        affected.add(|| self.affected_by(group));
    }

    fn remove_group(&mut self, group: &Arc<PodGroup>, affected: &mut Affected) {
        self.group_index.remove(group_keys(group), group);
        affected.add(|| self.affected_by(group));
    }

    fn update_replica_set(&mut self, id: &ObjectId, new: Option<Arc<Object>>, affected: &mut Affected) {
        let keys = |set: &Object| set.controller().map(|it| controlled_by(&it.uid)).into_iter().chain([uid(&set.uid)]);
        let old = self.replica_sets.remove(id);
        old.iter().for_each(|old| self.replica_set_index.remove(keys(old), old));
        if let Some(new) = &new {
            self.replica_set_index.insert(keys(new), new);
            self.replica_sets.insert(id.clone(), new.clone());
        }
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| keys(old).eq(keys(new))) {
            return;
        }
        let groups = self.group_index.get(old.iter().chain(&new).map(|set| controlled_by(&set.uid)));
        affected.add(|| groups.flat_map(|group| self.affected_by(group)));
    }

    fn update_budget(&mut self, id: &ObjectId, object: Option<Arc<Object>>, affected: &mut Affected) {
        let old = self.budgets.remove(id);
        let new = object.map(|object| Arc::new(Budget::read(object)));
        if let Some(old) = &old {
            self.budget_index.remove(old.workload().map(IndexKey::of), old);
            if let Some(selector) = &old.spec.selector {
                self.selector_index_for(old).remove_selector(&id.namespace, selector, old);
            }
        }
        if let Some(new) = &new {
            self.budget_index.insert(new.workload().map(IndexKey::of), new);
            if let Some(selector) = &new.spec.selector {
                self.selector_index_for(new).insert_selector(&id.namespace, selector, new);
            }
            self.budgets.insert(id.clone(), new.clone());
        }
        for workload in old.iter().chain(&new).filter_map(|budget| budget.workload()) {
            affected.add(|| [workload.clone()]);
            affected.add(|| self.under_unadopted_budgets_of(workload));
        }
        let [old, new] = [&old, &new].map(|budget| budget.as_ref().map(|it| (it.is_ours(), &it.spec)));
        if old != new {
            let selectors = old.into_iter().chain(new).flat_map(|(_, spec)| &spec.selector);
            affected.add(|| selectors.flat_map(|selector| self.affected_by_selector(&id.namespace, selector)));
        }
    }

    /// Lists the workloads that are affected by a budget which pdb-controller made for `workload`. They must yield
    /// to that budget unless it is about to be adopted, so a change to `workload` can change their own budgets.
    pub fn under_unadopted_budgets_of(&self, workload: &ObjectId) -> impl Iterator<Item = ObjectId> {
        let unadopted = self.budgets_made_for(workload).filter(|budget| !budget.is_ours());
        unadopted.flat_map(|it| &it.spec.selector).flat_map(|it| self.affected_by_selector(&workload.namespace, it))
    }

    fn affected_by_selector(&self, namespace: &str, selector: &Selector) -> impl Iterator<Item = ObjectId> {
        self.selected_by(namespace, selector).flat_map(|group| self.affected_by(group))
    }

    fn selector_index_for(&mut self, budget: &Budget) -> &mut LabelIndex<Budget> {
        if budget.is_ours() { &mut self.own_budget_index } else { &mut self.budget_index }
    }

    /// Lists the workload that these Pods belong to, and the workloads whose budgets select them or could do so.
    fn affected_by(&self, group: &PodGroup) -> Vec<ObjectId> {
        let selecting = self.workload_index.get(IndexKey::of_labels(&group.namespace, group.labels.iter()));
        let selecting = selecting
            .filter(|workload| workload.selector.as_ref().is_some_and(|selector| selector.matches(&group.labels)));
        let hash = group.labels.get(PARENT_HASH_LABEL).map(|hash| hashed_as(&group.namespace, hash));
        let workloads = selecting.chain(self.parent(group)).chain(self.workload_index.get(hash)).map(|it| it.id());
        let budgeted = budgets_over(&self.own_budget_index, group).filter_map(|budget| budget.workload());
        workloads.chain(budgeted).cloned().collect()
    }

    /// Lists the workloads, including those that are gone but still have a budget. An id can appear more than once.
    pub fn workload_ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.workloads.keys().chain(self.budgets.values().filter_map(|budget| budget.workload()))
    }

    pub fn workload(&self, id: &ObjectId) -> Option<&Arc<Workload>> {
        self.workloads.get(id)
    }

    /// Returns the workload that these Pods belong to, if the index has it.
    pub fn parent(&self, group: &PodGroup) -> Option<&Arc<Workload>> {
        let controller = match &group.source {
            PodSource::Template(id) => return self.workloads.get(id),
            PodSource::Controller(controller) => controller,
            PodSource::ReplicaSet(set) => &self.replica_set_index.get([uid(set)]).next()?.controller()?.uid,
            PodSource::NoController => return None,
        };
        self.workload_index.get([uid(controller)]).next()
    }

    /// Whether the Pods' ReplicaSet has not reached the index yet, so that they could belong to any workload.
    pub fn is_parent_unknown(&self, group: &PodGroup) -> bool {
        matches!(&group.source, PodSource::ReplicaSet(set) if self.replica_set_index.get([uid(set)]).next().is_none())
    }

    /// Lists the groups of the workload's existing Pods, without its template.
    pub fn pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Arc<PodGroup>> {
        let own = controlled_by(&workload.object.uid);
        let through_replica_sets = self.replica_set_index.get([own]).map(|set| controlled_by(&set.uid));
        self.group_index.get(through_replica_sets.chain([own]))
    }

    /// Lists the groups that the selector matches, templates included.
    pub fn selected_by<'a>(&'a self, namespace: &str, selector: &Selector) -> impl Iterator<Item = &'a Arc<PodGroup>> {
        let candidates = self.group_index.get(self.group_index.rarest(namespace, selector));
        candidates.filter(|group| selector.matches(&group.labels))
    }

    /// Lists the budgets that select these Pods and are not Trimtab's.
    pub fn others_budgets_over<'a>(&'a self, group: &'a PodGroup) -> impl Iterator<Item = &'a Arc<Budget>> {
        budgets_over(&self.budget_index, group)
    }

    /// Lists all budgets that select these Pods.
    pub fn budgets_over<'a>(&'a self, group: &'a PodGroup) -> impl Iterator<Item = &'a Arc<Budget>> {
        self.others_budgets_over(group).chain(budgets_over(&self.own_budget_index, group))
    }

    /// Adds up the replicas of the workloads whose templates the selector matches.
    pub fn replicas_under(&self, namespace: &str, selector: &Selector) -> u32 {
        let templates = self.selected_by(namespace, selector).filter(|group| group.is_a_template());
        templates.filter_map(|template| self.parent(template)).map(|it| it.replicas).fold(0, u32::saturating_add)
    }

    /// Lists the budgets that Trimtab or pdb-controller created for the workload.
    pub fn budgets_made_for(&self, workload: &ObjectId) -> impl Iterator<Item = &Arc<Budget>> {
        self.budget_index.get([IndexKey::of(workload)])
    }

    pub fn has_budget(&self, id: &ObjectId) -> bool {
        self.budgets.contains_key(id)
    }
}

fn budgets_over<'a>(budgets: &'a LabelIndex<Budget>, group: &'a PodGroup) -> impl Iterator<Item = &'a Arc<Budget>> {
    let candidates = budgets.get(IndexKey::of_labels(&group.namespace, group.labels.iter()));
    candidates.filter(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(&group.labels)))
}

fn group_keys(group: &PodGroup) -> impl Iterator<Item = IndexKey> {
    let controller = match &group.source {
        PodSource::ReplicaSet(uid) | PodSource::Controller(uid) => Some(controlled_by(uid)),
        PodSource::Template(_) | PodSource::NoController => None,
    };
    IndexKey::of_labels(&group.namespace, group.labels.iter()).chain(controller)
}
