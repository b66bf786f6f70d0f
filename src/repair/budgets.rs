//! Keeps each workload's budget as `budget::decide` wants it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use parking_lot::RwLock;
use tracing::info;

use super::{
    fights::Streak,
    reconciler::{Attempt, Echo, Examination, Reconciler},
};
use crate::{
    budget::{self, Action, History, Index, Step},
    cluster::{
        Caches, Change, Digest, Error, Health, Object, ObjectId, Objects, ResourceName, Verb, Writer,
        events::{self, Notice, Severity},
    },
    policy::{Category, Finding, Hold, PolicyId},
    rulebook::Rulebook,
};

const ADOPTION_REVERTED: &str =
    "its budget keeps being taken back after adoption: stop pdb-controller, which must not run beside Trimtab";

pub struct Budgets {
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
    streak: Streak,
    policy: Option<PolicyId>,
    over_adoption: bool,
}

pub enum Write {
    Step(ObjectId, Step),
    Tell(Arc<Object>, Vec<String>),
}

impl Budgets {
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
    fn examine_users_budget(&self, id: &ObjectId, rulebook: &Rulebook) -> Vec<Finding> {
        let still_defaults =
            |policy: &PolicyId| rulebook.tenures.get(policy).is_some_and(|tenure| tenure.covers(&id.resource));
        let policy = self.caches.get(id).and_then(|budget| budget::defaulted_by(&budget));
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
        let is_paused =
            verb != Verb::Delete && self.fights.get(id).is_some_and(|fight| fight.streak.paused_until(now).is_some());
        !is_paused && !self.caches.is_denied(&ResourceName::BUDGETS.into(), verb)
    }
}

impl Reconciler for Budgets {
    const NAME: &'static str = "budgets";
    type Write = Write;
    type Lesson = Write;

    fn revise(&mut self, rulebook: &Rulebook) -> Vec<ObjectId> {
        if self.indexed != rulebook.coverage.budgeted {
            self.indexed = rulebook.coverage.budgeted.clone();
            let index = Index::of(self.indexed.iter().flat_map(|resource| self.caches.all(resource)));
            self.histories.retain(|id, _| self.indexed.contains(&id.resource));
            let _old = std::mem::replace(&mut *self.index.write(), index);
        }
        self.everything()
    }

    fn absorb(&mut self, change: &Change, _: &Rulebook) -> Vec<ObjectId> {
        match change {
            Change::Resource { resource, .. } if self.indexed.contains(resource) => self.everything(),
            Change::Object { id, visible, .. } if self.indexed.contains(&id.resource) => match id.resource.as_str() {
                // Even a new status counts: writes are guarded by the budget's version.
                ResourceName::BUDGETS => {
                    [self.index.write().update(id, self.caches.get(id)), vec![id.clone()]].concat()
                }
                _ if !visible => Vec::new(),
                ResourceName::NAMESPACES => {
                    let kinds = budget::WorkloadKind::ALL.map(|kind| ResourceName::from(kind.resource()));
                    let indexed = kinds.iter().filter(|resource| self.indexed.contains(resource));
                    indexed.flat_map(|resource| self.caches.ids_in(resource, &id.name)).collect()
                }
                _ => self.index.write().update(id, self.caches.get(id)),
            },
            _ => Vec::new(),
        }
    }

    fn examine(&mut self, id: &ObjectId, rulebook: &Rulebook) -> Examination<Write> {
        let is_known = |resource: ResourceName| {
            self.indexed.contains(&resource) && self.caches.health(&resource) == Health::Synced
        };
        // A workload of another kind that is not known yet could be the owner of pods that look like strangers.
        let is_syncing = self.indexed.iter().any(|resource| self.caches.health(resource) == Health::Syncing);

        if is_syncing
            || !is_known(id.resource.clone())
            || !budget::EVIDENCE.map(ResourceName::from).into_iter().all(is_known)
        {
            return Examination::default();
        }
        if id.resource == ResourceName::BUDGETS {
            return Examination { findings: self.examine_users_budget(id, rulebook), ..Examination::default() };
        }
        let (now, index) = (Instant::now(), self.index.read());
        let context = rulebook.budget_context(id, &*self.caches, &index, Timestamp::now());
        let mut decision = budget::decide(id, &self.histories.remove(id).unwrap_or_default(), &context);
        if decision.history != History::default() {
            self.histories.insert(id.clone(), decision.history);
        }
        let mut again = (decision.expires)
            .and_then(|expires| now.checked_add(expires.duration_since(context.now).try_into().unwrap_or_default()));
        if let Some(Fight { streak, policy, over_adoption }) = self.fights.get(id)
            && let Some(until) = streak.reported_until(now)
        {
            again = again.into_iter().chain(streak.paused_until(now)).chain([until]).min();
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
        Examination { findings: decision.findings, write, again }
    }

    fn start(&mut self, write: Write) -> BoxFuture<'static, Attempt<Write>> {
        let (client, caches) = (self.client.clone(), self.caches.clone());
        async move {
            let (result, echo) = match &write {
                Write::Step(workload, step) => {
                    let (result, echo) = take(&Writer::for_own_objects(client), workload, step).await;
                    (result, Some(echo))
                }
                Write::Tell(workload, refusals) => {
                    for note in refusals {
                        let notice = Notice {
                            severity: Severity::Warning,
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
            Attempt { lesson: result.is_ok().then_some(write), result, echo }
        }
        .boxed()
    }

    fn learn(&mut self, id: &ObjectId, written: Write) {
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
                (Some(Digest::of(&format!("{:?}", patch.get(1..)))), !budget::is_ours(budget))
            }
        };
        let streak = Streak::after(self.fights.get(id).map(|fight| &fight.streak), what, now);
        self.fights.insert(id.clone(), Fight { streak, policy, over_adoption });
    }

    fn tidy(&mut self, now: Instant) {
        self.fights.retain(|_, fight| !fight.streak.is_over(now));
    }
}

async fn take(
    writer: &Writer,
    workload: &ObjectId,
    Step { action, policy, reason }: &Step,
) -> (Result<(), Error>, Echo) {
    let replaced = |budget: &Arc<Object>| Echo::Replaced(budget.id.clone(), Some(budget.clone()));
    let (version, otherwise) = match action {
        Action::Create(budget) => {
            let id = workload.beside(ResourceName::BUDGETS, budget.metadata.name.as_deref().unwrap_or_default());
            (
                writer.create(&id.namespace, &**budget).await.map(|created| created.metadata.resource_version),
                Echo::Replaced(id, None),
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
        Ok(Some(version)) => (Ok(()), Echo::Version(ResourceName::BUDGETS.into(), version)),
        other => (other.map(drop), otherwise),
    }
}
