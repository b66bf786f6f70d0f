//! What a NodePolicy wants of a Node.

use super::rules::{NodeRules, TaintRule};
use crate::{
    k8s::{Field, Key},
    keys::{DesiredKeys, DesiredValue, Round},
    policy::{PolicyMeta, Variables},
};

/// Returns the keys that the policy wants on the Node, or `None` if the policy does not match it.
pub fn desired_keys<'a>(policy: &'a PolicyMeta, rules: &'a NodeRules, round: &Round) -> Option<DesiredKeys<'a>> {
    let mut desired = rules.keys.desired(policy, round)?;

    // If two entries have the same key and effect, the first one that has a value wins.
    let mut taints = Vec::from_iter(rules.taints.iter().flat_map(|taint| taint.desired(round.variables)));
    taints
        .sort_by_key(|(key, value)| (*key, !matches!(value, DesiredValue::Value(_)), *value == DesiredValue::Unknown));
    taints.dedup_by_key(|(key, _)| *key);
    desired.values.extend(taints);

    if let Some(stagger) = &rules.stagger {
        let delay = round.input.values.iter().find(|(id, _)| *id == policy.id);
        desired.values.push((&stagger.key, delay.map_or(DesiredValue::Unknown, |(_, delay)| delay.clone())));
    }
    Some(desired)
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
