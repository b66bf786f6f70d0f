//! What a NodePolicy wants of a Node.

use std::collections::BTreeMap;

use super::rules::{NodeRules, TaintRule};
use crate::{
    k8s::{Field, Key},
    keys::{DesiredKeys, DesiredValue, Draft, Input, Round, owners},
    policy::{MatchResult, Policies, PolicyMeta, Variables, api::Mode},
};

/// Returns the keys that the policy wants on the Node, or `None` if the policy does not match it.
pub fn desired_keys<'a>(policy: &'a PolicyMeta, rules: &'a NodeRules, round: &Round) -> Option<DesiredKeys<'a>> {
    let mut desired = rules.keys.desired(policy, round)?;
    desired.values.extend(desired_taints(rules, round.variables));
    if let Some(stagger) = &rules.stagger {
        let delay = round.input.values.iter().find(|(id, _)| *id == policy.id);
        desired.values.push((&stagger.key, delay.map_or(DesiredValue::Unknown, |(_, delay)| delay.clone())));
    }
    Some(desired)
}

/// If two entries have the same key and effect, the first one that has a value wins.
fn desired_taints<'a>(rules: &'a NodeRules, variables: &Variables) -> Vec<(&'a Key, DesiredValue<'a>)> {
    let mut taints = Vec::from_iter(rules.taints.iter().flat_map(|taint| taint.desired(variables)));
    taints
        .sort_by_key(|(key, value)| (*key, !matches!(value, DesiredValue::Value(_)), *value == DesiredValue::Unknown));
    taints.dedup_by_key(|(key, _)| *key);
    taints
}

/// A taint that a policy is about to add to a Node, or to give another value.
pub struct WantedTaint<'a> {
    pub policy: &'a PolicyMeta,
    pub rules: &'a NodeRules,
    pub value: String,
}

/// Returns the taints that the policies would write to the Node as it is now. Policies in force come before others.
pub fn wanted_taints<'a>(input: &Input, policies: &'a Policies) -> BTreeMap<&'a Key, WantedTaint<'a>> {
    let (node, draft) = (input.object, Draft::of(input));
    let unowned = |field| draft.unowned(field).collect();
    let variables = Variables::new(input, &unowned);
    let mut matching = Vec::from_iter(policies.of::<NodeRules>().filter(|(policy, rules)| {
        !node.deleting && !rules.taints.is_empty() && draft.evaluate(policy, input) == MatchResult::Matches
    }));
    matching.sort_by_key(|(policy, _)| !policy.is_active());
    let mut winners = BTreeMap::new();
    for (policy, rules) in matching {
        for (key, value) in desired_taints(rules, &variables) {
            let may_replace = || rules.keys.mode == Mode::Enforce || owners(node).contains_key(key);
            winners.entry(key).or_insert_with(|| match value {
                DesiredValue::Value(value) if node.get(key).is_none_or(|old| old != value && may_replace()) => {
                    Some(WantedTaint { policy, rules, value: value.into_owned() })
                }
                _ => None,
            });
        }
    }
    winners.into_iter().filter_map(|(key, wanted)| Some((key, wanted?))).collect()
}

impl TaintRule {
    fn desired(&self, variables: &Variables) -> Vec<(&Key, DesiredValue<'_>)> {
        // The effect is rendered as an annotation, so that it is not rewritten into a valid label value.
        let effect = match DesiredValue::render(&self.effect, Field::Annotation, variables) {
            Some(DesiredValue::Value(effect)) if !effect.trim().is_empty() => effect,
            Some(DesiredValue::Value(_)) | None => return Vec::new(),
            Some(no_effect) => return self.unchanged(None, no_effect),
        };
        let Some((_, key)) = self.keys.iter().find(|(known, _)| *known == effect.trim()) else {
            let cause = format!("{effect:?} is none of NoSchedule, PreferNoSchedule and NoExecute");
            return self.unchanged(None, DesiredValue::Unresolved(cause));
        };
        match DesiredValue::render(&self.value, Field::Taint, variables).unwrap_or(DesiredValue::Value("".into())) {
            value @ DesiredValue::Value(_) => vec![(key, value)],
            no_value => self.unchanged(Some(key), no_value),
        }
    }

    /// Leaves the taint as it is under each of its possible effects. Only the first key carries the reason, so that
    /// the reason is reported once.
    fn unchanged<'a>(&'a self, wanted: Option<&'a Key>, why: DesiredValue<'a>) -> Vec<(&'a Key, DesiredValue<'a>)> {
        let mut why = Some(why);
        let keys = wanted.into_iter().chain(self.keys.iter().map(|(_, key)| key));
        keys.map(|key| (key, why.take().unwrap_or(DesiredValue::Unknown))).collect()
    }
}
