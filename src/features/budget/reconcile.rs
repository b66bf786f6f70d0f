//! Keeps each workload's budget as `budget::decide` wants it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use parking_lot::RwLock;
use tokio::time::Instant;
use tracing::info;

use super::{
    affected::affected_workloads,
    api::BudgetPolicy,
    context::{Context, namespace_of},
    decide::decide,
    history::History,
    rules::{BudgetRules, indexed_resources},
    step::{Action, Step},
    user_budgets::defaulted_by,
};
use crate::{
    controller::{Contention, Expectation, Reconciler, Reconciliation, WriteResult, instant_of},
    k8s::{
        CacheEvent, Caches, Digest, Error, EventType, Health, NewEvent, Object, ObjectId, Objects, ResourceName, Verb,
        Writer, events,
    },
    keys::Hold,
    policy::{Category, Finding, Findings, PolicyId, Rules},
    policy_set::{PolicyChanges, PolicySet},
    workloads::{Budget, Index, WorkloadKind},
};

const ADOPTION_REVERTED: &str =
    "its budget keeps being taken back after adoption: stop pdb-controller, which must not run beside Trimtab";

pub struct BudgetReconciler {
    client: Client,
    caches: Arc<Caches>,
    /// Admission reads it too.
    index: Arc<RwLock<Index>>,
    indexed: BTreeSet<ResourceName>,
    histories: HashMap<ObjectId, History>,
    fights: HashMap<ObjectId, Fight>,
    /// The refusals that each workload has had its Events for.
    told: HashMap<ObjectId, Vec<String>>,
}

struct Fight {
    contention: Contention,
    policy: Option<PolicyId>,
    over_adoption: bool,
}

pub enum Write {
    Step(ObjectId, Step),
    Tell(Arc<Object>, Vec<String>),
}

impl BudgetReconciler {
    pub fn new(client: Client, caches: &Arc<Caches>, index: &Arc<RwLock<Index>>) -> Self {
        Self {
            client,
            caches: caches.clone(),
            index: index.clone(),
            indexed: BTreeSet::new(),
            histories: HashMap::new(),
            fights: HashMap::new(),
            told: HashMap::new(),
        }
    }

    fn everything(&self) -> Vec<ObjectId> {
        let budgets = self.indexed.get(&ResourceName::BUDGETS.into()).map(|budgets| self.caches.ids(budgets));
        self.index.read().workload_ids().cloned().chain(budgets.into_iter().flatten()).collect()
    }

    /// The ledger, and with it the webhook's rule, must last as long as a default of ours does.
    fn reconcile_users_budget(&self, id: &ObjectId, policy_set: &PolicySet) -> Vec<Finding> {
        let still_defaults = |policy: &PolicyId| {
            policy_set.retentions.get(policy).is_some_and(|retention| retention.covers(&id.resource))
        };
        let policy = self.caches.get(id).and_then(|budget| defaulted_by(&budget));
        Vec::from_iter(
            policy.filter(|policy| !still_defaults(policy)).map(|policy| Finding::new(&policy, Category::Leftover, "")),
        )
    }

    fn may_take(&self, id: &ObjectId, step: &Step, now: Instant) -> bool {
        let verb = match step.action {
            Action::Create(_) => Verb::Create,
            Action::Patch(..) => Verb::Patch,
            Action::Delete { .. } => Verb::Delete,
        };
        // A deletion may be what unblocks a drain, so it never waits.
        let is_paused = verb != Verb::Delete
            && self.fights.get(id).is_some_and(|fight| fight.contention.paused_until(now).is_some());
        !is_paused && !self.caches.is_denied(&ResourceName::BUDGETS.into(), verb)
    }
}

impl Reconciler for BudgetReconciler {
    const NAME: &'static str = "budgets";
    type Write = Write;
    type Outcome = Write;

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        self.everything()
    }

    fn map_policies(&mut self, changes: &PolicyChanges, _: &Findings) -> Vec<ObjectId> {
        if self.indexed != *indexed_resources(changes.new) {
            self.indexed = indexed_resources(changes.new).clone();
            let index = Index::of(self.indexed.iter().flat_map(|resource| self.caches.all(resource)));
            self.histories.retain(|id, _| self.indexed.contains(&id.resource));
            // The old index is dropped after the lock is released, so that admission does not wait for that.
            let _old = std::mem::replace(&mut *self.index.write(), index);
            return self.everything();
        }
        if !changes.ids.iter().any(|id| id.is::<BudgetPolicy>()) {
            return Vec::new();
        }
        let namespace = |id: &ObjectId| namespace_of(id, changes.new, |id| self.caches.get_synced(id));
        let mut ids = affected_workloads(changes, &self.index.read(), namespace, Timestamp::now());
        let budgets = self.caches.all(&ResourceName::BUDGETS.into()).into_iter();
        ids.extend(
            budgets
                .filter(|it| defaulted_by(it).is_some_and(|policy| changes.ids.contains(&policy)))
                .map(|it| it.id.clone()),
        );
        ids
    }

    fn map_event(&mut self, change: &CacheEvent, _: &PolicySet) -> Vec<ObjectId> {
        match change {
            CacheEvent::Resource { resource, .. } if self.indexed.contains(resource) => self.everything(),
            CacheEvent::Object { id, visible, .. } if self.indexed.contains(&id.resource) => match id.resource.as_str()
            {
                // Even a new status counts: writes are guarded by the budget's version.
                ResourceName::BUDGETS => {
                    [self.index.write().update(id, self.caches.get(id)), vec![id.clone()]].concat()
                }
                _ if !visible => Vec::new(),
                ResourceName::NAMESPACES => {
                    let kinds = WorkloadKind::ALL.map(|kind| ResourceName::from(kind.resource()));
                    let indexed = kinds.iter().filter(|resource| self.indexed.contains(resource));
                    indexed.flat_map(|resource| self.caches.ids_in(resource, &id.name)).collect()
                }
                _ => self.index.write().update(id, self.caches.get(id)),
            },
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<Write> {
        let is_known = |resource: ResourceName| {
            self.indexed.contains(&resource) && self.caches.health(&resource) == Health::Synced
        };
        // A workload of another kind that is not known yet could be the owner of pods that look like strangers.
        let is_syncing = self.indexed.iter().any(|resource| self.caches.health(resource) == Health::Syncing);

        if is_syncing
            || !is_known(id.resource.clone())
            || !BudgetRules::EVIDENCE.iter().all(|&resource| is_known(resource.into()))
        {
            return Reconciliation::default();
        }
        if id.resource == ResourceName::BUDGETS {
            return Reconciliation {
                findings: self.reconcile_users_budget(id, policy_set),
                ..Reconciliation::default()
            };
        }
        let (now, index) = (Instant::now(), self.index.read());
        let context = Context::new(
            policy_set,
            &index,
            namespace_of(id, policy_set, |id| self.caches.get_synced(id)),
            Timestamp::now(),
        );
        let mut decision = decide(id, &self.histories.remove(id).unwrap_or_default(), &context);
        if decision.history != History::default() {
            self.histories.insert(id.clone(), decision.history);
        }
        let mut requeue_at = decision.expires.and_then(|expires| instant_of(expires, context.now));
        if let Some(Fight { contention, policy, over_adoption }) = self.fights.get(id)
            && let Some(until) = contention.reported_until(now)
        {
            requeue_at = requeue_at.into_iter().chain(contention.paused_until(now)).chain([until]).min();
            if let Some(policy) = policy {
                decision.findings.push(Finding::new(
                    policy,
                    Category::Contested,
                    Hold::contested_message("its budget"),
                ));
                decision
                    .findings
                    .extend(over_adoption.then(|| Finding::new(policy, Category::Obstructed, ADOPTION_REVERTED)));
            }
        }
        if decision.refusals.is_empty() {
            self.told.remove(id);
        }
        let has_news = !decision.refusals.is_empty() && self.told.get(id) != Some(&decision.refusals);
        let write = match decision.step.filter(|step| self.may_take(id, step, now)) {
            Some(step) => Some(Write::Step(id.clone(), step)),
            None => self.caches.get(id).filter(|_| has_news).map(|workload| Write::Tell(workload, decision.refusals)),
        };
        Reconciliation { findings: decision.findings, write, requeue_at }
    }

    fn write(&mut self, write: Write) -> BoxFuture<'static, WriteResult<Write>> {
        let (client, caches) = (self.client.clone(), self.caches.clone());
        async move {
            let (result, expectation) = match &write {
                Write::Step(workload, step) => {
                    let (result, expectation) = take(&Writer::for_own_objects(client), workload, step).await;
                    (result, Some(expectation))
                }
                Write::Tell(workload, refusals) => {
                    for note in refusals {
                        let notice = NewEvent {
                            type_: EventType::Warning,
                            reason: "OverrideRefused".into(),
                            note: note.clone(),
                        };
                        events::publish_once(&client, workload, &notice).await;
                    }
                    (Ok(()), None)
                }
            };
            if matches!(result, Err(Error::Forbidden(_))) {
                caches.review_access(&ResourceName::BUDGETS.into());
            }
            WriteResult { outcome: result.is_ok().then_some(write), result, expectation }
        }
        .boxed()
    }

    fn after_write(&mut self, id: &ObjectId, written: Write) {
        let (Step { action, policy, .. }, now) = match written {
            Write::Step(_, step) => (step, Instant::now()),
            Write::Tell(_, refusals) => return drop(self.told.insert(id.clone(), refusals)),
        };
        let (what, over_adoption) = match action {
            Action::Delete { .. } => return,
            // An autoscaler that goes between one replica and two causes the same creation too.
            Action::Create(_) => (None, false),
            // Without its first operation, which tests the version.
            Action::Patch(budget, patch) => {
                (Some(Digest::of(&format!("{:?}", patch.get(1..)))), !Budget::read(budget).is_ours())
            }
        };
        let contention = Contention::after(self.fights.get(id).map(|fight| &fight.contention), what, now);
        self.fights.insert(id.clone(), Fight { contention, policy, over_adoption });
    }

    fn expire(&mut self, now: Instant) {
        self.fights.retain(|_, fight| !fight.contention.is_over(now));
    }
}

async fn take(
    writer: &Writer,
    workload: &ObjectId,
    Step { action, policy, reason }: &Step,
) -> (Result<(), Error>, Expectation) {
    let replaced = |budget: &Arc<Object>| Expectation::Replaced(budget.id.clone(), Some(budget.clone()));
    let (version, otherwise) = match action {
        Action::Create(budget) => {
            let id = workload.beside(ResourceName::BUDGETS, budget.metadata.name.as_deref().unwrap_or_default());
            (
                writer.create(&id.namespace, &**budget).await.map(|created| created.metadata.resource_version),
                Expectation::Replaced(id, None),
            )
        }
        Action::Patch(budget, patch) => (
            writer.patch(budget, patch.clone()).await.map(|patched| Some(patched.resource_version.into())),
            replaced(budget),
        ),
        Action::Delete { budget, .. } => (writer.delete(budget).await.map(|()| None), replaced(budget)),
    };
    if version.is_ok() {
        info!(object = workload.to_string(), policy = policy.as_ref().map(PolicyId::as_str), reason, "changed");
    }
    match version {
        Ok(Some(version)) => (Ok(()), Expectation::Version(ResourceName::BUDGETS.into(), version)),
        other => (other.map(drop), otherwise),
    }
}
