//! What a NodePolicy wants of a Node.

use std::{cell::LazyCell, collections::BTreeMap};

use super::{causes::FactsOf, rules::NodeRules};
use crate::{
    k8s::{Field, Key},
    keys::{DesiredKeys, DesiredValue, Draft, Input, Round, owners},
    policy::{MatchResult, Policies, PolicyMeta, Template, Variables, api::Mode},
};

/// Returns the keys that the policy wants on the Node, or `None` if the policy does not match it.
pub fn desired_keys<'a>(policy: &'a PolicyMeta, rules: &'a NodeRules, round: &Round) -> Option<DesiredKeys<'a>> {
    let mut desired = rules.keys.desired(policy, round)?;
    desired.values.extend(desired_taints(rules, round.variables, round.draft));
    if policy.adopt && desired.matched {
        let is_unwanted = |key: &&Key| round.draft.get(key).is_some() && desired.values.iter().all(|(it, _)| it != key);
        desired.unwanted = rules.taints.iter().flat_map(|taint| &taint.named).filter(is_unwanted).collect();
    }
    explain(&mut desired, rules, round.input);
    if let Some(stagger) = &rules.stagger {
        let delay = round.input.values.iter().find(|(id, _)| *id == policy.id);
        desired.values.push((&stagger.key, delay.map_or(DesiredValue::Unknown, |(_, delay)| delay.clone())));
    }
    Some(desired)
}

/// Says what is wrong with the Node's facts, for each key that has no value because of them.
fn explain<'a>(desired: &mut DesiredKeys<'a>, rules: &'a NodeRules, input: &Input) {
    let facts = LazyCell::new(|| FactsOf::node(input));
    for (key, value) in &mut desired.values {
        if let DesiredValue::Unresolved(cause) = value
            && let Some(why) = templates_of(rules, key).find_map(|it| facts.why_missing(it.needs("facts")?))
        {
            *cause = format!("{cause}, as {why}");
        }
    }
    for (key, template) in &rules.keys.templates {
        if rules.unconditional.contains(key) && desired.values.iter().all(|(it, _)| *it != key) {
            let fact = template.needs("facts").and_then(|paths| facts.first_empty(paths));
            desired.empty.extend(fact.map(|fact| (key, format!("facts.{fact} is empty"))));
        }
    }
}

fn templates_of<'a>(rules: &'a NodeRules, key: &Key) -> impl Iterator<Item = &'a Template> {
    let taints = rules.taints.iter().filter(move |taint| taint.keys.iter().any(|(_, it)| it == key));
    let others = rules.keys.templates.iter().filter(move |(it, _)| it == key).map(|(_, template)| template);
    others.chain(taints.flat_map(|taint| [&taint.effect, &taint.value]))
}

/// If two entries have the same key and effect, the first one that has a value wins.
fn desired_taints<'a>(rules: &'a NodeRules, variables: &Variables, draft: &Draft) -> Vec<(&'a Key, DesiredValue<'a>)> {
    let mut taints = Vec::from_iter(rules.taints.iter().flat_map(|taint| taint.desired(variables, draft)));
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
        for (key, value) in
            desired_taints(rules, &variables, &draft).into_iter().filter(|(key, _)| key.field == Field::Taint)
        {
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
