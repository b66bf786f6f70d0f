//! Brings a replica that has won the Lease up to date with what the last leader has stored.

use anyhow::Context;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tracing::warn;

use super::state::AppState;
use crate::{
    k8s::{Installation, LONGEST_RETRY, backoff},
    ledger::{Ledger, LivePolicies, StoredLedger, recover},
    metrics::Source,
};

/// What a replica that is about to lead has read from the API server.
pub struct Handover {
    pub stored: StoredLedger,
    /// The entries that the stored ledger turns out to lack.
    pub recovered: Ledger,
    pub live: LivePolicies,
    /// The tracker answers here: with true once it has published a policy set with that ledger, and with false if its
    /// policies are not the live ones.
    pub done: oneshot::Sender<bool>,
}

/// Returns once the policy set has the stored ledger and the live policies. Before that a new leader must not write:
/// next to the last leader's ledger, a policy or a key that this replica has missed would look deleted.
pub async fn catch_up(app: &AppState, installation: &Installation, handovers: &mpsc::Sender<Handover>) {
    let attempt = async || {
        let stored = StoredLedger::load(&app.client, &app.namespace).await?;
        let (policy_set, _) = app.inputs.current();
        let recovered = recover(&app.client, &policy_set.policies, &stored.ledger).await;
        let kinds = policy_set.policies.kinds().cloned().collect();
        let live = LivePolicies::read(installation.clone(), kinds).await.context("cannot list the policies")?;
        let (done, is_done) = oneshot::channel();
        // The channels fail only if the tracker has died, which ends the process.
        let _ = handovers.send(Handover { stored, recovered, live, done }).await;
        anyhow::ensure!(is_done.await?, "the cached policies are out of date");
        Ok(())
    };
    let mut failures = 0u32;
    while let Err(error) = attempt().await {
        warn!(error = format!("{error:#}"), "cannot start to lead");
        app.inputs.metrics.count_error(Source::Ledger);
        failures = failures.saturating_add(1);
        sleep(backoff(failures, LONGEST_RETRY)).await;
    }
}
