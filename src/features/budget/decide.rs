//! Whether one workload is to have a budget of ours, and the next write towards that.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    context::{Context, Winner},
    desired,
    desired::Desired,
    history::History,
    overrides::Effective,
    rules::BudgetRules,
    separate::separate,
    step::{Action, NoBudget, Step, delete},
};
use crate::{
    k8s::{ObjectId, Operator, Requirement, Selector},
    ledger::Retention,
    policy::{Category, Finding, MatchResult, PolicyMeta},
    workloads::{Budget, BudgetSpec, PARENT_HASH_LABEL, Workload, parent_hash},
};

#[derive(Debug, Default)]
pub struct Decision {
    pub step: Option<Step>,
    /// Why the policy in force gives the workload no budget.
    pub no_budget: Option<NoBudget>,
    pub findings: Vec<Finding>,
    /// Overrides that did not count, for the workload's owner.
    pub refusals: Vec<String>,
    /// When the answer changes even if nothing else does.
    pub expires: Option<Timestamp>,
    pub history: History,
}

pub fn decide(id: &ObjectId, history: &History, context: &Context) -> Decision {
    let mut budgets: Vec<&Budget> =
        context.index.budgets_made_for(id).map(Arc::as_ref).filter(|budget| !budget.object.deleting).collect();
    budgets.sort_by_key(|budget| (budget.object.created, budget.name()));
    let mut decision = match context.index.workload(id) {
        Some(workload) if !workload.object.deleting => {
            let history = history.continued(workload, &budgets, context.now);
            Case { context, workload, budgets: &budgets, history }.decide()
        }
        Some(_) => Decision::default(),
        // The garbage collector takes those that still name their owner.
        None => Decision {
            step: (budgets.iter().find(|budget| budget.is_ours() && budget.object.owners.is_empty()))
                .map(|orphan| delete(orphan, NoBudget::Orphaned)),
            ..Decision::default()
        },
    };
    // While a budget of a policy's is there, the ledger must keep its workload's kind watched.
    for policy in budgets.iter().filter_map(|budget| budget.policy()) {
        if !context.retentions.get(&policy).is_some_and(|retention| retention.covers(&id.resource)) {
            decision.findings.push(Finding::new(&policy, Category::Leftover, ""));
        }
    }
    if let Some(Step { policy: Some(policy), reason, .. }) = &decision.step {
        decision.findings.push(Finding::new(policy, Category::Pending, reason));
    }
    decision
}

struct Case<'a> {
    context: &'a Context<'a>,
    workload: &'a Workload,
    /// Those made for it by us or by pdb-controller, oldest first.
    budgets: &'a [&'a Budget],
    history: History,
}

impl<'a> Case<'a> {
    fn decide(&self) -> Decision {
        let ours = self.budgets.iter().copied().find(|budget| budget.is_ours());
        let retention = ours.and_then(|budget| self.context.retention(budget));
        let (winner, mut decision) = match (self.context.winner(self.workload), retention) {
            (Winner::Policy(policy, rules), _) => match ours.and_then(|budget| self.context.holder(budget, policy)) {
                Some(holder) => (Some(holder), self.hold(ours)),
                None => (Some(policy), self.follow(policy, rules)),
            },
            (Winner::Nobody, Some(Retention::Withdraw { .. })) => {
                (None, Decision { step: ours.map(|budget| delete(budget, NoBudget::Unwanted)), ..Decision::default() })
            }
            (Winner::Nobody | Winner::Unknown, _) => (None, self.hold(ours)),
        };
        for (policy, rules, _) in
            self.context.matching(self.workload).filter(|(.., result)| *result == MatchResult::Matches)
        {
            decision.findings.push(Finding::new(&policy.id, Category::Matched, ""));
            if let Some(winner) = winner.filter(|winner| winner.rank() < policy.rank()) {
                decision.findings.push(Finding::new(
                    &policy.id,
                    Category::Overridden,
                    format!("the workload goes to {}", winner.id),
                ));
            } else if !policy.is_active() {
                let trial = self.follow(policy, rules);
                decision.findings.extend(trial.findings);
                decision
                    .findings
                    .extend(trial.step.map(|step| Finding::new(&policy.id, Category::Pending, step.reason)));
            }
        }
        Decision { history: self.history.clone(), ..decision }
    }

    /// With no policy in force for it, a budget changes only so that no pod is under two, or drops out.
    fn hold(&self, ours: Option<&Budget>) -> Decision {
        let step = ours.and_then(|budget| {
            if let Some(spare) = self.budgets.iter().find(|other| other.is_ours() && other.name() != budget.name()) {
                return Some(delete(spare, NoBudget::Spare));
            }
            let selector = budget.spec.selector.as_ref()?;
            // Nobody gives new pods the hash now.
            let is_left_behind = selector.mentions(PARENT_HASH_LABEL)
                && self.context.index.pods_of(self.workload).any(|group| !selector.matches(&group.labels));
            let separated = |base| separate(self.context.index, self.workload, base);
            let by_labels = self.workload.selector.as_ref().filter(|_| is_left_behind).and_then(separated);
            let Some(narrowed) = by_labels.or_else(|| separated(selector)) else {
                return Some(delete(budget, NoBudget::SelectsStrangers));
            };
            if let Some(cover) = self.cover(&narrowed) {
                return Some(delete(budget, NoBudget::CoveredBy(cover.name().into())));
            }
            (narrowed != *selector).then(|| Step {
                action: Action::Patch(budget.object.clone(), desired::reselect(budget, &narrowed)),
                policy: budget.policy(),
                reason: format!("fit budget {} to its workload's pods", budget.name()),
            })
        });
        Decision { step, ..Decision::default() }
    }

    /// What this policy wants for the workload.
    fn follow(&self, policy: &PolicyMeta, rules: &BudgetRules) -> Decision {
        let adopts = policy.adopt && rules.spec.generate;
        let mut ours = self.budgets.iter().copied().filter(|budget| budget.is_ours() || adopts);
        let (budget, spare) = (ours.next(), ours.next());
        let Effective { max_unavailable, non_ready_ttl, refusals } = Effective::of(rules, &self.workload.object);
        let non_ready_since = self.history.non_ready_since.filter(|_| non_ready_ttl.is_some());
        let deadline = non_ready_since.zip(non_ready_ttl).and_then(|(since, ttl)| since.checked_add(ttl).ok());

        let unresolved = |cause: &str| Finding::new(&policy.id, Category::Unresolved, cause);
        let mut findings = Vec::from_iter(refusals.iter().map(|cause| unresolved(cause)));
        let wanted = self.wanted_selector(rules, budget, deadline, adopts);
        if let Err(why) = &wanted
            && why.is_unresolved()
        {
            findings.push(unresolved(&why.to_string()));
        }
        let (step, no_budget) = match wanted {
            // Unknown is not empty: the budget that is there stays.
            Err(NoBudget::NoSelector) => (self.hold(budget.filter(|budget| budget.is_ours())).step, None),
            Err(why) => (budget.map(|budget| delete(budget, why.clone()).by(policy)), Some(why)),
            Ok(_) if budget.is_none() && !self.history.has_been_ready => (None, Some(NoBudget::NeverReady)),
            Ok(_) if let Some(spare) = spare => (Some(delete(spare, NoBudget::Spare).by(policy)), None),
            Ok(selector) => {
                let spec = BudgetSpec {
                    selector: Some(selector),
                    min_available: None,
                    max_unavailable: Some(max_unavailable.into()),
                    unhealthy_pod_eviction_policy: rules.spec.unhealthy_pod_eviction_policy.map(|it| format!("{it:?}")),
                };
                let desired = Desired { workload: self.workload, policy, non_ready_since, spec };
                (self.step_towards(&desired, budget, rules), None)
            }
        };
        let expires = deadline.filter(|deadline| *deadline > self.context.now);
        Decision { step, no_budget, findings, refusals, expires, ..Decision::default() }
    }

    /// `deadline` is when the workload's `nonReadyTTL` runs out.
    fn wanted_selector(
        &self,
        rules: &BudgetRules,
        budget: Option<&Budget>,
        deadline: Option<Timestamp>,
        adopts: bool,
    ) -> Result<Selector, NoBudget> {
        if !rules.spec.generate {
            return Err(NoBudget::NotGenerated);
        }
        let base = self.base_selector(rules, budget).ok_or(NoBudget::NoSelector)?;
        if self.workload.is_too_small() {
            return Err(NoBudget::TooSmall);
        } else if deadline.is_some_and(|deadline| deadline <= self.context.now) {
            return Err(NoBudget::UnreadyTooLong);
        }
        let selector = separate(self.context.index, self.workload, &base).ok_or(NoBudget::Inseparable)?;
        let is_adopted = |cover: &&Budget| adopts && cover.workload() == Some(self.workload.id());
        match self.cover(&selector).filter(|cover| !is_adopted(cover)) {
            Some(cover) => Err(NoBudget::CoveredBy(cover.name().into())),
            None => Ok(selector),
        }
    }

    fn step_towards(&self, desired: &Desired, budget: Option<&Budget>, rules: &BudgetRules) -> Option<Step> {
        let (action, reason) = match budget {
            Some(budget) => {
                let verb = if budget.is_ours() { "update" } else { "adopt" };
                (
                    Action::Patch(budget.object.clone(), desired.update(budget)?),
                    format!("{verb} budget {}", budget.name()),
                )
            }
            None if self.has_one_going() => return None,
            None => {
                let budget = desired.create(self.context.index, rules);
                let reason = format!("create budget {}", budget.metadata.name.as_deref().unwrap_or_default());
                (Action::Create(Box::new(budget)), reason)
            }
        };
        Some(Step { action, policy: Some(desired.policy.id.clone()), reason })
    }

    /// Evictions count a budget until its last finalizer is gone.
    fn has_one_going(&self) -> bool {
        self.context.index.budgets_made_for(self.workload.id()).any(|budget| budget.object.deleting)
    }

    /// The budget moves to the hash once every pod has it, so that none is unprotected on the way.
    fn base_selector(&self, rules: &BudgetRules, budget: Option<&Budget>) -> Option<Selector> {
        let own = self.workload.selector.clone()?;
        if !rules.labels_pods() {
            return Some(own);
        }
        let by_hash = Requirement::new(PARENT_HASH_LABEL, Operator::In, [parent_hash(&self.workload.object)]);
        let has_moved = budget
            .and_then(|budget| budget.spec.selector.as_ref())
            .is_some_and(|selector| selector.requirements().contains(&by_hash));
        let by_hash = Selector::from_iter([by_hash]);
        let can_move = || self.context.index.pods_of(self.workload).all(|group| by_hash.matches(&group.labels));
        Some(if has_moved || can_move() { by_hash } else { own })
    }

    /// Someone else's budget over any pod of the workload, or over any that `selector` would take in.
    fn cover(&self, selector: &Selector) -> Option<&'a Budget> {
        let index = self.context.index;
        let own = index.pods_of(self.workload).chain([&self.workload.template]);
        let running = index.selected_by(&self.workload.id().namespace, selector).filter(|group| !group.is_a_template());
        let covers = own.chain(running).flat_map(|group| index.others_budgets_over(group)).map(Arc::as_ref);
        // This workload's own from pdb-controller comes last, for a trial of `adopt` to pass over.
        covers
            .filter(|cover| !self.context.will_adopt(cover))
            .min_by_key(|cover| (cover.workload() == Some(self.workload.id()), cover.name()))
    }
}
