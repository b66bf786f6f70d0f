//! Applies the annotations with which a workload overrides its policy's values.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::super::rules::{BudgetRules, parse_max_unavailable, parse_ttl};
use crate::{k8s::Object, terminal::excerpt};

const MAX_UNAVAILABLE: &[&str] = &["trimtab.dev/max-unavailable"];
const NON_READY_TTL: &[&str] = &["trimtab.dev/non-ready-ttl", "pdb-controller.zalando.org/non-ready-ttl"];

/// The values that apply to one workload.
pub struct Effective {
    pub max_unavailable: IntOrString,
    pub non_ready_ttl: Option<Duration>,
    /// A message for each annotation whose value is invalid.
    pub refusals: Vec<String>,
}

impl Effective {
    pub fn of(rules: &BudgetRules, workload: &Object) -> Self {
        let mut max_unavailable = rules.max_unavailable.clone();
        let mut non_ready_ttl = rules.non_ready_ttl;
        let mut refusals = Vec::new();
        if rules.spec.allow_overrides {
            refusals.extend(apply(&mut max_unavailable, workload, MAX_UNAVAILABLE, parse_max_unavailable));
            refusals.extend(apply(&mut non_ready_ttl, workload, NON_READY_TTL, parse_ttl));
        }
        Self { max_unavailable, non_ready_ttl, refusals }
    }

    /// One workload may not decide for the others that share its budget.
    pub fn in_a_group(rules: &BudgetRules, workload: &Object) -> Self {
        let given = MAX_UNAVAILABLE.iter().chain(NON_READY_TTL).filter(|name| workload.annotation(name).is_some());
        let refusals = given.filter(|_| rules.spec.allow_overrides).map(|name| {
            format!("annotation {name} is refused, as the workload shares its budget; the policy's value applies")
        });
        Self {
            max_unavailable: rules.max_unavailable.clone(),
            non_ready_ttl: rules.non_ready_ttl,
            refusals: refusals.collect(),
        }
    }
}

/// Sets `value` from the first of these annotations that the workload has. Returns a message if it is invalid.
fn apply<T>(value: &mut T, workload: &Object, names: &[&str], parse: fn(&str) -> Result<T, String>) -> Option<String> {
    let (name, text) = names.iter().find_map(|name| Some((name, workload.annotation(name)?)))?;
    let cause = parse(text).map(|parsed| *value = parsed).err()?;
    let shown = excerpt(text, 40);
    Some(format!("annotation {name}: {shown:?} is refused, as {cause}; the policy's value applies"))
}
