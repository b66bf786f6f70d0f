//! What a NodePolicy wants of a Node.

use super::rules::{NodeRules, Taint};
use crate::{
    k8s::{Field, Key},
    keys::{DesiredKeys, DesiredValue, Round},
    policy::{PolicyMeta, Variables},
};

/// Returns `None` if the policy does not match.
pub fn desired_keys<'a>(policy: &'a PolicyMeta, rules: &'a NodeRules, round: &Round) -> Option<DesiredKeys<'a>> {
    let mut desired = rules.defaults.desired(policy, round)?;

    // Where two entries come to the same key and effect, the first that has a value counts.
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

impl Taint {
    fn desired(&self, variables: &Variables) -> Vec<(&Key, DesiredValue<'_>)> {
        // Read as an annotation is, so that it is not made into a valid label value.
        let effect = match DesiredValue::render(&self.effect, Field::Annotation, variables) {
            Some(DesiredValue::Value(effect)) if !effect.trim().is_empty() => effect,
            Some(DesiredValue::Value(_)) | None => return Vec::new(),
            Some(no_effect) => return self.as_it_is(None, no_effect),
        };
        let Some((_, key)) = self.keys.iter().find(|(known, _)| *known == effect.trim()) else {
            let cause = format!("{effect:?} is none of NoSchedule, PreferNoSchedule and NoExecute");
            return self.as_it_is(None, DesiredValue::Unresolved(cause));
        };
        match DesiredValue::render(&self.value, Field::Taint, variables).unwrap_or(DesiredValue::Value("".into())) {
            value @ DesiredValue::Value(_) => vec![(key, value)],
            no_value => self.as_it_is(Some(key), no_value),
        }
    }

    /// Holds the taint under whichever effect it has now, and says why once.
    fn as_it_is<'a>(&'a self, wanted: Option<&'a Key>, why: DesiredValue<'a>) -> Vec<(&'a Key, DesiredValue<'a>)> {
        let mut why = Some(why);
        let keys = wanted.into_iter().chain(self.keys.iter().map(|(_, key)| key));
        keys.map(|key| (key, why.take().unwrap_or(DesiredValue::Unknown))).collect()
    }
}
