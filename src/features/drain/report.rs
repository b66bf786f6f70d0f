//! Builds `status.drains` of the report, and tells the other sections which Deployments a drain would surge. Doc
//! comments on the status are what `kubectl explain` shows.

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    admit::EVICTIONS,
    decide::{Context, NoSurge},
    records::detached_to,
    rules::{INDEXED, has_policies},
};
use crate::{
    k8s::{Object, Objects, ResourceName, timed},
    report::{Cause, List, ReportContext, Section, SectionStatus, Table, Text, Tone, View},
    webhook::CONFIGURATION,
    workloads::Index,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drains {
    /// How many Deployments a drain would surge.
    pub surged: usize,
    /// Deployments that need a surge and get none, as namespace/name.
    pub not_surged: List<Cause>,
    /// Pods that are detached from their ReplicaSets now, as namespace/name.
    pub detached: List<Text>,
}

pub struct DrainsSection;

impl Section for DrainsSection {
    const NAME: &'static str = "drains";
    const DESCRIPTION: &'static str = "What DrainPolicies do.";
    const WORKS_LOCALLY: bool = true;
    type Found = Drains;

    fn prepare(&self, report: &mut ReportContext) {
        let (policies, objects) = (&report.policy_set.policies, &*report.inputs.caches);
        let indexed = INDEXED.into_iter().filter(|_| has_policies(policies));
        let index = &Index::of(indexed.flat_map(|resource| objects.all(&resource.into())));
        let context = Context { policies, index, objects, now: report.now };
        for deployment in index.workload_ids().filter_map(|id| index.workload(id)) {
            let outcome = match context.surge(deployment) {
                Err(NoSurge::NoPolicy | NoSurge::ScaledToZero | NoSurge::Unneeded) => continue,
                outcome => outcome.map(drop).map_err(|why| why.to_string()),
            };
            report.surges.insert(deployment.object.uid.clone(), outcome);
        }
    }

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Drains>> {
        let (all, cap) = (|resource: &str| context.inputs.caches.all(&resource.into()), context.selection.cap);
        let not_surged = all(ResourceName::DEPLOYMENTS).into_iter().filter_map(|deployment| {
            let reason = Text::of(context.surges.get(&deployment.uid)?.as_ref().err()?);
            Some(Cause { name: Text::name_of(&deployment), reason })
        });
        let is_detached = |pod: &Object| !pod.deleting && detached_to(pod).is_some();
        let detached =
            all(ResourceName::PODS).into_iter().filter(|pod| is_detached(pod)).map(|pod| Text::name_of(&pod));
        let surged = context.surges.values().filter(|outcome| outcome.is_ok()).count();
        Ok(SectionStatus::new(
            Drains { surged, not_surged: List::of(not_surged, cap), detached: List::of(detached, cap) },
            None,
        ))
    }

    fn show(Drains { surged, not_surged, detached }: &Drains, view: &mut View) {
        if [*surged, not_surged.total, detached.total] != [0; 3] {
            let tables = vec![
                Table::of(["NOT SURGED", "WHY"], not_surged, |it| (Tone::Notable, [&it.name, &it.reason])),
                Table::of(["DETACHED POD"], detached, |name| (Tone::Notable, [name])),
            ];
            view.add_part(
                "Surges",
                vec![("Deployments", format!("{surged} surged, {} not", not_surged.total))],
                tables,
            );
        }
    }
}

/// Whether the API server sends evictions to Trimtab. Policies outlive an uninstall, so they alone do not show that.
/// A user who may not read the configuration is told of no surge, which errs on the safe side.
pub async fn is_registered(client: &Client) -> bool {
    let configuration = timed(Api::<MutatingWebhookConfiguration>::all(client.clone()).get(CONFIGURATION)).await;
    let rules = configuration.into_iter().flat_map(|it| it.webhooks).flatten().flat_map(|entry| entry.rules).flatten();
    rules.flat_map(|rule| rule.resources).flatten().any(|resource| resource == EVICTIONS)
}
