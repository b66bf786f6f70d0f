//! Keeps the TrimtabReport there, and fresh.

use std::{convert::Infallible, future::pending, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{debug, warn};

use super::sync_statuses::SyncStatuses;
use crate::{
    controller::{Inputs, Seen, SyncStatus},
    k8s::{Error, Writer, backoff, patch, timed, watch_one},
    metrics::Source,
    report::{NAME, Refresh, ReportContext, Schedule, Sections, TrimtabReport, list_nodes, reports},
    webhook::WebhookSetup,
};

/// How long a new leader's first report waits for the reconcilers to catch up.
const PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Reporter {
    pub sections: Sections,
    /// An annotation on the report can override this.
    pub interval: Duration,
    /// As the Lease names this replica.
    pub identity: String,
}

impl Reporter {
    pub async fn run(&self, setup: &WebhookSetup, inputs: &Inputs, sync_statuses: &SyncStatuses) -> Infallible {
        let mut versions = watch_one(reports(setup.client.clone()), NAME);
        let (mut seen, mut last) = (Seen::NotYet, None);
        let (mut failures, mut has_warned) = (0, false);
        loop {
            let outcome = tokio::select! {
                biased;
                Some(version) = versions.next() => version.map(|version| seen = version.into()),
                () = self.until_due(&seen, last.as_ref(), inputs, sync_statuses) => {
                    let written = match &seen {
                        Seen::Present(report) => self.refresh(setup, inputs, report, sync_statuses).await.map(|it| last = Some(it)),
                        _ => create(&setup.client).await.map(|created| seen = Seen::Present(created)),
                    };
                    failures = if written.is_ok() { 0 } else { failures + 1 };
                    if written.is_err() {
                        sleep(backoff(failures * 2, LONGEST_PAUSE)).await;
                    }
                    written
                }
            };
            match outcome {
                Ok(()) | Err(Error::Stale(_)) => has_warned &= failures > 0,
                Err(error) => {
                    inputs.metrics.count_error(Source::Report);
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "cannot keep the TrimtabReport; check its CRD (trimtab crds) and RBAC");
                    }
                }
            }
        }
    }

    async fn until_due(
        &self,
        seen: &Seen<DynamicObject>,
        last: Option<&Refresh>,
        inputs: &Inputs,
        sync_statuses: &SyncStatuses,
    ) {
        let report = match seen {
            Seen::NotYet => return pending().await,
            Seen::Absent => return,
            Seen::Present(report) => report,
        };
        match Schedule::of(report).next_refresh(last, self.interval, Instant::now()) {
            Some(due) => sleep_until(due).await,
            None => pending().await,
        }
        if last.is_none() {
            _ = timeout(PATIENCE, caught_up(inputs, sync_statuses.registration.subscribe())).await;
        }
    }

    async fn refresh(
        &self,
        setup: &WebhookSetup,
        inputs: &Inputs,
        report: &DynamicObject,
        sync_statuses: &SyncStatuses,
    ) -> Result<Refresh, Error> {
        let (began, schedule, (policy_set, _)) = (Instant::now(), Schedule::of(report), inputs.current());
        let (client, certificate_expiry) =
            (&setup.client, setup.serving_certs.borrow().as_ref().map(|cert| cert.expires));
        let context = ReportContext {
            client,
            caches: &inputs.caches,
            policy_set: &policy_set,
            certificate_expiry,
            webhook_failure: sync_statuses.webhook_failure(),
            now: Timestamp::now(),
            nodes: list_nodes(client).await,
        };
        let status = self.sections.collect(&context, report, &self.identity, schedule.interval_or(self.interval)).await;
        inputs.metrics.report.set(self.sections.gauges(&status));

        let guard = patch::test(&["metadata", "uid"], &report.uid().unwrap_or_default());
        let patch = Patch::<()>::Json(json_patch::Patch(vec![guard, patch::put(&["status"], json!(status))]));
        timed(reports(client.clone()).patch_status(
            NAME,
            &Writer::for_own_objects(client.clone()).patch_params(),
            &patch,
        ))
        .await?;
        debug!(took = ?began.elapsed(), "refreshed the report");
        Ok(Refresh { schedule, began, ended: Instant::now() })
    }
}

async fn create(client: &Client) -> Result<DynamicObject, Error> {
    let empty = DynamicObject::new(NAME, &ApiResource::erase::<TrimtabReport>(&()));
    timed(reports(client.clone()).create(&Writer::for_own_objects(client.clone()).post_params(), &empty)).await
}

/// Until then, a report would tell of problems that are about to be mended.
async fn caught_up(inputs: &Inputs, mut registration: watch::Receiver<SyncStatus>) {
    _ = registration.wait_for(|sync_status| *sync_status != SyncStatus::Behind).await;
    let mut inputs = inputs.clone();
    while !inputs.is_warm() || inputs.with_findings(inputs.current().1, |_| ()).is_none() {
        inputs.anything_changed().await;
    }
}
