//! `status.webhook`: its registration and its certificate.

use std::collections::BTreeSet;

use anyhow::Context;
use k8s_openapi::{
    api::admissionregistration::v1::MutatingWebhookConfiguration, apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, api::ListParams};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Survey, Text};
use crate::{
    cluster::{CONFIGURATION, ResourceName, timed},
    report::bounded::List,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

pub async fn section(survey: &Survey<'_>) -> anyhow::Result<Webhook> {
    let api = Api::<MutatingWebhookConfiguration>::all(survey.client.clone());
    let by_name = ListParams::default().fields(&format!("metadata.name={CONFIGURATION}"));
    let found = timed(api.list(&by_name)).await.context("cannot read the MutatingWebhookConfiguration")?.items;
    let rules = found.iter().flat_map(|it| it.webhooks.iter().flatten()).flat_map(|it| it.rules.iter().flatten());
    let mut resources = BTreeSet::new();
    for rule in rules {
        for group in rule.api_groups.iter().flatten() {
            resources.extend(rule.resources.iter().flatten().map(|plural| Text::of(ResourceName::new(plural, group))));
        }
    }
    Ok(Webhook {
        registered: !found.is_empty(),
        resources: resources.into_iter().collect(),
        certificate_expires_at: survey.certificate_expiry.map(Time),
        problem: survey.webhook_trouble.as_ref().map(Text::of),
    })
}
