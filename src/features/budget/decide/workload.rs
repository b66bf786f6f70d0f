//! Decides whether a workload should have a budget from Trimtab, and which write is to be made next.

use std::{slice, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    super::rules::BudgetRules,
    context::{Context, Winner},
    desired::{Desired, selector_patch},
    group::{Group, held_members, missing_on_pods, shared_budget_over},
    history::History,
    narrow::narrow,
    overrides::Effective,
    step::{NoBudget, Operation, Step, delete},
};
use crate::{
    k8s::{ObjectId, Operator, Requirement, Selector},
    policy::{Category, Finding, MatchResult, PolicyId, PolicyMeta},
    policy_set::{PolicySet, Retention},
    workloads::{Budget, BudgetSpec, PARENT_HASH_LABEL, Workload, parent_hash},
};

#[derive(Default)]
pub struct Decision {
    pub step: Option<Step>,
    /// Why the policy in force gives the workload no budget.
    pub no_budget: Option<NoBudget>,
    pub findings: Vec<Finding>,
    /// A message for each of the workload's overriding annotations that is invalid. They are published as Events.
    pub refusals: Vec<String>,
    /// The time at which the decision changes even if no object does, because a `nonReadyTTL` runs out.
    pub expires: Option<Timestamp>,
    pub history: History,
}

pub fn decide(id: &ObjectId, history: Option<&History>, context: &Context) -> Decision {
    let mut budgets: Vec<&Budget> =
        context.index.budgets_made_for(id).map(Arc::as_ref).filter(|budget| !budget.object.deleting).collect();
    budgets.sort_by_key(|budget| (budget.object.created, budget.name()));
    let mut decision = match context.index.workload(id) {
        Some(workload) if !workload.object.deleting => {
            let group = match context.winner(workload) {
                Winner::Policy(policy, rules) => Group::of(workload, policy, rules, context),
                _ => None,
            };
            // Every member follows the whole group's readiness, because the budget may pass to any of them.
            let judged = group.map(|group| Workload { object: workload.object.clone(), ..group.whole });
            let mut history = History::next(history, judged.as_ref().unwrap_or(workload), &budgets, context.now);
            // Like a budget of its own, a shared one shows after a restart that the group has been ready.
            history.has_been_ready |= judged.is_some() && shared_budget_over(workload, context.index).is_some();
            Decider { context, workload, group: None, budgets: &budgets, history }.decide()
        }
        Some(_) => Decision::default(),
        // The workload is gone. The garbage collector deletes its budgets, except those without an owner reference.
        None => Decision {
            step: (budgets.iter().find(|budget| budget.is_ours() && budget.object.owners.is_empty()))
                .map(|orphan| delete(orphan, NoBudget::Orphaned)),
            ..Decision::default()
        },
    };
    decision.findings.extend(budgets.iter().filter_map(|budget| leftover(&budget.policy()?, id, context.policy_set)));
    if let Some(Step { policy: Some(policy), reason, .. }) = &decision.step {
        decision.findings.push(Finding::new(policy, Category::Pending, reason));
    }
    decision
}

/// Returns a finding unless the policy is in force for this object's resource. The finding keeps the resource in
/// the ledger, and therefore watched, for as long as the object has something that the policy gave it.
pub fn leftover(policy: &PolicyId, id: &ObjectId, policy_set: &PolicySet) -> Option<Finding> {
    let is_in_force = policy_set.retentions.get(policy).is_some_and(|retention| retention.covers(&id.resource));
    (!is_in_force).then(|| Finding::new(policy, Category::NoLongerNamed, ""))
}

/// Decides for a workload that exists and is not being deleted.
struct Decider<'a> {
    context: &'a Context<'a>,
    workload: &'a Workload,
    /// If this is set, `workload` stands for the whole group, whose budget it has.
    group: Option<&'a Group<'a>>,
    /// The budgets that Trimtab or pdb-controller created for the workload, oldest first.
    budgets: &'a [&'a Budget],
    history: History,
}

impl<'a> Decider<'a> {
    fn decide(self) -> Decision {
        let ours = self.budgets.iter().copied().find(|budget| budget.is_ours());
        let hold = || Decision { step: ours.and_then(|budget| self.hold(budget)), ..Decision::default() };
        let retention = ours.and_then(|budget| self.context.retention(budget));
        let (winner, mut decision) = match (self.context.winner(self.workload), retention) {
            (Winner::Policy(policy, rules), _) => match ours.and_then(|budget| self.context.holder(budget, policy)) {
                Some(holder) => (Some(holder), hold()),
                None => (Some(policy), self.apply(policy, rules)),
            },
            (Winner::Nobody, Some(retention))
                if let Some(successor) = self.context.waiting_policy_for(self.workload) =>
            {
                let owner = ours.and_then(Budget::policy).filter(|_| matches!(retention, Retention::Withdraw { .. }));
                let message = format!("its budget stays until {} is in force", successor.id);
                let findings = Vec::from_iter(owner.map(|owner| Finding::new(&owner, Category::Unresolved, message)));
                (None, Decision { findings, ..hold() })
            }
            // A deletion that waits for approval counts against `maxChanges`.
            (Winner::Nobody, Some(Retention::Keep(owner))) if owner.meta.is_waiting() => {
                let step = ours.map(|budget| delete(budget, NoBudget::Unwanted));
                let findings =
                    Vec::from_iter(step.map(|it| Finding::new(&owner.meta.id, Category::Pending, it.reason)));
                (None, Decision { findings, ..hold() })
            }
            (Winner::Nobody, Some(Retention::Withdraw { .. })) => {
                (None, Decision { step: ours.map(|budget| delete(budget, NoBudget::Unwanted)), ..Decision::default() })
            }
            (Winner::Nobody | Winner::Unknown, _) => (None, hold()),
        };
        let target = self.context.target(&self.workload.object);
        let policies = self.context.policy_set.policies.of::<BudgetRules>();
        for (policy, rules) in policies.filter(|(it, rules)| rules.evaluate(it, &target) == MatchResult::Matches) {
            decision.findings.push(Finding::new(&policy.id, Category::Matched, ""));
            if let Some(winner) = winner.filter(|winner| winner.rank() < policy.rank()) {
                let message = format!("the workload goes to {}", winner.id);
                decision.findings.push(Finding::new(&policy.id, Category::Overridden, message));
            } else if !policy.is_active() {
                // A suspended or dry-run policy reports what it would do.
                let Decision { findings, step, .. } = self.apply(policy, rules);
                decision.findings.extend(findings);
                decision.findings.extend(step.map(|step| Finding::new(&policy.id, Category::Pending, step.reason)));
            }
        }
        Decision { history: self.history, ..decision }
    }

    /// Looks after a budget that no policy in force decides on. It is changed only to keep every Pod from being
    /// under two budgets, and to keep the workload's Pods under this one.
    fn hold(&self, budget: &Budget) -> Option<Step> {
        if let Some(duplicate) = self.budgets.iter().find(|other| other.is_ours() && other.name() != budget.name()) {
            return Some(delete(duplicate, NoBudget::Duplicate));
        }
        let selector = budget.spec.selector.as_ref()?;
        // New Pods get no parent hash without a policy in force. The budget goes back to the workload's own selector
        // at once if its policy is gone for good, and otherwise as soon as a Pod lacks the label.
        let misses_hashes =
            selector.mentions(PARENT_HASH_LABEL) && (self.context.is_kept(budget) || !self.selects_all_pods(selector));
        // Among many workloads that share a selector, a budget requires a label that a rollout may change.
        let is_added = |it: &Requirement| {
            it.operator == Operator::In && self.workload.selector.as_ref().is_some_and(|own| !own.mentions(&it.key))
        };
        let requires_more = budget.group().is_none() && selector.requirements().iter().any(is_added);
        let misses_pods = misses_hashes || requires_more && !self.selects_all_pods(selector);
        let members = held_members(budget, self.workload, self.context);
        let narrowed = |base| narrow(self.context.index, &members, base);
        let by_labels = self.workload.selector.as_ref().filter(|_| misses_pods).and_then(narrowed);
        let Some(narrowed) = by_labels.or_else(|| narrowed(selector)) else {
            return Some(delete(budget, NoBudget::SelectsForeignPods));
        };
        if let Some(other) = self.overlapping_budget(&narrowed) {
            return Some(delete(budget, NoBudget::CoveredBy(other.name().into())));
        }
        (narrowed != *selector).then(|| Step {
            operation: Operation::Patch(budget.object.clone(), selector_patch(budget, &narrowed)),
            policy: budget.policy(),
            reason: format!("fit budget {} to its workload's pods", budget.name()),
        })
    }

    /// Returns what this policy would do for the workload, whether or not it is in force.
    fn apply(&self, policy: &PolicyMeta, rules: &BudgetRules) -> Decision {
        let group = Group::of(self.workload, policy, rules, self.context);
        let Effective { max_unavailable, non_ready_ttl, refusals } = match group {
            Some(_) => Effective::in_a_group(rules, &self.workload.object),
            None => Effective::of(rules, &self.workload.object),
        };
        let mut decision = match &group {
            None => self.apply_to_own(policy, rules, max_unavailable, non_ready_ttl),
            Some(group) if group.whole.id() != self.workload.id() => self.join(group, policy),
            Some(group) => {
                Decider { workload: &group.whole, group: Some(group), history: self.history.clone(), ..*self }
                    .apply_to_own(policy, rules, max_unavailable, non_ready_ttl)
            }
        };
        let ungrouped = missing_on_pods(self.workload, rules)
            .map(|key| format!("it shares no budget, because its Pod template lacks the label {key}"));
        let causes =
            refusals.iter().chain(&ungrouped).map(|cause| Finding::new(&policy.id, Category::Unresolved, cause));
        decision.findings.splice(..0, causes);
        Decision { refusals, ..decision }
    }

    /// Decides for a member that does not have the group's budget. Its own stays until that one selects its Pods.
    fn join(&self, group: &Group, policy: &PolicyMeta) -> Decision {
        let why = NoBudget::Shared(group.whole.id().name.to_string());
        let step = self.budgets.iter().find(|budget| budget.is_ours()).and_then(|budget| {
            match shared_budget_over(self.workload, self.context.index) {
                Some(_) => Some(Step { policy: Some(policy.id.clone()), ..delete(budget, why.clone()) }),
                None => self.hold(budget),
            }
        });
        Decision { step, no_budget: Some(why), ..Decision::default() }
    }

    fn apply_to_own(
        &self,
        policy: &PolicyMeta,
        rules: &BudgetRules,
        max_unavailable: IntOrString,
        non_ready_ttl: Option<Duration>,
    ) -> Decision {
        let adopts = policy.adopt && rules.spec.generate;
        let mut ours = self.budgets.iter().copied().filter(|budget| budget.is_ours() || adopts);
        let (budget, duplicate) = (ours.next(), ours.next());
        let non_ready_since = self.history.non_ready_since.filter(|_| non_ready_ttl.is_some());
        let deadline = non_ready_since.zip(non_ready_ttl).and_then(|(since, ttl)| since.checked_add(ttl).ok());

        let wanted = self.wanted_selector(rules, budget, deadline, adopts);
        let unresolved = wanted.as_ref().err().filter(|why| why.is_unresolved()).map(NoBudget::to_string);
        let findings = unresolved.iter().map(|cause| Finding::new(&policy.id, Category::Unresolved, cause)).collect();
        // A deletion is attributed to this policy, in place of the one that the budget records.
        let remove = |budget, why| Step { policy: Some(policy.id.clone()), ..delete(budget, why) };
        let (step, no_budget) = match wanted {
            // The selector may only be missing for a moment, so an existing budget stays.
            Err(NoBudget::NoSelector) => (budget.filter(|it| it.is_ours()).and_then(|it| self.hold(it)), None),
            Err(NoBudget::NotGenerated) if self.may_be_taken_over(policy, budget) => {
                (budget.filter(|it| it.is_ours()).and_then(|it| self.hold(it)), Some(NoBudget::NotGenerated))
            }
            Err(why) => (budget.map(|budget| remove(budget, why.clone())), Some(why)),
            Ok(_) if budget.is_none() && !self.history.has_been_ready && !self.workload.is_ready => {
                (None, Some(NoBudget::NeverReady))
            }
            // The budget of a group that the workload has left must let go of its Pods first.
            Ok(_) if let (None, Some(shared)) = (budget, shared_budget_over(self.workload, self.context.index)) => {
                (None, Some(NoBudget::CoveredBy(shared.name().into())))
            }
            Ok(_) if let Some(duplicate) = duplicate => (Some(remove(duplicate, NoBudget::Duplicate)), None),
            Ok(selector) => {
                let spec = BudgetSpec {
                    selector: Some(selector),
                    min_available: None,
                    max_unavailable: Some(max_unavailable),
                    unhealthy_pod_eviction_policy: rules
                        .spec
                        .unhealthy_pod_eviction_policy
                        .map(|it| it.as_str().into()),
                };
                let group = self.group.map(|group| group.labels.clone()).unwrap_or_default();
                let desired = Desired { workload: self.workload, group, policy, rules, non_ready_since, spec };
                (self.step_towards(&desired, budget), None)
            }
        };
        let expires = deadline.filter(|deadline| *deadline > self.context.now);
        Decision { step, no_budget, findings, expires, ..Decision::default() }
    }

    /// Whether a policy that is not in force yet may still take the budget over from the `winner`, which wants none.
    fn may_be_taken_over(&self, winner: &PolicyMeta, budget: Option<&Budget>) -> bool {
        let is_in_grace = |id: &PolicyId| self.context.policy_set.is_in_grace(id);
        is_in_grace(&winner.id)
            || budget.and_then(Budget::policy).is_some_and(|owner| is_in_grace(&owner))
            || self.context.waiting_policy_for(self.workload).is_some_and(|successor| successor.rank() < winner.rank())
    }

    /// Returns the selector that the workload's budget should have, or the reason why it should have no budget.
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
        let members = self.group.map_or(slice::from_ref(&self.workload), |group| &group.members);
        let selector = narrow(self.context.index, members, &base).ok_or(NoBudget::Indistinguishable)?;
        let is_adopted = |other: &&Budget| adopts && other.workload() == Some(self.workload.id());
        match self.overlapping_budget(&selector).filter(|other| !is_adopted(other)) {
            Some(other) => Err(NoBudget::CoveredBy(other.name().into())),
            None => Ok(selector),
        }
    }

    fn step_towards(&self, desired: &Desired, budget: Option<&Budget>) -> Option<Step> {
        let (operation, reason) = match budget {
            Some(budget) => {
                let verb = if budget.is_ours() { "update" } else { "adopt" };
                let reason = format!("{verb} budget {}", budget.name());
                (Operation::Patch(budget.object.clone(), desired.update(budget)?), reason)
            }
            // A terminating budget counts for evictions until its last finalizer is gone, so a new one would overlap.
            None if self.context.index.budgets_made_for(self.workload.id()).any(|it| it.object.deleting) => {
                return None;
            }
            None if self.context.is_namespace_terminating() => return None,
            None => {
                let budget = desired.create(self.context.index);
                let reason = format!("create budget {}", budget.metadata.name.as_deref().unwrap_or_default());
                (Operation::Create(Box::new(budget)), reason)
            }
        };
        Some(Step { operation, policy: Some(desired.policy.id.clone()), reason })
    }

    fn selects_all_pods(&self, selector: &Selector) -> bool {
        self.context.index.pods_of(self.workload).all(|group| selector.matches(&group.labels))
    }

    /// Returns the selector before it is narrowed. A budget switches to the parent hash only once every Pod has that
    /// label, so that no Pod is unprotected in between.
    fn base_selector(&self, rules: &BudgetRules, budget: Option<&Budget>) -> Option<Selector> {
        let own = self.workload.selector.clone()?;
        if !rules.labels_pods() {
            return Some(own);
        }
        let by_hash = Requirement::new(PARENT_HASH_LABEL, Operator::In, [parent_hash(&self.workload.object)]);
        let current = budget.and_then(|budget| budget.spec.selector.as_ref());
        let has_switched = current.is_some_and(|selector| selector.requirements().contains(&by_hash));
        let by_hash = Selector::from_iter([by_hash]);
        Some(if has_switched || self.selects_all_pods(&by_hash) { by_hash } else { own })
    }

    /// Finds someone else's budget that selects a Pod of the workload, or any Pod that `selector` matches.
    fn overlapping_budget(&self, selector: &Selector) -> Option<&'a Budget> {
        let index = self.context.index;
        let own = index.pods_of(self.workload).chain([&self.workload.template]);
        let running = index.selected_by(&self.workload.id().namespace, selector).filter(|group| !group.is_a_template());
        let others = own.chain(running).flat_map(|group| index.others_budgets_over(group)).map(Arc::as_ref);
        // pdb-controller's budget for this workload sorts last. A dry run of `adopt` disregards that one, so it must
        // not hide any other.
        others
            .filter(|other| !self.context.will_adopt(other))
            .min_by_key(|other| (other.workload() == Some(self.workload.id()), other.name()))
    }
}
