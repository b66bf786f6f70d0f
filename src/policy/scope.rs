//! Compiles a policy's `spec.match` and `spec.exclude`, and matches objects against them.

use std::{collections::BTreeSet, ops::Deref};

use jiff::Timestamp;

use super::{
    api::{Exclude, Invalid, Match},
    filter::{Filter, MatchResult, workload_name},
    system_namespaces::SystemNamespaces,
    target::{Related, Target},
    template::Variables,
};
use crate::k8s::{Digest, Needs, Object, Paths, Requirement, ResourceName, Selector, stands_for};

/// An object that has this annotation with the value `"true"` is exempt from the policies that allow exemptions.
pub const IGNORE: &str = "trimtab.dev/ignore";

/// A scope dereferences to the filter of its `match`.
#[derive(Debug, Default)]
pub struct Scope {
    filter: Filter,
    exclude: Option<Filter>,
    created_after: Option<Timestamp>,
    percent: Option<i32>,
    excluded_namespaces: SystemNamespaces,
    honours_ignore: bool,
    inherits_ignore: bool,
}

impl Deref for Scope {
    type Target = Filter;

    fn deref(&self) -> &Filter {
        &self.filter
    }
}

impl Scope {
    /// The conditions may read these `variables`.
    pub fn compile(
        spec: &Match,
        exclude: Option<&Exclude>,
        variables: &[&str],
        namespaces: &SystemNamespaces,
        honours_ignore: bool,
    ) -> Result<Self, Invalid> {
        let exclude = exclude
            .map(|it| Filter::compile("spec.exclude", [&it.namespace_selector, &it.selector], &it.filter, variables));
        Ok(Self {
            filter: Filter::compile("spec.match", [&spec.namespace_selector, &spec.selector], &spec.filter, variables)?,
            // An empty `exclude` would otherwise exclude everything.
            exclude: exclude.transpose()?.filter(|it| it.selects_namespaces() || it.selects_objects()),
            created_after: (spec.created_after.as_deref().map(str::parse).transpose())
                .map_err(|error| Invalid::new("spec.match.createdAfter", error))?,
            percent: spec.percent.filter(|percent| *percent != 100),
            excluded_namespaces: match spec.include_system_namespaces {
                true => SystemNamespaces::default(),
                false => namespaces.clone(),
            },
            honours_ignore,
            inherits_ignore: honours_ignore && spec.inherit_ignore == Some(true),
        })
    }

    /// Adds what must be cached to match objects of this resource.
    pub fn add_needs(&self, needs: &mut Needs, resource: &ResourceName) {
        self.filters().for_each(|filter| filter.add_needs(needs, resource));
        for variable in ["namespace", "workload", "cronJob"].into_iter().filter(|_| self.inherits_ignore) {
            Target::add_needs(needs, resource, variable, &Paths::default());
        }
    }

    fn filters(&self) -> impl Iterator<Item = &Filter> {
        [&self.filter].into_iter().chain(&self.exclude)
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.filters().flat_map(|filter| &filter.condition).any(|condition| condition.needs(variable).is_some())
    }

    /// Whether the scope tells objects apart only by their namespaces.
    pub fn takes_whole_namespaces(&self) -> bool {
        !self.filters().any(Filter::selects_objects)
    }

    /// Whether the object has opted out with the [`IGNORE`] annotation, and the policy allows that.
    pub fn is_waived_by(&self, object: &Object) -> bool {
        self.honours_ignore && object.annotation(IGNORE) == Some("true")
    }

    /// Whether the object has opted out or is in a system namespace, so that no selector would help.
    pub fn exempts(&self, object: &Object) -> bool {
        self.is_waived_by(object) || self.excluded_namespaces.contains(&object.id.namespace)
    }

    /// Matches the target as it is.
    pub fn evaluate(&self, target: &Target) -> MatchResult {
        let keys = |field| target.object.strings(field).iter().collect();
        self.evaluate_with(target, &|name| target.object.labels().get(name), &Variables::new(target, &keys))
    }

    /// `label` and `variables` give the object's keys as this policy is to see them.
    pub fn evaluate_with<'a>(
        &self,
        target: &Target,
        label: &dyn Fn(&str) -> Option<&'a str>,
        variables: &Variables,
    ) -> MatchResult {
        let selects = &|selector: &Selector| selector.matches_with(label);
        self.evaluate_by(target, selects).and(|| self.filter.evaluate_condition(variables)).and(|| {
            // What `exclude` says of namespaces is not true of an object that is in none.
            let exclude =
                self.exclude.as_ref().filter(|it| !it.selects_namespaces() || !target.namespace_name().is_empty());
            match exclude.map(|it| it.evaluate(target, selects).and(|| it.evaluate_condition(variables))) {
                Some(MatchResult::Matches) => MatchResult::Differs("the policy excludes it"),
                Some(result @ (MatchResult::Unknown | MatchResult::Fails)) => result,
                Some(MatchResult::Differs(_)) | None => MatchResult::Matches,
            }
        })
    }

    /// Whether the target could match if these labels of its own had any value, or none. They may be globs.
    pub fn may_match_ignoring(&self, target: &Target, labels: &BTreeSet<&str>) -> bool {
        let may_hold = |it: &Requirement| {
            it.allows(target.object.labels().get(&it.key)) || labels.iter().any(|label| stands_for(label, &it.key))
        };
        self.evaluate_by(target, &|selector| selector.requirements().iter().all(may_hold)).may_match()
    }

    /// Matches all but the condition and `exclude`. `selects` says whether a selector matches the object's own labels.
    fn evaluate_by(&self, target: &Target, selects: &dyn Fn(&Selector) -> bool) -> MatchResult {
        if self.excluded_namespaces.contains(target.namespace_name()) {
            return MatchResult::Differs("it is in a system namespace");
        } else if self.is_waived_by(target.object) {
            return MatchResult::Differs("it is annotated trimtab.dev/ignore");
        } else if self.created_after.is_some_and(|after| target.created() < after) {
            return MatchResult::Differs("it is older than createdAfter");
        }
        let is_within_percent =
            || self.percent.map_or(Some(true), |percent| Some(percentile(target.object)? < percent));
        (self.filter.evaluate(target, selects))
            .and(|| MatchResult::of(is_within_percent(), "it is outside match.percent"))
            .and(|| self.inherited_ignore(target))
    }

    fn inherited_ignore(&self, target: &Target) -> MatchResult {
        // Rollouts may not be cached, and an unknown one must not keep its Pods from matching.
        let rollout = Some(&target.rollout).filter(|it| matches!(it, Related::Known(_)));
        let around = [&target.namespace, &target.workload, &target.cron_job].into_iter().chain(rollout);
        around.filter(|_| self.inherits_ignore).fold(MatchResult::Matches, |result, related| {
            result.and(|| match related {
                Related::Known(it) if self.is_waived_by(it) => {
                    MatchResult::Differs("its Namespace or its workload is annotated trimtab.dev/ignore")
                }
                Related::Known(_) | Related::Absent => MatchResult::Matches,
                Related::Unknown => MatchResult::Unknown,
            })
        })
    }
}

/// Returns the object's fixed place, from 0 to 99, or `None` while it has no name. It is the same for all policies, so
/// that an object does not move when a policy is renamed or split.
fn percentile(object: &Object) -> Option<i32> {
    let name = workload_name(object);
    let digest = u32::from(Digest::of(&format!("{}/{name}", object.id.namespace)));
    (!name.is_empty()).then_some((digest % 100).cast_signed())
}
