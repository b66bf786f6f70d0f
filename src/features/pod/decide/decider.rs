//! Applies the matching policies' defaults to a Pod in the order of their rank, and records what each has done.

use std::{collections::BTreeMap, sync::Arc};

use json_patch::PatchOperation;
use minijinja::context;
use serde_json::Value;

use super::{
    super::{
        defaults::{FieldDefault, Merge, render},
        images::{after, check_prefix, qualified},
        record::{Outcome, Record},
        rules::PodRules,
    },
    draft::{Container, Draft, Find, Skip},
    matching::keys,
    merge::MergeContext,
    scheduling::with_operator,
};
use crate::{
    k8s::{Edits, Field, Object, text},
    policy::{PolicyId, PolicyMeta, Target, Variables},
};

/// A reason in the Pod's annotation is cut to this many characters.
const LONGEST_REASON: usize = 200;

/// A Pod that is about to be created.
pub struct NewPod<'a> {
    pub target: Target<'a>,
    pub spec: &'a Value,
    /// MetadataPolicies make these edits in the same write.
    pub edits: &'a Edits,
    /// The LimitRanges of its namespace, if they are known.
    pub limit_ranges: Option<&'a [Arc<Object>]>,
}

pub struct Decision {
    pub operations: Vec<PatchOperation>,
    /// The spec once the operations are applied.
    pub spec: Value,
    pub changes: Vec<Applied>,
    pub record: Record,
}

/// One field that a policy sets.
pub struct Applied {
    pub policy: PolicyId,
    pub field: String,
    /// Only an image has an earlier value.
    pub from: Option<Value>,
    pub to: Value,
}

/// `policies` are those that match the Pod, with the highest rank first.
pub fn decide(pod: &NewPod, policies: &[(&PolicyMeta, &PodRules)], find: Find) -> Decision {
    let annotations = keys(pod.target.object, pod.edits, Field::Annotation);
    let draft = Draft::new(&pod.target, pod.spec, annotations.into_iter().collect(), pod.limit_ranges, find);
    let outcome = |rules: &PodRules| Outcome { defaults: rules.digest.clone(), ..Outcome::default() };
    let outcomes = policies.iter().map(|(policy, rules)| (policy.id.name().into(), outcome(rules))).collect();
    // The API server calls again if another webhook changes the Pod, and by then the earlier defaults are present.
    let earlier = Record::of(pod.target.object).map(|record| record.policies).unwrap_or_default();
    let mut decider = Decider { pod, draft, changes: Vec::new(), outcomes, earlier };
    decider.rewrite_images(policies);
    // One default can make room for an earlier one, as a volume does for its mount.
    loop {
        let before = decider.draft.operations.len();
        policies.iter().for_each(|(policy, rules)| decider.apply_policy(policy, rules));
        let is_complete = !decider.draft.has_more_to_try && decider.outcomes.values().all(|it| it.left_out.is_empty());
        if is_complete || decider.draft.operations.len() == before {
            break;
        }
    }
    decider.draft.keep_spreading_over_hosts();
    let Decider { draft: Draft { spec, operations, .. }, changes, mut outcomes, mut earlier, .. } = decider;
    for (name, outcome) in &mut outcomes {
        match earlier.remove(name).filter(|earlier| earlier.defaults == outcome.defaults) {
            Some(earlier) if outcome.set.is_empty() => *outcome = earlier,
            earlier => outcome.set.extend(earlier.into_iter().flat_map(|it| it.set)),
        }
    }
    Decision { operations, spec, changes, record: Record { v: 1, policies: outcomes } }
}

struct Decider<'a, 'f> {
    pod: &'a NewPod<'a>,
    draft: Draft<'a, 'f>,
    changes: Vec<Applied>,
    outcomes: BTreeMap<String, Outcome>,
    /// What the policies have done in an earlier call.
    earlier: BTreeMap<String, Outcome>,
}

impl Decider<'_, '_> {
    /// An image that is already under some rule's `to` stays, so that a second call does not rewrite it again.
    fn rewrite_images(&mut self, policies: &[(&PolicyMeta, &PodRules)]) {
        let NewPod { target, edits, .. } = self.pod;
        let keys = |field| keys(target.object, edits, field);
        let (variables, mut rules) = (Variables::new(target, &keys), Vec::new());
        for (policy, PodRules { images, .. }) in policies {
            for (from, to) in images {
                match render(to, &variables).and_then(|to| to.map(|to| check_prefix(&to).map(|()| to)).transpose()) {
                    Ok(to) => rules.extend(to.map(|to| (*policy, from, to))),
                    Err(why) => self.note(policy, format!("images[{from}]"), Err(Skip::LeftOut(why))),
                }
            }
        }
        for container in self.draft.containers().into_iter().filter(|_| !rules.is_empty()) {
            let own = self.draft.container(container)["image"].clone();
            let image = qualified(text(&own));
            if text(&own).is_empty() || rules.iter().any(|(.., to)| after(&image, to).is_some()) {
                continue;
            }
            let rewrite =
                rules.iter().find_map(|(policy, from, to)| Some((policy, format!("{to}{}", after(&image, from)?))));
            // A whole repository cannot be replaced by a registry alone.
            if let Some((policy, new)) = rewrite.filter(|(_, new)| new.contains('/')) {
                let never_pulls = self.draft.container(container)["imagePullPolicy"] == "Never";
                let result = Skip::left_out_if(never_pulls, "the container never pulls its image").map(|()| {
                    self.draft.set(Some(container), &["image"], new.clone().into());
                    (Some(own), new.into())
                });
                self.note(policy, format!("{}.image", self.draft.describe(container)), result);
            }
        }
    }

    fn apply_policy(&mut self, policy: &PolicyMeta, rules: &PodRules) {
        let NewPod { target, edits, .. } = self.pod;
        let own_keys = |field| keys(target.object, edits, field);
        let variables = Variables::new(target, &own_keys);
        // A container's own rule is more specific than a security context for all, which would make it needless.
        let (last, first): (Vec<_>, Vec<_>) = rules.pod.iter().partition(|it| it.field.starts_with("securityContext"));
        let mut tolerations = rules.pod.iter().filter(|it| it.field == "tolerations");
        let lacks_toleration = tolerations.any(|default| match default.render(&variables) {
            Ok(toleration) => {
                toleration.is_some_and(|it| self.draft.check_toleration(&with_operator(&it)).is_err())
                    || self.draft.would_break_an_apply(None, &["tolerations"])
            }
            Err(_) => true,
        });
        let context = MergeContext { lacks_toleration, ..MergeContext::default() };
        first.into_iter().for_each(|default| self.apply(policy, default, context, &variables));
        self.apply_container_rules(policy, rules, &variables);
        last.into_iter().for_each(|default| self.apply(policy, default, context, &variables));
    }

    fn apply_container_rules(&mut self, policy: &PolicyMeta, rules: &PodRules, variables: &Variables) {
        let NewPod { target, edits, spec: original, .. } = self.pod;
        let volumes =
            rules.pod.iter().filter(|it| it.field == "volumes").filter_map(|it| it.render(variables).ok().flatten());
        let volumes = Vec::from_iter(volumes.map(|volume| volume.into_owned()));

        for container in self.draft.containers().into_iter().filter(|_| !rules.containers.is_empty()) {
            let (own, now) = (&original[container.list][container.index], self.draft.container(container));
            let (name, image) = (text(&own["name"]), text(&now["image"]).to_owned());
            let images = [text(&own["image"]).into(), qualified(text(&own["image"])), image.clone()];
            // After an earlier call has rewritten the image, the name that the rules have gone by is lost.
            let field = format!("{}.image", self.draft.describe(container));
            let was_rewritten = own["image"] == now["image"] && self.earlier.values().any(|it| it.set.contains(&field));
            let mut target = target.clone();
            target.variables.insert("container", context! { name, image });
            let own_keys = |field| keys(target.object, edits, field);
            let variables = Variables::new(&target, &own_keys);
            for rule in &rules.containers {
                if (rule.names.is_empty() || rule.names.matches(name))
                    && (rule.images.is_empty() || !was_rewritten && rule.images.matches_any(&images))
                {
                    let would_hide_env_from = own["envFrom"][0].is_object() && !rule.beside_env_from;
                    let context = MergeContext {
                        container: Some(container),
                        would_hide_env_from,
                        volumes: &volumes,
                        ..MergeContext::default()
                    };
                    rule.defaults.iter().for_each(|default| self.apply(policy, default, context, &variables));
                }
            }
        }
    }

    fn apply(&mut self, policy: &PolicyMeta, default: &FieldDefault, context: MergeContext, variables: &Variables) {
        let (value, result) = match default.render(variables) {
            Ok(None) => return,
            Ok(Some(value)) => {
                let result = self.draft.merge(default, &value, context);
                (Some(value), result)
            }
            // A template's failure does not matter if the Pod has the field anyway.
            Err(_) if default.merge != Merge::Item && self.draft.has(default, context.container) => return,
            Err(why) => (None, Err(Skip::LeftOut(why))),
        };
        let prefix = context.container.map(|it: Container| self.draft.describe(it) + ".").unwrap_or_default();
        self.note(policy, prefix + &default.describe(value.as_deref()), result.map(|value| (None, value)));
    }

    /// `result` has the old and the new value if the field has been set.
    fn note(&mut self, policy: &PolicyMeta, field: String, result: Result<(Option<Value>, Value), Skip>) {
        let Some(outcome) = self.outcomes.get_mut(policy.id.name()) else { return };
        match result {
            Ok((from, to)) => {
                outcome.left_out.remove(&field);
                outcome.set.insert(field.clone());
                self.changes.push(Applied { policy: policy.id.clone(), field, from, to });
            }
            Err(Skip::Needless) => drop(outcome.left_out.remove(&field)),
            Err(Skip::FilledBy(what)) => drop(outcome.filled_by.insert(field, what)),
            Err(Skip::LeftOut(why)) => drop(outcome.left_out.insert(field, format!("{why:.LONGEST_REASON$}"))),
        }
    }
}
