//! The budget reconciler. It keeps the index current, asks `decide` for each workload's next write, and slows down
//! when another controller keeps undoing those writes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{
    affected::{affected_workloads, update_index},
    api::BudgetPolicy,
    decide::{
        Context, Decision, History, NoBudget, Operation, Step, decide, decide_repair, defaulted_by,
        repairs_user_budgets,
    },
    rules::{BudgetRules, indexed_resources},
    state::State,
    write::Write,
};
use crate::{
    controller::{Contention, Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{CacheEvent, Caches, Digest, Health, ObjectId, Objects, Recorder, ResourceName, Verb},
    keys::Hold,
    policy::{Category, Finding, PolicyId, Related, Rules},
    policy_set::{PolicyChanges, PolicySet},
    workloads::{Budget, Index, WorkloadKind},
};

const ADOPTION_REVERTED: &str =
    "its budget keeps being taken back after adoption: stop pdb-controller, which must not run beside Trimtab";

pub struct BudgetReconciler {
    client: Client,
    caches: Arc<Caches>,
    state: Arc<State>,
    /// The resources that the index was built from.
    indexed: BTreeSet<ResourceName>,
    recent_writes: HashMap<ObjectId, RecentWrites>,
    /// The refused overrides that Events have been published for, by workload.
    published: HashMap<ObjectId, Vec<String>>,
}

/// The recent writes to one workload's budget. Many of them mean that another controller keeps undoing them.
struct RecentWrites {
    contention: Contention,
    /// A digest of what the writes were decided from.
    inputs: Digest,
    /// The policy that the last write was made for.
    policy: Option<PolicyId>,
    /// Whether the last write adopted a budget from pdb-controller.
    was_adoption: bool,
}

impl BudgetReconciler {
    pub fn new(client: Client, caches: &Arc<Caches>, state: &Arc<State>) -> Self {
        Self {
            client,
            caches: caches.clone(),
            state: state.clone(),
            indexed: BTreeSet::new(),
            recent_writes: HashMap::new(),
            published: HashMap::new(),
        }
    }

    /// Lists every workload and every budget.
    fn all_ids(&self) -> Vec<ObjectId> {
        let budgets = self.indexed.get(&ResourceName::BUDGETS.into()).map(|budgets| self.caches.ids(budgets));
        self.state.index.read().workload_ids().cloned().chain(budgets.into_iter().flatten()).collect()
    }

    fn update_index(&self, id: &ObjectId, policy_set: &PolicySet) -> Vec<ObjectId> {
        update_index(&mut self.state.index.write(), id, self.caches.get(id), &policy_set.policies)
    }

    /// Whether the index holds all that a decision on this object reads. Of the other kinds of workload, it waits only
    /// for those that have the first claim to a budget's name, so Rollouts that cannot be listed hold up nothing else.
    fn can_decide(&self, id: &ObjectId) -> bool {
        let health = |resource: &ResourceName| self.state.health(resource, &self.caches);
        let is_synced = |resource: &ResourceName| self.indexed.contains(resource) && health(resource) == Health::Synced;
        let has_first_claim =
            |it| id.resource == ResourceName::BUDGETS || WorkloadKind::of(it) <= WorkloadKind::of(&id.resource);
        let is_awaited = |it| health(it) == Health::Syncing && has_first_claim(it);
        !self.indexed.iter().any(is_awaited)
            && is_synced(&id.resource)
            && BudgetRules::EVIDENCE.iter().all(|&resource| is_synced(&resource.into()))
    }

    /// Whether RBAC allows the step, and writes for this workload are not paused because of contention.
    fn may_write(&self, id: &ObjectId, step: &Step, now: Instant) -> bool {
        let verb = match step.operation {
            Operation::Create(_) => Verb::Create,
            Operation::Patch(..) | Operation::Repair(..) => Verb::Patch,
            Operation::Delete { .. } => Verb::Delete,
        };
        let is_paused = self.recent_writes.get(id).is_some_and(|it| it.contention.paused_until(now).is_some());
        // A deletion may be what unblocks a drain, so it never waits.
        (!is_paused || verb == Verb::Delete) && !self.caches.is_denied(&ResourceName::BUDGETS.into(), verb)
    }
}

impl RecentWrites {
    /// Adds findings if the budget is contested, and then returns the time at which its state changes next.
    fn report_contention(&self, findings: &mut Vec<Finding>, now: Instant) -> Option<Instant> {
        let until = self.contention.reported_until(now)?;
        if let Some(policy) = &self.policy {
            findings.push(Finding::new(policy, Category::Contested, Hold::contested_message("its budget")));
            findings.extend(self.was_adoption.then(|| Finding::new(policy, Category::Obstructed, ADOPTION_REVERTED)));
        }
        Some(self.contention.paused_until(now).map_or(until, |paused| paused.min(until)))
    }
}

fn digest_of(id: &ObjectId, history: &History, context: &Context) -> Digest {
    let workload = context.index.workload(id).map(|it| (it.object.generation, it.object.labels()));
    let namespace = if let Related::Known(namespace) = &context.namespace { Some(namespace.labels()) } else { None };
    let policies = context.policy_set.policies.of::<BudgetRules>().map(|(it, _)| (&it.uid, it.generation));
    Digest::of(&format!("{workload:?} {namespace:?} {:?} {:?}", history.non_ready_since, Vec::from_iter(policies)))
}

/// Lists the objects that the deletion of a workload's budget rests on.
fn evidence_for(workload: &ObjectId, step: &Step) -> Vec<ObjectId> {
    let Operation::Delete { why, .. } = &step.operation else { return Vec::new() };
    match why {
        NoBudget::CoveredBy(other) => vec![workload.beside(ResourceName::BUDGETS, other)],
        _ => {
            let policy =
                step.policy.as_ref().map(|it| ObjectId::new(ResourceName::of::<BudgetPolicy>(), "", it.name()));
            [workload.clone()].into_iter().chain(workload.namespace_id()).chain(policy).collect()
        }
    }
}

impl Reconciler for BudgetReconciler {
    const NAME: &'static str = "budgets";
    type Write = Write;
    type Outcome = Write;

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        self.all_ids()
    }

    fn map_policies(&mut self, changes: &PolicyChanges) -> Vec<ObjectId> {
        if self.indexed != *indexed_resources(changes.new) {
            self.indexed = indexed_resources(changes.new).clone();
            let index = Index::of(self.indexed.iter().flat_map(|resource| self.caches.all(resource)));
            self.state.histories.lock().retain(|id, _| self.indexed.contains(&id.resource));
            // The old index is dropped after the lock is released, so that admission does not wait for that.
            let _old = std::mem::replace(&mut *self.state.index.write(), index);
            return self.all_ids();
        }
        if !changes.ids.iter().any(|id| id.is::<BudgetPolicy>()) {
            return Vec::new();
        }
        let mut ids = affected_workloads(changes, &self.state.index.read(), &*self.caches, Timestamp::now());
        let mut budgets = self.caches.all(&ResourceName::BUDGETS.into());
        let repairs = repairs_user_budgets(&changes.new.policies);
        budgets.retain(|budget| repairs || defaulted_by(budget).is_some_and(|policy| changes.ids.contains(&policy)));
        ids.extend(budgets.iter().map(|budget| budget.id.clone()));
        ids
    }

    fn map_event(&mut self, event: &CacheEvent, policy_set: &PolicySet) -> Vec<ObjectId> {
        if let CacheEvent::Resource { epoch, .. } = event {
            self.state.reach(*epoch);
        }
        match event {
            CacheEvent::Resource { resource, .. } if self.indexed.contains(resource) => self.all_ids(),
            CacheEvent::Object { id, .. } if !self.indexed.contains(&id.resource) => Vec::new(),
            // Even a change to a budget's status is indexed, because writes are guarded by its resourceVersion.
            CacheEvent::Object { id, .. } if id.resource == ResourceName::BUDGETS => {
                [self.update_index(id, policy_set), vec![id.clone()]].concat()
            }
            CacheEvent::Object { id, has_changed: true, .. } if id.resource == ResourceName::NAMESPACES => {
                let kinds =
                    self.indexed.iter().filter(|it| WorkloadKind::of(it).is_some() || **it == ResourceName::BUDGETS);
                kinds.flat_map(|resource| self.caches.ids_in(resource, &id.name)).collect()
            }
            CacheEvent::Object { id, has_changed: true, .. } => self.update_index(id, policy_set),
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Write> {
        if !self.can_decide(id) {
            return Reconciliation::default();
        }
        let (now, index) = (Instant::now(), self.state.index.read());
        let context = Context::new(id, policy_set, &index, &*self.caches, Timestamp::now());
        let mut histories = self.state.histories.lock();
        let Decision { step, mut findings, refusals, expires, history, .. } = match id.resource.as_str() {
            ResourceName::BUDGETS => {
                self.caches.get(id).map(|budget| decide_repair(&budget, &context)).unwrap_or_default()
            }
            _ => decide(id, histories.remove(id).as_ref(), &context),
        };
        // A repeated write counts as contention only while its inputs stay the same, so a change starts the count again.
        let inputs = (step.is_some() || self.recent_writes.contains_key(id)).then(|| digest_of(id, &history, &context));
        if self.recent_writes.get(id).is_some_and(|it| Some(it.inputs) != inputs) {
            self.recent_writes.remove(id);
        }
        if history != History::default() {
            histories.insert(id.clone(), history);
        }
        let contention_changes = self.recent_writes.get(id).and_then(|it| it.report_contention(&mut findings, now));
        let requeue_at = expires.and_then(|at| instant_of(at, context.now)).into_iter().chain(contention_changes).min();
        if refusals.is_empty() {
            self.published.remove(id);
        }
        let needs_events = !refusals.is_empty() && self.published.get(id) != Some(&refusals);
        let write = match step.filter(|step| self.may_write(id, step, now)).zip(inputs) {
            Some((step, inputs)) => Some(Write::Budget { workload: id.clone(), step, inputs }),
            None => self.caches.get(id).filter(|_| needs_events).map(|workload| Write::Events(workload, refusals)),
        };
        Reconciliation { findings, write, requeue_at }
    }

    fn write(&mut self, write: Write) -> BoxFuture<'static, WriteResult<Write>> {
        let (client, caches) = (self.client.clone(), self.caches.clone());
        let read = match &write {
            Write::Budget { workload, step, .. } => evidence_for(workload, step),
            _ => Vec::new(),
        };
        let evidence = Recorder::new(&caches).finish(read);
        Box::pin(async move {
            if let Err(error) = evidence.confirm(&client, &caches).await {
                return WriteResult { result: Err(error), expectation: None, outcome: None };
            }
            write.send(client, &caches).inspect(|written| written.review_access_if_forbidden(&caches)).await
        })
    }

    fn after_write(&mut self, id: &ObjectId, written: Write) {
        let (Step { operation, policy, .. }, inputs) = match written {
            Write::Budget { step, inputs, .. } => (step, inputs),
            Write::Events(_, refusals) => return drop(self.published.insert(id.clone(), refusals)),
        };
        let (digest, was_adoption) = match operation {
            Operation::Delete { .. } => return,
            // A repeated creation does not prove contention: a user's budget that comes and goes causes it too.
            Operation::Create(_) => (None, false),
            Operation::Repair(_, patch) => (patch.get(1..).map(|patch| Digest::of(&format!("{patch:?}"))), false),
            // A patch's first operation is left out, because it tests the resourceVersion and so differs every time.
            Operation::Patch(budget, patch) => {
                (Some(Digest::of(&format!("{:?}", patch.get(1..)))), !Budget::read(budget).is_ours())
            }
        };
        let contention = Contention::after(self.recent_writes.get(id).map(|it| &it.contention), digest, Instant::now());
        self.recent_writes.insert(id.clone(), RecentWrites { contention, inputs, policy, was_adoption });
    }

    fn expire(&mut self, now: Instant) {
        self.recent_writes.retain(|_, writes| !writes.contention.is_over(now));
    }
}
