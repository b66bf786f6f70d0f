//! Warns of a ResourceQuota that Trimtab's budgets fill, so that a user cannot create a budget of their own.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    k8s::{Object, Quantity},
    workloads::Budget,
};

pub const QUOTAS: &str = "resourcequotas";

/// How many budgets a namespace has.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    all: usize,
    ours: usize,
}

impl Usage {
    pub fn add(&mut self, budget: &Budget) {
        self.all += 1;
        self.ours += usize::from(budget.is_ours());
    }

    /// Returns a warning if the quota is full, and would not be without Trimtab's budgets.
    pub fn warning(self, quota: &Object) -> Option<String> {
        let limit = budget_limit(quota).filter(|limit| (self.all - self.ours + 1..=self.all).contains(limit))?;
        Some(format!(
            "its limit on budgets is {limit}, and with Trimtab's {} nobody can create another; raise it",
            self.ours
        ))
    }
}

/// A quota with scopes counts only Pods and claims, whatever else it lists.
fn budget_limit(quota: &Object) -> Option<usize> {
    let (spec, IgnoredAny): (Value, _) = quota.spec_and_status();
    let is_scoped = !spec["scopes"][0].is_null() || !spec["scopeSelector"]["matchExpressions"][0].is_null();
    // A manifest can have a number where the API server has a string.
    let limit = Some(&spec["hard"]["count/poddisruptionbudgets.policy"]).filter(|_| !is_scoped)?;
    limit.as_f64().or_else(|| Quantity::parse(limit.as_str()?).map(Quantity::to_f64)).map(|limit| limit as usize)
}
