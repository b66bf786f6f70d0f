//! Keeps the TrimtabReport there, and fresh.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use parking_lot::RwLock;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{debug, warn};

use super::{
    leader::Leader,
    singleton::Seen,
    standing::{Standing, Standings},
};
use crate::{
    budget::Index,
    cluster::{Error, Source, backoff, timed, watch_one},
    policy::patch,
    report::{FluxRoot, NAME, Refresh, Survey, TrimtabReport, Wishes, gauges, reports},
};

/// How long a new leader's first report waits for the reconcilers to catch up.
const PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct ReportSettings {
    pub interval: Duration,
    pub flux_root: FluxRoot,
}

pub struct Reporter {
    pub settings: ReportSettings,
    pub index: Arc<RwLock<Index>>,
    /// As the Lease names this replica.
    pub identity: String,
}

impl Reporter {
    pub async fn run(&self, leader: &Leader, standings: &Standings) -> Infallible {
        let mut versions = watch_one(reports(leader.client.clone()), NAME);
        let (mut seen, mut last) = (Seen::NotYet, None);
        let (mut failures, mut has_warned) = (0, false);
        loop {
            let outcome = tokio::select! {
                biased;
                Some(version) = versions.next() => version.map(|version| seen = version.into()),
                () = self.until_due(&seen, last.as_ref(), leader, standings) => {
                    let written = match &seen {
                        Seen::Present(report) => self.refresh(leader, report, standings).await.map(|it| last = Some(it)),
                        _ => create(leader).await.map(|created| seen = Seen::Present(created)),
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
                    leader.inputs.metrics.count_error(Source::Report);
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
        leader: &Leader,
        standings: &Standings,
    ) {
        let report = match seen {
            Seen::NotYet => return pending().await,
            Seen::Absent => return,
            Seen::Present(report) => report,
        };
        match Wishes::of(report).next_refresh(last, self.settings.interval, Instant::now()) {
            Some(due) => sleep_until(due).await,
            None => pending().await,
        }
        if last.is_none() {
            _ = timeout(PATIENCE, caught_up(leader, standings.registration.clone())).await;
        }
    }

    async fn refresh(&self, leader: &Leader, report: &DynamicObject, standings: &Standings) -> Result<Refresh, Error> {
        let (began, wishes, (rulebook, _)) = (Instant::now(), Wishes::of(report), leader.inputs.current());
        let survey = Survey {
            client: &leader.client,
            caches: &leader.inputs.caches,
            rulebook: &rulebook,
            index: &self.index,
            leader: &self.identity,
            certificate_expiry: leader.identities.borrow().as_ref().map(|identity| identity.expires),
            webhook_trouble: standings.webhook_failure(),
            flux_root: &self.settings.flux_root,
            now: Timestamp::now(),
            interval: wishes.interval_or(self.settings.interval),
        };
        let mut status = survey.take().await;
        status.conclude(report, &wishes, Timestamp::now());
        leader.inputs.metrics.report.set(gauges(&status));

        let guard = patch::test(&["metadata", "uid"], &report.uid().unwrap_or_default());
        let patch = Patch::<()>::Json(json_patch::Patch(vec![guard, patch::put(&["status"], json!(status))]));
        timed(reports(leader.client.clone()).patch_status(NAME, &leader.writer().patch_params(), &patch)).await?;
        debug!(took = ?began.elapsed(), "refreshed the report");
        Ok(Refresh { wishes, began, ended: Instant::now() })
    }
}

async fn create(leader: &Leader) -> Result<DynamicObject, Error> {
    let empty = DynamicObject::new(NAME, &ApiResource::erase::<TrimtabReport>(&()));
    timed(reports(leader.client.clone()).create(&leader.writer().post_params(), &empty)).await
}

/// Until then, a report would tell of problems that are about to be mended.
async fn caught_up(leader: &Leader, mut registration: watch::Receiver<Standing>) {
    _ = registration.wait_for(|standing| *standing != Standing::Behind).await;
    let mut inputs = leader.inputs.clone();
    while !inputs.is_warm() || inputs.with_tallies(inputs.current().1, |_| ()).is_none() {
        inputs.anything_changed().await;
    }
}
