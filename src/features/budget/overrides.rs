//! A policy's values for one workload, after the workload's overriding annotations.

use std::time::Duration;

use super::{
    max_unavailable::MaxUnavailable,
    rules::{BudgetRules, parse_ttl},
};
use crate::k8s::Object;

const MAX_UNAVAILABLE: [&str; 1] = ["trimtab.dev/max-unavailable"];
/// The first that is present counts.
const NON_READY_TTL: [&str; 2] = ["trimtab.dev/non-ready-ttl", "pdb-controller.zalando.org/non-ready-ttl"];

pub struct Effective {
    pub max_unavailable: MaxUnavailable,
    pub non_ready_ttl: Option<Duration>,
    /// Why an annotation did not count, for each that did not.
    pub refusals: Vec<String>,
}

impl Effective {
    pub fn of(rules: &BudgetRules, workload: &Object) -> Self {
        let mut effective =
            Self { max_unavailable: rules.max_unavailable, non_ready_ttl: rules.non_ready_ttl, refusals: Vec::new() };
        if rules.spec.allow_overrides {
            effective.refusals.extend(overwrite(
                &mut effective.max_unavailable,
                workload,
                &MAX_UNAVAILABLE,
                str::parse,
            ));
            effective.refusals.extend(overwrite(&mut effective.non_ready_ttl, workload, &NON_READY_TTL, parse_ttl));
        }
        effective
    }
}

fn overwrite<T>(
    term: &mut T,
    workload: &Object,
    names: &[&str],
    parse: fn(&str) -> Result<T, String>,
) -> Option<String> {
    let (name, text) = names.iter().find_map(|name| Some((name, workload.annotation(name)?)))?;
    let cause = parse(text).map(|value| *term = value).err()?;
    let shown = &text[..text.floor_char_boundary(40)];
    Some(format!("annotation {name}: {shown:?} is refused, as {cause}; the policy's value applies"))
}
