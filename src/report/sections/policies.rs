//! `status.policies`: what each says in its status.

use std::fmt::Display;

use anyhow::anyhow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    k8s::{Object, Objects},
    metrics::Gauges,
    policy::{PolicyId, api::PolicyStatus},
    report::{
        bounded::{List, Text},
        context::ReportContext,
        section::{Section, SectionStatus},
        view::{Table, Tone, View},
    },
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

pub struct PoliciesSection;

impl Section for PoliciesSection {
    const NAME: &'static str = "policies";
    const DESCRIPTION: &'static str = "Policies of every kind.";
    type Found = Policies;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Policies>> {
        let objects = context.policy_set.policies.resources().flat_map(|resource| context.caches.all(resource));
        let policies = Vec::from_iter(objects.map(|object| row(&object)));
        let unread = context.policy_set.policies.resources().find(|resource| !context.caches.is_synced(resource));
        let ready = policies.iter().filter(|policy| policy.ready).count();
        let gap = unread.map(|resource| anyhow!("cannot read {resource}"));
        Ok(SectionStatus::new(Policies { ready, list: policies.into_iter().collect() }, gap.as_ref()))
    }

    fn gauges(it: &Policies) -> Vec<Gauges> {
        vec![
            Gauges::new("report_policies", "Policies")
                .by("state", [("ready", it.ready), ("not_ready", it.list.total - it.ready)]),
        ]
    }

    fn show(Policies { ready, list }: &Policies, view: &mut View) {
        let header = ["POLICY", "STATE", "MATCHED", "PENDING", "UNRESOLVED", "CONTESTED", ""];
        let table = Table::of(header, list, |it| {
            let message = it.message.as_ref().map_or::<&dyn Display, _>(&"", |message| message);
            (
                Tone::good_if(it.ready),
                [&it.name, &it.reason, &it.matched, &it.pending, &it.unresolved, &it.contested, message],
            )
        });
        view.add_part("Policies", vec![("Ready", format!("{ready} of {}", list.total))], vec![table]);
        let (names, unready) =
            (list.items.iter().filter(|it| !it.ready).map(|it| &it.name), list.total.saturating_sub(*ready));
        view.name_problems(Tone::Bad, "Policies that are not ready", names, unready);
        view.bars.push(("Policies", vec![("good", "ready", *ready), ("bad", "not ready", unready)]));
    }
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
