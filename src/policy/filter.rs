//! The fields that `match` and `exclude` have in common.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    api::{FilterSpec, Invalid},
    target::{Related, Target},
    template::{NoValue, Template, Variables},
};
use crate::k8s::{Globs, LabelSelector, Needs, Object, Owner, Paths, ResourceName, Selector};

/// A ReplicaSet's name is that of its workload, followed by a hash that its Pods have in one of these labels.
const TEMPLATE_HASHES: [(&str, &str, &str); 2] =
    [("pod-template-hash", "Deployment", "apps"), ("rollouts-pod-template-hash", "Rollout", "argoproj.io")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchResult {
    Matches,
    /// The object does not match, for this reason.
    Differs(&'static str),
    /// The result depends on a related object, or on a generated name, that is not known.
    Unknown,
    /// A condition gives an error. Nothing is added or removed because of that.
    Fails,
}

impl MatchResult {
    pub const FAILURE: &str = "a condition of the policy cannot be evaluated for it";

    pub fn may_match(self) -> bool {
        !matches!(self, Self::Differs(_))
    }

    /// `holds` is `None` if it is not known.
    pub(super) fn of(holds: Option<bool>, otherwise: &'static str) -> Self {
        holds.map_or(Self::Unknown, |holds| if holds { Self::Matches } else { Self::Differs(otherwise) })
    }

    /// A difference decides, even beside something that is unknown.
    pub(super) fn and(self, next: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Matches => next(),
            Self::Differs(_) => self,
            Self::Unknown | Self::Fails => Some(next()).filter(|next| !next.may_match()).unwrap_or(self),
        }
    }
}

#[derive(Debug, Default)]
pub struct Filter {
    pub namespace_selector: Selector,
    pub selector: Selector,
    names: Globs,
    namespaces: Globs,
    owner_kinds: Vec<String>,
    pub(super) condition: Option<Template>,
}

impl Filter {
    /// `field` is where the filter is in the spec. The condition may read these `variables`.
    pub(super) fn compile(
        field: &str,
        [namespace_selector, selector]: [&Option<LabelSelector>; 2],
        spec: &FilterSpec,
        variables: &[&str],
    ) -> Result<Self, Invalid> {
        let invalid = |name: &str, cause| Invalid::new(format!("{field}.{name}"), cause);
        let compile = |name, given: &Option<LabelSelector>| {
            let selector = Selector::from(given.clone().unwrap_or_default());
            selector.check().map(|()| selector).map_err(|cause| invalid(name, cause))
        };
        let condition = spec.condition.as_ref().map(|condition| Template::compile_condition(condition, variables));
        Ok(Self {
            namespace_selector: compile("namespaceSelector", namespace_selector)?,
            selector: compile("selector", selector)?,
            names: Globs::new(&spec.names),
            namespaces: Globs::new(&spec.namespaces),
            owner_kinds: spec.owner_kinds.clone(),
            condition: condition.transpose().map_err(|cause| invalid("condition", cause))?,
        })
    }

    pub(super) fn add_needs(&self, needs: &mut Needs, resource: &ResourceName) {
        if !self.namespace_selector.is_empty() {
            needs.add(ResourceName::NAMESPACES, &Paths::default(), &[]);
        }
        if *resource == ResourceName::PODS && (self.names_owner("CronJob", "batch") || !self.names.is_empty()) {
            needs.add(ResourceName::JOBS, &Paths::default(), &[]);
        }
        self.condition.iter().for_each(|condition| condition.add_needs(needs, resource));
    }

    pub(super) fn selects_namespaces(&self) -> bool {
        !self.namespace_selector.is_empty() || !self.namespaces.is_empty()
    }

    /// Whether the filter can tell two objects of one namespace apart.
    pub(super) fn selects_objects(&self) -> bool {
        !self.selector.is_empty() || !self.names.is_empty() || !self.owner_kinds.is_empty() || self.condition.is_some()
    }

    pub fn names_owner(&self, kind: &str, group: &str) -> bool {
        self.owner_kinds.iter().any(|it| it == kind || it.split_once('.') == Some((kind, group)))
    }

    /// Matches all but the condition. `selects` says whether a selector matches the object's own labels.
    pub(super) fn evaluate(&self, target: &Target, selects: &dyn Fn(&Selector) -> bool) -> MatchResult {
        let (namespace, of) = (target.namespace_name(), MatchResult::of);
        of(Some(selects(&self.selector)), "the selector does not match it")
            .and(|| {
                let is_named = self.namespaces.is_empty() || namespace.is_empty() || self.namespaces.matches(namespace);
                of(Some(is_named), "its namespace is not among match.namespaces")
            })
            .and(|| of(self.has_name(target), "its name is not among match.names"))
            .and(|| of(self.has_owner(target), "its controller is not among match.ownerKinds"))
            .and(|| {
                let is_selected = match &target.namespace {
                    _ if target.is_a_namespace() => Some(selects(&self.namespace_selector)),
                    _ if self.namespace_selector.is_empty() => Some(true),
                    Related::Known(namespace) => Some(self.namespace_selector.matches(namespace.labels())),
                    Related::Absent => Some(true),
                    Related::Unknown => None,
                };
                of(is_selected, "the namespaceSelector does not match its Namespace")
            })
    }

    pub(super) fn evaluate_condition(&self, variables: &Variables) -> MatchResult {
        match self.condition.as_ref().map(|condition| condition.render(variables)) {
            None | Some(Ok(Some(_))) => MatchResult::Matches,
            Some(Ok(None)) => MatchResult::Differs("it does not meet match.condition"),
            Some(Err(NoValue::Unknown)) => MatchResult::Unknown,
            Some(Err(NoValue::Unresolved(_))) => MatchResult::Fails,
        }
    }

    fn has_name(&self, target: &Target) -> Option<bool> {
        let object = target.object;
        let own = Some(Cow::from(&*object.id.name)).filter(|name| !name.is_empty());
        match (pods_controller(object), &target.controller) {
            _ if self.names.is_empty() => Some(true),
            (Some(controller), job) => {
                let cron_job = match job {
                    _ if !controller.is("batch", "Job") => None,
                    Related::Known(job) => job.controller().filter(|owner| owner.is("batch", "CronJob")),
                    _ => return None,
                };
                // A controller's Pod is about to get a name that starts like this.
                let own = own.unwrap_or_else(|| format!("{}-", controller.name).into());
                let workload = workload_name(object);
                Some(self.names.matches_any(&[&*own, workload, cron_job.map_or(workload, |it| &it.name)]))
            }
            // Only a Pod's spec cannot wait for the whole name, so only a PodPolicy has its prefix kept.
            (None, _) => {
                let prefix =
                    || Some(object.fields::<Value>().ok()?["metadata"]["generateName"].as_str()?.to_owned().into());
                Some(self.names.matches(&own.or_else(prefix)?))
            }
        }
    }

    fn has_owner(&self, target: &Target) -> Option<bool> {
        let is_named = |owner: &Owner| self.names_owner(&owner.kind, owner.group());
        let pod = Some(target.object).filter(|object| object.id.resource == ResourceName::PODS);
        match (target.object.controller(), pod, &target.controller) {
            _ if self.owner_kinds.is_empty() => Some(true),
            (None, ..) => Some(self.names_owner("None", "")),
            (Some(owner), ..) if is_named(owner) => Some(true),
            (Some(owner), Some(pod), _) if owner.is("apps", "ReplicaSet") => Some(
                TEMPLATE_HASHES
                    .iter()
                    .any(|(label, kind, group)| pod.labels().contains_key(label) && self.names_owner(kind, group)),
            ),
            (Some(owner), Some(_), job) if owner.is("batch", "Job") && self.names_owner("CronJob", "batch") => {
                match job {
                    Related::Known(job) => Some(job.controller().is_some_and(is_named)),
                    _ => None,
                }
            }
            _ => Some(false),
        }
    }
}

fn pods_controller(object: &Object) -> Option<&Owner> {
    object.controller().filter(|_| object.id.resource == ResourceName::PODS)
}

/// Returns the name of a Pod's workload, and for any other object its own name.
pub(super) fn workload_name(object: &Object) -> &str {
    let Some(controller) = pods_controller(object) else { return &object.id.name };
    let without_hash =
        |(label, ..): (&str, _, _)| controller.name.strip_suffix(object.labels().get(label)?)?.strip_suffix('-');
    TEMPLATE_HASHES.into_iter().find_map(without_hash).unwrap_or(&controller.name)
}
