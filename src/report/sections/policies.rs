//! `status.policies`: what each says in its status.

use anyhow::anyhow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Section, Survey, Text};
use crate::{
    cluster::{Object, Objects},
    policy::{PolicyId, api::PolicyStatus},
    report::bounded::List,
    rulebook::POLICY_RESOURCES,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Policies {
    /// How many are Ready.
    pub ready: usize,
    /// All, with those that are not Ready first.
    pub list: List<Policy>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    /// Whether its Ready condition holds for its current spec.
    pub ready: bool,
    /// Kind/name.
    pub name: Text,
    /// That condition's reason, or Unobserved.
    pub reason: Text,
    /// That condition's message, unless it is Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Text>,
    /// Objects that it matches.
    pub matched: i64,
    /// Objects that it has yet to change.
    pub pending: i64,
    /// Objects for which it has no usable value.
    pub unresolved: i64,
    /// Objects that another controller keeps reverting.
    pub contested: i64,
}

pub fn section(survey: &Survey) -> Section<Policies> {
    let objects = POLICY_RESOURCES.iter().flat_map(|resource| survey.caches.all(resource));
    let policies = Vec::from_iter(objects.map(|object| row(&object)));
    let unread = POLICY_RESOURCES.iter().find(|resource| !survey.caches.is_whole(resource));
    let ready = policies.iter().filter(|policy| policy.ready).count();
    let gap = unread.map(|resource| anyhow!("cannot read {resource}"));
    Section::partial(Policies { ready, list: policies.into_iter().collect() }, gap.as_ref())
}

fn row(policy: &Object) -> Policy {
    let status = PolicyStatus::of(policy);
    let ready = status.is_ready_at(policy.generation);
    let condition = status.ready().filter(|_| status.observed_generation == policy.generation);
    Policy {
        ready,
        name: Text::of(PolicyId::new(&policy.kind.api.kind, &policy.id.name)),
        reason: Text::of(condition.map_or("Unobserved", |condition| &condition.reason)),
        message: (!ready).then(|| Text::of(condition.map_or("Its status is yet to be written", |it| &it.message))),
        matched: status.matched,
        pending: status.pending,
        unresolved: status.unresolved,
        contested: status.contested,
    }
}
