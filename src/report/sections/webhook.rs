//! Builds `status.webhook` of the report, which describes the webhook's registration and its certificate.

use std::collections::BTreeSet;

use anyhow::Context;
use jiff::SignedDuration;
use k8s_openapi::{
    api::admissionregistration::v1::MutatingWebhookConfiguration, apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, api::ListParams};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    k8s::{ResourceName, timed},
    policy::api::OWN_GROUP,
    report::{List, ReportContext, Section, SectionStatus, Text, Tone, View},
    terminal::listed,
    webhook::CONFIGURATION,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// Whether its MutatingWebhookConfiguration exists.
    pub registered: bool,
    /// The resources whose writes are sent to it.
    pub resources: List<Text>,
    /// When the certificate that the leader serves expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_expires_at: Option<Time>,
    /// Why Trimtab cannot keep its configuration or its certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Text>,
}

/// The report warns when the certificate has less than this left. The Prometheus alert has the same threshold.
const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct WebhookSection;

impl Section for WebhookSection {
    const NAME: &'static str = "webhook";
    const DESCRIPTION: &'static str = "The mutating webhook.";
    type Found = Webhook;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Webhook>> {
        let api = Api::<MutatingWebhookConfiguration>::all(context.client.clone());
        let by_name = ListParams::default().fields(&format!("metadata.name={CONFIGURATION}"));
        let found = timed(api.list(&by_name)).await.context("cannot read the MutatingWebhookConfiguration")?.items;
        let rules = found.iter().flat_map(|it| it.webhooks.iter().flatten()).flat_map(|it| it.rules.iter().flatten());
        let mut resources = BTreeSet::new();
        for rule in rules {
            let plurals = rule.resources.iter().flatten();
            // The policies themselves are always reviewed, which says nothing about this cluster.
            for group in rule.api_groups.iter().flatten().filter(|group| *group != OWN_GROUP) {
                resources.extend(plurals.clone().map(|plural| Text::of(ResourceName::new(plural, group))));
            }
        }
        let found = Webhook {
            registered: !found.is_empty(),
            resources: resources.into_iter().collect(),
            certificate_expires_at: context.certificate_expiry.map(Time),
            problem: context.webhook_failure.as_ref().map(Text::of),
        };
        Ok(SectionStatus::new(found, None))
    }

    fn show(it: &Webhook, view: &mut View) {
        let state = match (it.registered, it.resources.total) {
            (false, _) => {
                view.add_problem(Tone::Bad, "The webhook is not registered, so defaults are only applied afterwards");
                "not registered".into()
            }
            (true, 0) => "registered; no policy needs it".into(),
            (true, total) => format!("registered for {}", listed(&it.resources.items, total)),
        };
        view.installation.push(("Webhook", state));
        it.problem.iter().for_each(|problem| view.add_problem(Tone::Bad, format_args!("The webhook: {problem}")));
        if let Some(Time(expiry)) = it.certificate_expires_at {
            view.installation.push(("Certificate", format!("valid until {expiry}")));
            if expiry.duration_since(view.now) < EXPIRY_WARNING {
                view.add_problem(Tone::Notable, format_args!("The webhook's certificate is valid only until {expiry}"));
            }
        }
    }
}
