//! Compiles a policy's `spec.match`, and matches objects against it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    api::{Invalid, Match},
    system_namespaces::SystemNamespaces,
    target::{Related, Target},
};
use crate::k8s::{Digest, LabelSelector, Needs, Object, Paths, Requirement, ResourceName, Selector};

/// An object that has this annotation with the value `"true"` is exempt from the policies that allow exemptions.
pub const IGNORE: &str = "trimtab.dev/ignore";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchResult {
    Matches,
    /// The object does not match, for this reason.
    Differs(&'static str),
    /// The result depends on a Namespace, or on a generated name, that is not known.
    Unknown,
}

impl MatchResult {
    pub fn may_match(self) -> bool {
        !matches!(self, Self::Differs(_))
    }
}

#[derive(Debug, Default)]
pub struct Scope {
    pub namespace_selector: Selector,
    pub selector: Selector,
    created_after: Option<Timestamp>,
    percent: Option<i32>,
    excluded_namespaces: SystemNamespaces,
    honours_ignore: bool,
}

impl Scope {
    pub fn compile(
        spec: &Match,
        namespaces: &SystemNamespaces,
        honours_ignore: bool,
        needs: &mut Needs,
    ) -> Result<Self, Invalid> {
        let selector = |field: &str, given: &Option<LabelSelector>| {
            let selector = Selector::from(given.clone().unwrap_or_default());
            selector.check().map(|()| selector).map_err(|cause| Invalid::new(field, cause))
        };
        let scope = Self {
            namespace_selector: selector("spec.match.namespaceSelector", &spec.namespace_selector)?,
            selector: selector("spec.match.selector", &spec.selector)?,
            created_after: (spec.created_after.as_deref().map(str::parse).transpose())
                .map_err(|error| Invalid::new("spec.match.createdAfter", error))?,
            percent: spec.percent.filter(|percent| *percent != 100),
            excluded_namespaces: match spec.include_system_namespaces {
                true => SystemNamespaces::default(),
                false => namespaces.clone(),
            },
            honours_ignore,
        };
        if !scope.namespace_selector.is_empty() {
            needs.add(ResourceName::NAMESPACES, &Paths::default(), &[]);
        }
        Ok(scope)
    }

    /// Whether the object has opted out with the [`IGNORE`] annotation, and the policy allows that.
    pub fn is_waived_by(&self, object: &Object) -> bool {
        self.honours_ignore && object.annotation(IGNORE) == Some("true")
    }

    /// Whether the object has opted out or is in a system namespace, so that no selector would help.
    pub fn exempts(&self, object: &Object) -> bool {
        self.is_waived_by(object) || self.excluded_namespaces.contains(&object.id.namespace)
    }

    /// Matches the target. `label` looks up the object's labels as this policy is to see them.
    pub fn evaluate<'a>(&self, target: &Target, label: impl Fn(&str) -> Option<&'a str>) -> MatchResult {
        self.evaluate_by(target, |selector| selector.matches_with(&label))
    }

    /// Whether the target could match if these labels of its own had any value, or none.
    pub fn may_match_ignoring(&self, target: &Target, labels: &BTreeSet<&str>) -> bool {
        let may_hold = |it: &Requirement| labels.contains(&*it.key) || it.allows(target.object.labels().get(&it.key));
        self.evaluate_by(target, |selector| selector.requirements().iter().all(may_hold)).may_match()
    }

    /// `selects` says whether a selector matches the object's own labels.
    fn evaluate_by(&self, target: &Target, selects: impl Fn(&Selector) -> bool) -> MatchResult {
        let object = target.object;
        let namespace = if target.is_a_namespace() { &object.id.name } else { &object.id.namespace };
        if self.excluded_namespaces.contains(namespace) {
            return MatchResult::Differs("it is in a system namespace");
        } else if self.is_waived_by(object) {
            return MatchResult::Differs("it is annotated trimtab.dev/ignore");
        } else if self.created_after.is_some_and(|after| target.created() < after) {
            return MatchResult::Differs("it is older than createdAfter");
        } else if !selects(&self.selector) {
            return MatchResult::Differs("the selector does not match it");
        }
        match (self.percent, self.percent.and_then(|_| percentile(object))) {
            (Some(percent), Some(percentile)) if percentile >= percent => {
                return MatchResult::Differs("it is outside match.percent");
            }
            (Some(_), None) => return MatchResult::Unknown,
            _ => {}
        }
        let is_selected = match &target.namespace {
            _ if target.is_a_namespace() => selects(&self.namespace_selector),
            _ if self.namespace_selector.is_empty() => true,
            Related::Known(namespace) => self.namespace_selector.matches(namespace.labels()),
            Related::Absent => true,
            Related::Unknown => return MatchResult::Unknown,
        };
        if is_selected {
            MatchResult::Matches
        } else {
            MatchResult::Differs("the namespaceSelector does not match its Namespace")
        }
    }
}

/// Returns the object's fixed place, from 0 to 99, or `None` while it has no name. It is the same for all policies, so
/// that an object does not move when a policy is renamed or split.
fn percentile(object: &Object) -> Option<i32> {
    let name = match object.controller().filter(|_| object.id.resource == ResourceName::PODS) {
        // A ReplicaSet's name is that of its workload, followed by a hash that its Pods have as a label.
        Some(controller) => (["pod-template-hash", "rollouts-pod-template-hash"].into_iter())
            .find_map(|label| controller.name.strip_suffix(object.labels().get(label)?)?.strip_suffix('-'))
            .unwrap_or(&controller.name),
        None => &object.id.name,
    };
    let digest = u32::from(Digest::of(&format!("{}/{name}", object.id.namespace)));
    (!name.is_empty()).then_some((digest % 100).cast_signed())
}
