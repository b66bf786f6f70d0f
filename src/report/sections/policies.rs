//! Builds `status.policies` of the report, which sums up the status of each policy.

use std::fmt::Display;

use anyhow::anyhow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    k8s::{Health, Object, Objects},
    metrics::Gauges,
    policy::{PolicyId, api::PolicyStatus},
    report::{List, ReportContext, Section, SectionStatus, Table, Text, Tone, View},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyRows {
    /// How many are Ready.
    pub ready: usize,
    /// All, with those that are not Ready first.
    pub list: List<PolicyRow>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PolicyRow {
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
    type Found = PolicyRows;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<PolicyRows>> {
        let objects = context.policy_set.policies.resources().flat_map(|resource| context.inputs.caches.all(resource));
        let policies = Vec::from_iter(objects.map(|object| row(&object)));
        let unread = context
            .policy_set
            .policies
            .resources()
            .find(|it| !matches!(context.inputs.caches.health(it), Health::Synced | Health::Absent));
        let ready = policies.iter().filter(|policy| policy.ready).count();
        let error = unread.map(|resource| anyhow!("cannot read {resource}"));
        Ok(SectionStatus::new(PolicyRows { ready, list: policies.into_iter().collect() }, error.as_ref()))
    }

    fn gauges(it: &PolicyRows) -> Vec<Gauges> {
        let counts = [("ready", it.ready), ("not_ready", it.list.total - it.ready)];
        vec![Gauges::new("report_policies", "Policies").by("state", counts)]
    }

    fn show(PolicyRows { ready, list }: &PolicyRows, view: &mut View) {
        let header = ["POLICY", "STATE", "MATCHED", "PENDING", "UNRESOLVED", "CONTESTED", ""];
        let table = Table::of(header, list, |it| {
            let message = it.message.as_ref().map_or::<&dyn Display, _>(&"", |message| message);
            let PolicyRow { name, reason, matched, pending, unresolved, contested, .. } = it;
            (Tone::good_if(it.ready), [name, reason, matched, pending, unresolved, contested, message])
        });
        view.add_part("Policies", vec![("Ready", format!("{ready} of {}", list.total))], vec![table]);
        let (names, unready) =
            (list.items.iter().filter(|it| !it.ready).map(|it| &it.name), list.total.saturating_sub(*ready));
        view.name_problems(Tone::Bad, "Policies that are not ready", names, unready);
        view.bars.push(("Policies", vec![("good", "ready", *ready), ("bad", "not ready", unready)]));
    }
}

fn row(policy: &Object) -> PolicyRow {
    let status = PolicyStatus::of(policy);
    let ready = status.is_ready_at(policy.generation);
    let condition = status.ready().filter(|_| status.observed_generation == policy.generation);
    PolicyRow {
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
