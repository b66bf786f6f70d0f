//! Follows whether the API server is told to call the path that has no token.
//!
//! In a rollout, the leader can have other settings than this replica, and may have registered that path. This replica
//! would miss every review if it did not serve the path until a leader replaces it.

use std::convert::Infallible;

use futures::StreamExt;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use kube::{Api, Client};
use tokio::sync::watch;

use super::{configuration::CONFIGURATION, secret::PLAIN_PATH};
use crate::k8s::watch_one;

/// Publishes whether the live configuration has rules for the plain path. In doubt, it has none.
pub async fn follow_plain_path(client: Client, is_registered: watch::Sender<bool>) -> anyhow::Result<Infallible> {
    let mut versions = watch_one(Api::<MutatingWebhookConfiguration>::all(client), CONFIGURATION);
    while let Some(version) = versions.next().await {
        let entries = version.ok().flatten().and_then(|live| live.webhooks).unwrap_or_default();
        is_registered.send_replace(entries.iter().any(calls_plain_path));
    }
    anyhow::bail!("the watch of the webhook configuration ended")
}

fn calls_plain_path(MutatingWebhook { client_config, rules, .. }: &MutatingWebhook) -> bool {
    let address = client_config.url.as_ref().or_else(|| client_config.service.as_ref()?.path.as_ref());
    rules.as_ref().is_some_and(|rules| !rules.is_empty()) && address.is_some_and(|it| it.ends_with(PLAIN_PATH))
}
