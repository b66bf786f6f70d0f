//! What a decision knows of a namespace, and which policy a workload goes to.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Index, Rules,
    existing::{Budget, Maker},
    workload::Workload,
};
use crate::policy::{Fact, Head, Policy, Subject, Tenure, Tenures, Verdict};

pub struct Context<'a> {
    /// Best rank first.
    pub policies: &'a [Arc<Policy<Rules>>],
    pub tenures: &'a Tenures,
    pub index: &'a Index,
    pub namespace: Fact,
    pub now: Timestamp,
}

pub(super) enum Winner<'a> {
    Policy(&'a Head, &'a Rules),
    Nobody,
    Unknown,
}

impl Context<'_> {
    pub(super) fn matching(&self, workload: &Workload) -> impl Iterator<Item = (&Head, &Rules, Verdict)> {
        let subject = Subject::within(&workload.object, self.namespace.clone(), self.now);
        self.policies.iter().filter_map(move |policy| {
            let rules = policy.rules.as_ref()?;
            Some((&policy.head, rules, rules.judge(&subject))).filter(|(.., verdict)| verdict.may_match())
        })
    }

    pub(super) fn winner(&self, workload: &Workload) -> Winner<'_> {
        match self.matching(workload).find(|(policy, ..)| policy.is_active()) {
            Some((policy, rules, Verdict::Matches)) => Winner::Policy(policy, rules),
            Some(_) => Winner::Unknown,
            None => Winner::Nobody,
        }
    }

    /// Whether the budget is pdb-controller's, and about to be ours.
    pub(super) fn will_adopt(&self, budget: &Budget) -> bool {
        let Maker::PdbController { workload } = &budget.maker else { return false };
        let live = self.index.workload(workload).filter(|found| !found.object.deleting && found.selector.is_some());
        let Some(Winner::Policy(policy, rules)) = live.map(|workload| self.winner(workload)) else { return false };
        let is_held = self.index.budgets_made_for(workload).any(|ours| self.holder(ours, policy).is_some());
        policy.adopt && rules.spec.generate && !is_held
    }

    /// The suspended or invalid policy that holds the budget against this one.
    pub(super) fn holder(&self, budget: &Budget, against: &Head) -> Option<&Head> {
        match self.tenure(budget)? {
            Tenure::Holds(holder) if holder.rank() < against.rank() => Some(holder),
            _ => None,
        }
    }

    pub(super) fn tenure(&self, budget: &Budget) -> Option<&Tenure> {
        self.tenures.get(&budget.policy()?)
    }
}
