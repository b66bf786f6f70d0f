//! Creates the TrimtabReport, and refreshes its status on schedule.

use std::{convert::Infallible, future::pending, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, warn};

use super::state::AppState;
use crate::{
    controller::SyncStatus,
    k8s::{Error, backoff, patch, timed, watch_one, writer},
    metrics::Source,
    report::{NAME, Refresh, ReportContext, Schedule, Sections, Selection, TrimtabReport, list_nodes, reports},
    workloads::Surges,
};

/// A new leader's first report waits at most this long for the controllers to catch up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);
const IDLE_POLL: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Reporter {
    pub sections: Sections,
    /// An annotation on the report can override this.
    pub interval: Duration,
    /// The name of this replica in the Lease.
    pub identity: String,
}

impl Reporter {
    pub async fn run(&self, app: &AppState) -> Infallible {
        let mut versions = watch_one(reports(app.client.clone()), NAME);
        let (mut live, mut has_listed, mut last) = (None, false, None);
        let (mut failures, mut has_warned) = (0, false);
        loop {
            let outcome = tokio::select! {
                biased;
                Some(version) = versions.next() => version.map(|version| (live, has_listed) = (version, true)),
                () = self.until_due(app, live.as_ref(), last.as_ref()), if has_listed => {
                    let written = match &live {
                        Some(report) => self.refresh(app, report).await.map(|refresh| last = Some(refresh)),
                        None => create(&app.client).await.map(|created| live = Some(created)),
                    };
                    failures = if written.is_ok() { 0 } else { failures + 1 };
                    if written.is_err() {
                        sleep(backoff(failures * 2, LONGEST_PAUSE)).await;
                    }
                    written
                }
            };
            // One warning is logged for each series of failures.
            match outcome {
                Ok(()) | Err(Error::Stale(_)) => has_warned &= failures > 0,
                Err(error) => {
                    app.inputs.metrics.count_error(Source::Report);
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "cannot keep the TrimtabReport; check its CRD (trimtab crds) and RBAC");
                    }
                }
            }
        }
    }

    /// Waits until the report is to be written. One that does not exist is due at once.
    async fn until_due(&self, app: &AppState, live: Option<&DynamicObject>, last: Option<&Refresh>) {
        let Some(report) = live else { return };
        match Schedule::of(report).next_refresh(last, self.interval, Instant::now()) {
            Some(due) => sleep_until(due).await,
            None => pending().await,
        }
        if last.is_none() {
            _ = timeout(CATCH_UP_TIMEOUT, caught_up(app)).await;
        }
    }

    async fn refresh(&self, app: &AppState, report: &DynamicObject) -> Result<Refresh, Error> {
        let AppState { client, inputs, serving_certs, sync_statuses, .. } = app;
        let (began, schedule, (policy_set, _)) = (Instant::now(), Schedule::of(report), inputs.current());
        let certificate_expiry = serving_certs.borrow().as_ref().map(|cert| cert.expires);
        let selection = Selection::default();
        let context = ReportContext {
            client,
            policy_set: &policy_set,
            inputs,
            certificate_expiry,
            webhook_failure: sync_statuses.webhook_failure(),
            now: Timestamp::now(),
            nodes: list_nodes(client, &selection).await,
            is_local: false,
            selection: &selection,
            surges: Surges::new(),
        };
        let status = self.sections.collect(context, report, &self.identity, schedule.interval_or(self.interval)).await;
        inputs.metrics.report.set(self.sections.gauges(&status));

        let guard = patch::test(&["metadata", "uid"], &report.uid().unwrap_or_default());
        let patch = Patch::<()>::Json(json_patch::Patch(vec![guard, patch::put(&["status"], json!(status))]));
        timed(reports(client.clone()).patch_status(NAME, &writer::own_params(), &patch)).await?;
        debug!(took = ?began.elapsed(), "refreshed the report");
        Ok(Refresh { schedule, began, ended: Instant::now() })
    }
}

async fn create(client: &Client) -> Result<DynamicObject, Error> {
    let empty = DynamicObject::new(NAME, &ApiResource::erase::<TrimtabReport>(&()));
    writer::store(&reports(client.clone()), &empty).await
}

/// Waits until the webhook is registered, and every object is reconciled and repaired. An earlier report would list
/// problems that are about to be fixed, and would slow their repair down.
async fn caught_up(app: &AppState) {
    _ = app.sync_statuses.registration.subscribe().wait_for(|status| *status != SyncStatus::Behind).await;
    let mut inputs = app.inputs.clone();
    while !inputs.has_synced() || inputs.with_findings(inputs.current().1, |_| ()).is_none() {
        inputs.anything_changed().await;
    }
    // A controller does not announce that it has become idle.
    while inputs.progress.iter().any(|progress| progress.borrow().idle_at.is_none()) {
        sleep(IDLE_POLL).await;
    }
}
